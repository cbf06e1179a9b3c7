"""`etude.import_logs`: turns agent logs into an episode file. What cannot be read is counted and named."""

import contextlib
import os
import tempfile
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

from etude.core.episode import Episode
from etude.core.errors import EtudeError, describe
from etude.core.tools import as_text
from etude.logs.chat import read_chat, truth
from etude.logs.messages import UnreadableRecord, mapping, number
from etude.logs.otel import chat_records, holds_spans, spans
from etude.logs.spool import Spool
from etude.storage.atomic import writing
from etude.storage.episodes import is_episode, require_episode_file
from etude.storage.output import Output
from etude.storage.readers.stream import read_values
from etude.storage.run import Run, episode_files

MAX_FAULTS = 1000

LogSource = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

_SUFFIXES = (".json", ".jsonl", ".ndjson")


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

    def skip(self, fault: str) -> None:
        """Count something that was left out, with its place and the cause."""
        self.skipped += 1
        if len(self.faults) < MAX_FAULTS:
            self.faults.append(as_text(fault))


def import_logs(sources: LogSource, out: str | os.PathLike[str], *, force: bool = False) -> LogImport:
    """Turn an agent's logs into episodes, and write them to the file `out`.

    `sources` are files or folders of OpenAI chat records, tau-bench trajectories, OpenTelemetry spans, or what a
    `Recorder` wrote. Records of one conversation are merged, and the episodes of a task are written together. If `out`
    holds other episodes, only `force` replaces them.

    The result counts the episodes in `imported`, and their `tasks` and `tool_calls`. A record that cannot be read is
    counted in `skipped` and named in `faults`. If no episode can be read, an `EtudeError` says why.
    """
    files = _files(sources)
    out = Path(out)
    counts = LogImport()
    if out.exists() and any(file.exists() and file.samefile(out) for file in files):
        raise EtudeError(f"{out} is one of the logs. Give --out another file.")
    require_episode_file(out)
    with writing(out):
        out.parent.mkdir(parents=True, exist_ok=True)
    # Beside the output, since the temporary folder is often in memory.
    scratch = out.parent if out.is_file() or not out.exists() else None
    with contextlib.closing(_episodes(files, counts, scratch)) as episodes:
        Output(out, files, force).write_episodes(episodes)
    return counts


def read_logs(sources: LogSource) -> tuple[list[Episode], LogImport]:
    """The episodes of these logs in memory, and the counts of their import."""
    counts = LogImport()
    return list(_episodes(_files(sources), counts, None)), counts


def _files(sources: LogSource) -> list[Path]:
    files: list[Path] = []
    if isinstance(sources, str | os.PathLike):
        sources = [sources]
    for source in map(Path, sources):
        if Run.exists(source):
            files += episode_files(Run(source))
        elif source.is_dir():
            files += sorted(filter(_is_log, source.rglob("*")))
        else:
            files.append(source)
    if not files:
        raise EtudeError(f"There is no log to read. In a folder, their names hold {', '.join(_SUFFIXES)}.")
    return list({file.resolve(): file for file in files}.values())


def _is_log(path: Path) -> bool:
    """Any of its suffixes may say so, as in `chat.jsonl.1.gz`."""
    return path.is_file() and any(suffix in _SUFFIXES for suffix in path.suffixes)


def _episodes(files: list[Path], counts: LogImport, scratch: Path | None) -> Generator[Episode, None, None]:
    folder = scratch or Path(tempfile.gettempdir())
    with writing(folder), contextlib.closing(Spool(folder)) as spool:
        _fill(spool, files, counts)
        counts.merged = spool.merge()
        spool.group()
        task = None
        for episode in _built(spool, counts):
            counts.imported += 1
            counts.tool_calls += len(episode.steps)
            counts.given += sum(1 for message in episode.messages if message.get("given"))
            if episode.reward is not None:
                counts.rewarded += 1
            if episode.task_id != task:
                counts.tasks += 1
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


def _fill(spool: Spool, files: list[Path], counts: LogImport) -> None:
    for place, value, fault in chain.from_iterable(map(read_values, files)):
        if fault:
            counts.skip(f"{place}: {fault}")
            continue
        for record in _records(value):
            with _skipping(place, counts):
                _add(spool, record, place)
    for place, trace in spool.traces():
        with _skipping(place, counts):
            records = list(chat_records(trace))
            if not records:
                raise UnreadableRecord("no span holds a model's messages. Turn on the capture of content")
            for record in records:
                spool.add_chat(read_chat(record, is_request=True), place)


def _records(value: Any) -> list[Any]:
    """A JSON value may be one record, a list of records, or the bare messages of one chat."""
    if not isinstance(value, list):
        return [value]
    if value and "role" in mapping(value[0]):
        return [{"messages": value}]
    return value


def _add(spool: Spool, record: Any, place: str) -> None:
    if not isinstance(record, dict):
        raise UnreadableRecord("it is not an object")
    if is_episode(record):
        spool.add_episode(record, place)
    elif "messages" not in record and "traj" not in record and holds_spans(record):
        for span in spans(record):
            spool.add_span(span, place)
    elif "episode_id" in record and {"messages", "traj", "request"}.isdisjoint(record):
        read = {"reward": number(record.get("reward")), "success": truth(record.get("success"))}
        given = {name: value for name, value in read.items() if value is not None}
        if not given:
            raise UnreadableRecord("it has no messages, and no `reward` or `success` that would make it feedback")
        spool.add_feedback(as_text(record["episode_id"]), given, place)
    else:
        spool.add_chat(read_chat(record), place)


@contextlib.contextmanager
def _skipping(place: str, counts: LogImport) -> Iterator[None]:
    """Count an error in this block as a skipped record, and go on."""
    try:
        yield
    except EtudeError as error:
        counts.skip(str(error).rstrip("."))
    except UnreadableRecord as error:
        counts.skip(f"{place}: {error}")
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError) as error:
        counts.skip(f"{place}: it is malformed ({describe(error)[:200]})")
