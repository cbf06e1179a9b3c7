"""The environment `lockers`: two agents who must talk, since each knows half of what the task needs."""

import random
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

import etude

_THINGS = "lamp key coat book ring hat map cup rope drum shoe clock brush fork sock bell pen scarf ball comb".split()
_LOCKERS = range(1, 10)
_THINGS_IN_A_TASK = 4
_TASKS = {"train": 1000, "test": 200}


class LockersEnv(etude.Team):
    """Work with your team to open the right locker."""

    defaults: ClassVar[Mapping[str, Any]] = {
        "max_turns": 3,
        "max_tokens": 24,
        "warm_start_steps": 4,
        "steps": 10,
        "groups": 6,
        "learning_rate": 1e-4,
        "val_limit": 32,
    }
    agents = ("seeker", "keeper")

    opened: int | None = None

    @classmethod
    def tasks(cls, data: Any, split: str) -> Iterator[dict[str, Any]]:
        stream = random.Random(split)
        for number in range(_TASKS[split]):
            things = stream.sample(_THINGS, _THINGS_IN_A_TASK)
            lockers = dict(zip(things, stream.sample(_LOCKERS, _THINGS_IN_A_TASK), strict=True))
            yield {"id": f"{split}-{number}", "wanted": stream.choice(things), "lockers": lockers}

    @classmethod
    def prepare(cls, task: Any, data: Any) -> Any:
        if not (isinstance(task.get("lockers"), Mapping) and task.get("wanted") in task["lockers"]):
            raise etude.EtudeError("a task needs `lockers`, which maps things to numbers, and `wanted`, one of them.")
        return task

    def prompt(self) -> str:
        if self.agent == "seeker":
            return f"You need the {self.task['wanted']}. Only the keeper knows its locker."
        listed = ", ".join(f"{thing} {number}" for thing, number in self.task["lockers"].items())
        return f"You keep the lockers: {listed}."

    def tools_of_agent(self) -> Sequence[str]:
        return ("message", "open") if self.agent == "seeker" else ("message",)

    @etude.tool(final=True)
    def open(self, locker: int) -> None:
        """Open one locker."""
        self.opened = locker

    def success(self, episode: etude.Episode) -> bool:
        return bool(self.opened == self._right_locker)

    def credit(self, episode: etude.Episode) -> dict[str, float]:
        """Pay the seeker for naming only the wanted thing, and the keeper for naming only its locker."""
        said = dict.fromkeys(self.agents, "")
        for step in episode.steps:
            if step.tool == "message" and not step.error:
                said[episode.speakers[step.turn] or ""] += f" {step.arguments['text']}"
        rest, mentions = re.subn(_as_word(self.task["wanted"]), " ", said["seeker"])
        names_others = any(re.search(_as_word(thing), rest) for thing in (*_THINGS, *self.task["lockers"]))
        numbers = set(re.findall(r"\d+", said["keeper"]))
        return {
            "seeker": 0.5 if mentions and not names_others else 0.0,
            "keeper": 0.5 if numbers == {str(self._right_locker)} else 0.0,
        }

    def reference(self) -> Iterator[tuple[str, dict[str, Any]]]:
        wanted = self.task["wanted"]
        if self.agent == "keeper":
            yield "message", {"text": f"{wanted} {self._right_locker}"}
        else:
            yield "message", {"text": f"{wanted}?"}
            yield "open", {"locker": self._right_locker}

    @property
    def _right_locker(self) -> Any:
        return self.task["lockers"][self.task["wanted"]]


def _as_word(thing: str) -> str:
    """Return a pattern that finds "ring" and "Ring", but not "bring"."""
    return rf"(?i)(?<!\w){re.escape(thing)}(?!\w)"
