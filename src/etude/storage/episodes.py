"""Episode files: JSON Lines, one episode a line, each with its format version."""

import math
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from pydantic import ValidationError

from etude.core.episode import EPISODE_FORMAT, Episode, Message
from etude.core.errors import EtudeError
from etude.storage.atomic import write_chunks
from etude.storage.readers.text import open_text


def write_episodes(file: str | os.PathLike[str], episodes: Iterable[Episode]) -> None:
    """Write the episodes to a JSON Lines file, one on each line.

    Missing folders are made. An existing file is replaced atomically, so a failure leaves it as it was.
    """
    write_chunks(Path(file), (episode.model_dump_json().encode() + b"\n" for episode in episodes))


def read_episodes(file: str | os.PathLike[str]) -> Iterator[Episode]:
    """Yield the episodes of a JSON Lines file one at a time, so that the file may be of any size.

    A line that is not a usable episode raises an `EtudeError` that names the line and the cause.
    """
    for number, line in enumerate(episode_lines(file), 1):
        if line:
            yield parse_episode(line, f"{file}, line {number}")


def episode_lines(file: str | os.PathLike[str]) -> Iterator[bytes]:
    """Yield each line of the file as UTF-8, stripped and unparsed. A blank line is empty."""
    try:
        with Path(file).open("rb") as raw, open_text(raw) as lines:
            # Files that were joined keep their byte order marks, each at the start of a line.
            yield from (line.lstrip("\ufeff").encode(errors="surrogateescape").strip() for line in lines)
    except OSError as error:
        raise EtudeError(f"{file}: cannot be read: {error.strerror}.") from None
    except UnicodeError as error:
        raise EtudeError(f"{file}: it is cut off or damaged ({error}).") from None


def require_episode_file(out: Path) -> None:
    """Refuse to replace anything but episodes with episodes."""
    if out.is_dir():
        raise EtudeError(f"{out} is a folder. Give --out a file.")
    if out.is_file() and not _is_empty_or_episodes(out):
        raise EtudeError(f"{out} exists, and holds no episodes. Give --out another file.")


def _is_empty_or_episodes(file: Path) -> bool:
    try:
        first = next(read_episodes(file), None)
    except EtudeError:
        return False
    return first is None or "format" in first.model_fields_set  # a log's line may have an episode's other fields


def is_episode(record: object) -> bool:
    """Whether a JSON value is one of Etude's episodes, and not a record of another program."""
    return isinstance(record, dict) and {"format", "task_id", "steps", "end"} <= record.keys()


def parse_episode(line: bytes, place: str) -> Episode:
    """Parse and check one line of an episode file. An error starts with `place`."""
    try:
        episode = Episode.model_validate_json(line)
    except ValidationError as error:
        fault = error.errors()[0]
        cause = f"{'.'.join(map(str, fault['loc']))} {fault['msg']}".strip()
        raise EtudeError(f"{place}: not an episode: {cause}.") from None
    if not all(map(_is_message, episode.messages)):
        raise EtudeError(f"{place}: a message needs a `role`, and each call a `function` with `name` and `arguments`.")
    if episode.format > EPISODE_FORMAT:
        raise EtudeError(f"{place}: episode format {episode.format} is from a newer Etude. Upgrade to read it.")
    for name, value in _figures(episode):
        if value is not None and not math.isfinite(value):
            raise EtudeError(f"{place}: its {name} must be a finite number.")
    turns = episode.turns
    if turns and not all(0 <= step.turn < turns for step in episode.steps):
        raise EtudeError(f"{place}: a step's `turn` must be one of the episode's, from 0 to {turns - 1}.")
    for trace in episode.traces:
        if not all(0 <= number < len(trace.rules) for span in trace.spans for number in span.rules):
            raise EtudeError(f"{place}: a span's `rules` must be positions in the `rules` of its trace.")
    return episode


def _figures(episode: Episode) -> Iterator[tuple[str, float | None]]:
    """The figures that are summed and compared, by name. A NaN among them would be written back as null."""
    yield "reward", episode.reward
    yield "seconds", episode.seconds
    yield "cost", episode.cost
    for table in ("components", "weights", "credit", "metrics"):
        for name, value in getattr(episode, table).items():
            yield f"{table}.{name}", value
    for step in episode.steps:
        yield "step's reward", step.reward
        yield "step's seconds", step.seconds
    for trace in episode.traces:
        yield "trace's temperature", trace.temperature
    for advantage in episode.advantages or ():
        yield "advantage", advantage
    if episode.verdict:
        yield "verdict's score", episode.verdict.score


def _is_message(message: Message) -> bool:
    try:
        return isinstance(message["role"], str) and all(
            {"name", "arguments"} <= call["function"].keys() for call in message.get("tool_calls") or ()
        )
    except (KeyError, TypeError, AttributeError):
        return False
