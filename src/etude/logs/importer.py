"""`etude.import_logs`: turns agent logs into an episode file. What cannot be read is counted and named."""

import contextlib
import os
import tempfile
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from etude.core.episode import Episode
from etude.core.errors import EtudeError, describe
from etude.core.tools import as_text
from etude.logs.chat import read_chat, truth
from etude.logs.messages import Unreadable, mapping, number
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
class Imported:
    """`skipped` counts records and parts of records, and `faults` names the first 1,000 of them."""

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

    def _skip(self, fault: str) -> None:
        self.skipped += 1
        if len(self.faults) < MAX_FAULTS:
            self.faults.append(as_text(fault))


def import_logs(sources: LogSource, out: str | os.PathLike[str], *, force: bool = False) -> Imported:
    """Read files, or folders of them, in any format that `docs/logs.md` lists, and write their episodes to `out`.

    If that holds other episodes, only `force` replaces them.
    """
    files, out, counts = _files(sources), Path(out), Imported()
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


def read_logs(sources: LogSource) -> tuple[list[Episode], Imported]:
    counts = Imported()
    return list(_episodes(_files(sources), counts, None)), counts


def _files(sources: LogSource) -> list[Path]:
    files: list[Path] = []
    for source in map(Path, [sources] if isinstance(sources, str | os.PathLike) else sources):
        if Run.exists(source):
            files += episode_files(Run(source))
        elif source.is_dir():
            files += sorted(f for f in source.rglob("*") if f.is_file() and not set(_SUFFIXES).isdisjoint(f.suffixes))
        else:
            files.append(source)
    if not files:
        raise EtudeError(f"There is no log to read. In a folder, their names hold {', '.join(_SUFFIXES)}.")
    return list({file.resolve(): file for file in files}.values())


def _episodes(files: list[Path], counts: Imported, scratch: Path | None) -> Generator[Episode, None, None]:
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
            counts._skip(fault)
    if not counts.imported:
        others = " and the others" if len(files) > 1 else ""
        first = f" The first of {counts.skipped} faults: {counts.faults[0]}." if counts.faults else ""
        raise EtudeError(f"{files[0]}{others}: no episode could be read.{first}")


def _built(spool: Spool, counts: Imported) -> Iterator[Episode]:
    for record, place in spool.kept():
        with _skipping(place, counts):
            episode, faults = spool.episode(record, place)
            for fault in faults:
                counts._skip(fault)
            yield episode


def _fill(spool: Spool, files: list[Path], counts: Imported) -> None:
    for place, value, fault in (read for file in files for read in read_values(file)):
        if fault:
            counts._skip(f"{place}: {fault}")
            continue
        is_chat = isinstance(value, list) and bool(value) and "role" in mapping(value[0])
        for record in [{"messages": value}] if is_chat else value if isinstance(value, list) else [value]:
            with _skipping(place, counts):
                _add(spool, record, place)
    for place, trace in spool.traces():
        with _skipping(place, counts):
            if not (records := list(chat_records(trace))):
                raise Unreadable("no span holds a model's messages. Turn on the capture of content")
            for record in records:
                spool.add_chat(read_chat(record, is_request=True), place)


def _add(spool: Spool, record: Any, place: str) -> None:
    if not isinstance(record, dict):
        raise Unreadable("it is not an object")
    if is_episode(record):
        spool.add_episode(record, place)
    elif "messages" not in record and "traj" not in record and holds_spans(record):
        for span in spans(record):
            spool.add_span(span, place)
    elif "episode_id" in record and {"messages", "traj", "request"}.isdisjoint(record):
        read = {"reward": number(record.get("reward")), "success": truth(record.get("success"))}
        if not (given := {name: value for name, value in read.items() if value is not None}):
            raise Unreadable("it has no messages, and no `reward` or `success` that would make it feedback")
        spool.add_feedback(as_text(record["episode_id"]), given, place)
    else:
        spool.add_chat(read_chat(record), place)


@contextlib.contextmanager
def _skipping(place: str, counts: Imported) -> Iterator[None]:
    try:
        yield
    except EtudeError as error:
        counts._skip(str(error).rstrip("."))
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError) as error:
        counts._skip(
            f"{place}: {error if isinstance(error, Unreadable) else f'it is malformed ({describe(error)[:200]})'}"
        )
