"""`etude.import_logs`: turns agent logs into an episode file. What cannot be read is counted and named."""

import contextlib
import os
import tempfile
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

from etude.core.episode import Episode
from etude.core.errors import EtudeError, describe
from etude.core.tools import as_text
from etude.logs.chains import Chains
from etude.logs.chat import as_id
from etude.logs.database import temporary_database
from etude.logs.files import LogSource, log_files, values_of
from etude.logs.gaps import Gap, gaps_of
from etude.logs.records import holds_conversation, read_record
from etude.logs.spool import Spool
from etude.logs.traces.conversations import traced_records
from etude.logs.traces.spans import holds_spans, spans
from etude.logs.traces.store import TraceStore
from etude.logs.values import MALFORMED, UnreadableRecord, fields_of, mapping, number, parsed, truth
from etude.storage.atomic import writing
from etude.storage.episodes import is_episode, require_episode_file
from etude.storage.output import Output

MAX_FAULTS = 1000


@dataclass
class LogImport:
    """What an import found: `imported` episodes of `tasks` tasks, of which `rewarded` have a reward.

    `skipped` counts records and parts of records, and `faults` names the first 1,000 of them.
    """

    imported: int = 0
    tasks: int = 0
    tool_calls: int = 0
    rewarded: int = 0
    merged: int = 0
    """Records that a later one extended."""
    given: int = 0
    """Assistant messages that are context, such as few-shot examples, and no turns."""
    skipped: int = 0
    faults: list[str] = field(default_factory=list)
    missing: dict[Gap, int] = field(default_factory=dict)
    """By kind of gap, such as `schemas`: how many episodes were imported without something that the log lacks."""

    def count(self, episode: Episode, is_new_task: bool) -> None:
        """Count an episode that was imported."""
        self.imported += 1
        self.tool_calls += len(episode.steps)
        self.given += sum(1 for message in episode.messages if message.get("given"))
        if episode.reward is not None:
            self.rewarded += 1
        if is_new_task:
            self.tasks += 1
        for gap in sorted(gaps_of(episode)):
            self.missing[gap] = self.missing.get(gap, 0) + 1

    def skip(self, fault: str) -> None:
        """Count something that was left out, with its place and the cause."""
        self.skipped += 1
        if len(self.faults) < MAX_FAULTS:
            self.faults.append(as_text(fault))


def import_logs(sources: LogSource, out: str | os.PathLike[str], *, force: bool = False) -> LogImport:
    """Turn an agent's logs into episodes, and write them to the file `out`.

    `sources` are files or folders, of JSON or Parquet. They hold OpenAI's or Anthropic's messages, tau-bench
    trajectories, traces (OpenTelemetry, OpenInference, LangSmith or Jaeger), or what a `Recorder` wrote. Records of one
    conversation are merged, and the episodes of a task are written together. If `out` holds other episodes, only
    `force` replaces them.

    The result counts the episodes in `imported`, and their `tasks` and `tool_calls`. A record that cannot be read is
    counted in `skipped` and named in `faults`. `missing` counts the episodes that lack something, such as their tools'
    schemas. If no episode can be read, an `EtudeError` says why.
    """
    files = log_files(sources)
    out = Path(out)
    counts = LogImport()
    if out.exists() and any(file.exists() and file.samefile(out) for file in files):
        raise EtudeError(f"{out} is one of the logs. Give --out another file.")
    require_episode_file(out)
    with writing(out):
        out.parent.mkdir(parents=True, exist_ok=True)
    # Beside the output, since the temporary folder is often in memory.
    scratch = out.parent if out.is_file() or not out.exists() else None
    with contextlib.closing(logged_episodes(files, counts, scratch)) as episodes:
        Output(out, files, force).write_episodes(episodes)
    return counts


def logged_episodes(files: list[Path], counts: LogImport, scratch: Path | None) -> Generator[Episode, None, None]:
    """Yield the episodes of these logs task by task, and fill in `counts`.

    The records wait on disk, in the folder `scratch` or else in the temporary one.
    """
    folder = scratch or Path(tempfile.gettempdir())
    with writing(folder), contextlib.closing(temporary_database(folder)) as database:
        spool = Spool(database)
        _Reader(spool, Chains(database, spool), TraceStore(database), counts).read(files)
        counts.merged = spool.merge()
        spool.group()
        task = None
        for episode in _built(spool, counts):
            counts.count(episode, is_new_task=episode.task_id != task)
            task = episode.task_id
            yield episode
        for fault in spool.unused_feedback():
            counts.skip(fault)
    if not counts.imported:
        others = " and the others" if len(files) > 1 else ""
        first = f" The first of {counts.skipped} faults: {counts.faults[0]}." if counts.faults else ""
        raise EtudeError(f"{files[0]}{others}: no episode could be read.{first}")


def _built(spool: Spool, counts: LogImport) -> Iterator[Episode]:
    for record, place in spool.kept():
        with _skipping(place, counts):
            episode, faults = spool.episode(record, place)
            for fault in faults:
                counts.skip(fault)
            yield episode


@dataclass(frozen=True)
class _Reader:
    """Brings every record into the spool. Spans wait for the rest of their trace, and requests for their history."""

    spool: Spool
    chains: Chains
    traces: TraceStore
    counts: LogImport

    def read(self, files: list[Path]) -> None:
        for place, value, fault in chain.from_iterable(map(values_of, files)):
            if fault:
                self.counts.skip(f"{place}: {fault}")
                continue
            for record in _records(value):
                with _skipping(place, self.counts):
                    self._add(record, place)
        for place, trace in self.traces.traces():
            faults: list[str] = []
            with _skipping(place, self.counts):
                self.traces.add_records(traced_records(trace, faults), len(trace), place)
            for cause in dict.fromkeys(faults):
                self.counts.skip(f"{place}: {cause}")
        for place, record in self.traces.distinct_records():
            with _skipping(place, self.counts):
                self.chains.add(record, place)
        for place, record in self.chains.completed():
            with _skipping(place, self.counts):
                self.chains.add_whole(record, place)
        for fault in self.chains.broken():
            self.counts.skip(fault)

    def _add(self, logged: Any, place: str) -> None:
        logged = parsed(logged)
        if not isinstance(logged, dict):
            raise UnreadableRecord("it is not an object")
        record = fields_of(logged)
        if is_episode(logged):
            self.spool.add_episode(logged, place)
        elif "messages" not in record and "traj" not in record and holds_spans(record):
            for span in spans(record):
                self.traces.add_span(span, place)
        elif "episode_id" in record and not holds_conversation(record):
            read = {"reward": number(record.get("reward")), "success": truth(record.get("success"))}
            if not fields_of(read):
                raise UnreadableRecord("it has no messages, and no `reward` or `success` that would make it feedback")
            self.spool.add_feedback(as_id(record["episode_id"]), fields_of(read), place)
        else:
            self.chains.add(read_record(record), place)


def _records(value: Any) -> list[Any]:
    """A JSON value may be one record, a list of records, or the bare messages of one chat."""
    if not isinstance(value, list):
        return [value]
    if value and "role" in mapping(value[0]):
        return [{"messages": value}]
    return value


@contextlib.contextmanager
def _skipping(place: str, counts: LogImport) -> Iterator[None]:
    """Count an error in this block as a skipped record, and go on."""
    try:
        yield
    except EtudeError as error:
        counts.skip(str(error).rstrip("."))
    except UnreadableRecord as error:
        counts.skip(f"{place}: {error}")
    except MALFORMED as error:
        counts.skip(f"{place}: it is malformed ({describe(error)[:200]})")
