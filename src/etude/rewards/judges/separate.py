"""Judges that read each episode by itself. No episode has a place in a list, so there is no position bias to cancel."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from etude.rewards.judges.cache import Cache, digest
from etude.rewards.judges.case import Case, Lines
from etude.rewards.judges.judge import Judge, Rating, checked


class SeparateJudge(Judge):
    """`identity` is all that a verdict depends on besides the episode."""

    def __init__(self, name: str, identity: Any, cache: str | None) -> None:
        self.name, self._identity, self._cache = name, digest(identity), Cache(cache)

    def _read(self, episodes: Sequence[Lines], copies: Sequence[int]) -> Iterator[tuple[int, Rating]]:
        """Each episode's number and rating, in any order."""
        raise NotImplementedError

    def _rate_all(self, cases: Sequence[tuple[Case, list[int]]]) -> list[list[Rating] | str]:
        copies: dict[Lines, int] = {}
        for case, numbers in cases:
            for number in numbers:
                whole = case.context + case.attempts[number]
                copies[whole] = copies.get(whole, 0) + 1
        known = {whole: self._cache.get(digest(self._identity, whole)) for whole in copies}
        new = [whole for whole in copies if known[whole] is None]
        self.usage.cached += len(copies) - len(new)
        for number, rating in self._read(new, [copies[whole] for whole in new]) if new else ():
            known[new[number]] = rating
            if 0 <= rating.score <= 1:
                self._cache.put(digest(self._identity, new[number]), rating)
        results: list[list[Rating] | str] = []
        for case, _ in cases:
            try:
                results.append(
                    checked([known[case.context + attempt] for attempt in case.attempts], len(case.attempts))
                )
            except ValueError as error:
                results.append(str(error))
        return results


def stamp(folder: str | Path | None) -> list[tuple[str, int, int]]:
    """Changes when a folder's model does."""
    files = sorted(Path(folder).glob("*.safetensors")) if folder else []
    return [(str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
