"""Your own environment. Train it with `etude train examples/catalogue.py:Catalogue --set warm_start_steps=20`."""

import etude

WORDS = ["Amber", "Broken", "Distant", "Golden", "Hidden", "Last", "Quiet", "Silver", "Wild", "Winter"]
TITLES = [f"{word} {thing}" for thing in ("Harbor", "Garden", "Road", "Tower", "River") for word in WORDS]
SHELVES = {title: f"{'ABCDEFG'[n % 7]}{n * 13 % 90 + 10}" for n, title in enumerate(TITLES)}


class Catalogue(etude.Env):
    """Say which shelf holds the book."""

    def prompt(self) -> str:
        return self.task["question"]

    @etude.tool
    def search(self, words: str) -> list[str]:
        """Find books by title."""
        return [f"{title}: {shelf}" for title, shelf in SHELVES.items() if words.lower() in title.lower()][:3]

    @etude.tool(final=True)
    def answer(self, text: str) -> None:
        """Give the shelf."""

    def success(self, episode: etude.Episode) -> bool:
        return episode.answer == SHELVES[self.task["title"]]

    @etude.reward(weight=0.1)
    def brevity(self, episode: etude.Episode) -> float:
        return 1 / max(episode.turns, 1)

    def reference(self):
        found = yield "search", {"words": self.task["title"]}
        yield "answer", {"text": found.split(": ")[1][:3]}

    @classmethod
    def tasks(cls, data, split):
        titles = TITLES[40:] if split == "test" else TITLES[:40]
        return [{"question": f"Where is {title}?", "title": title} for title in titles]
