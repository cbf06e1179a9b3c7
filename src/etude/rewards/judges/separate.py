"""Judges that read each episode by itself. No episode has a place in a list, so there is no position bias to cancel."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from etude.rewards.judges.cache import VerdictCache, digest
from etude.rewards.judges.case import Case, Lines
from etude.rewards.judges.judge import Judge, Rating, checked


class SeparateJudge(Judge):
    """Rates each distinct episode once, and caches the rating. `identity` is all else that a rating depends on."""

    def __init__(self, name: str, identity: Any, cache: str | None) -> None:
        self.name = name
        self._identity = digest(identity)
        self._cache = VerdictCache(cache)

    def _read(self, episodes: Sequence[Lines], copies: Sequence[int]) -> Iterator[tuple[int, Rating]]:
        """Yield each episode's number and rating, in any order. `copies` says how often each was played."""
        raise NotImplementedError

    def _rate_all(self, cases: Sequence[tuple[Case, list[int]]]) -> list[list[Rating] | str]:
        copies = Counter[Lines]()
        for case, numbers in cases:
            copies.update(case.context + case.attempts[number] for number in numbers)
        known = self._ratings(copies)
        results: list[list[Rating] | str] = []
        for case, _ in cases:
            ratings = [known[case.context + attempt] for attempt in case.attempts]
            try:
                results.append(checked(ratings, len(case.attempts)))
            except ValueError as error:
                results.append(str(error))
        return results

    def _ratings(self, copies: Counter[Lines]) -> dict[Lines, Any]:
        """The rating of each episode, from the cache if it is there. A score outside 0 to 1 is not cached."""
        known = {episode: self._cache.get(digest(self._identity, episode)) for episode in copies}
        new = [episode for episode in copies if known[episode] is None]
        self.usage.cached += len(copies) - len(new)
        if not new:
            return known
        for number, rating in self._read(new, [copies[episode] for episode in new]):
            known[new[number]] = rating
            if 0 <= rating.score <= 1:
                self._cache.put(digest(self._identity, new[number]), rating)
        return known


def stamp(folder: str | Path | None) -> list[tuple[str, int, int]]:
    """Return the path, size and time of each weights file in the folder, which change when its model does."""
    files = sorted(Path(folder).glob("*.safetensors")) if folder else []
    return [(str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
