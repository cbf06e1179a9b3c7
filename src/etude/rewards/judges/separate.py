"""Judges that read each episode by itself. No episode has a place in a list, so there is no position bias to cancel."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from etude.rewards.judges.cache import VerdictCache, digest
from etude.rewards.judges.case import Case, Lines
from etude.rewards.judges.judge import Judge, Rating, checked
from etude.rewards.judges.penalties import corrected

Tools = list[dict[str, Any]]


class Unread(NamedTuple):
    """An episode that has no verdict yet, with its tools' schemas and how often it was played."""

    lines: Lines
    tools: Tools
    copies: int


class SeparateJudge(Judge):
    """Rates each distinct episode once, and caches the rating. `identity` is all else that a rating depends on."""

    def __init__(self, name: str, identity: Any, cache: str | None) -> None:
        self.name = name
        self.penalties: Mapping[str, float] = {}
        """By trait, what calibration takes off a score. The cache holds scores without them."""
        self._identity = digest(identity)
        self._cache = VerdictCache(cache)

    def ratings(
        self, episodes: Mapping[Lines, Tools], copies: Mapping[Lines, int] | None = None
    ) -> dict[Lines, Rating]:
        """The rating of each episode, from the cache if it is there. A score outside 0 to 1 is not cached."""
        keys = {episode: digest(self._identity, episode, tools) for episode, tools in episodes.items()}
        known = {episode: self._cache.get(key) for episode, key in keys.items()}
        new = [Unread(e, episodes[e], copies[e] if copies else 1) for e in episodes if known[e] is None]
        self.usage.cached += len(episodes) - len(new)
        for number, rating in self._read(new) if new else ():
            known[new[number].lines] = rating
            if 0 <= rating.score <= 1:
                self._cache.put(keys[new[number].lines], rating)
        return {e: Rating(corrected(e, score, self.penalties), reason) for e, (score, reason) in known.items()}

    def _read(self, episodes: Sequence[Unread]) -> Iterator[tuple[int, Rating]]:
        """Yield each episode's number and rating, in any order."""
        raise NotImplementedError

    def _rate_all(self, cases: Sequence[tuple[Case, list[int]]]) -> list[list[Rating] | str]:
        copies = Counter[Lines]()
        tools: dict[Lines, Tools] = {}
        for case, numbers in cases:
            copies.update(case.context + case.attempts[number] for number in numbers)
            tools |= {case.context + attempt: case.tools for attempt in case.attempts}
        known = self.ratings(tools, copies)
        results: list[list[Rating] | str] = []
        for case, _ in cases:
            ratings = [known[case.context + attempt] for attempt in case.attempts]
            try:
                results.append(checked(ratings, len(case.attempts)))
            except ValueError as error:
                results.append(str(error))
        return results


def stamp(folder: str | Path | None) -> list[tuple[str, int, int]]:
    """Return the path, size and time of each weights file in the folder, which change when its model does."""
    files = sorted(Path(folder).glob("*.safetensors")) if folder else []
    return [(str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
