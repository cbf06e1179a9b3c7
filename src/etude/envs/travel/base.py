"""What both travel agents share: the query, its sandbox, the options for generated tasks, and the checker."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import etude
from etude.envs.travel import tasks
from etude.envs.travel.data import embedded
from etude.envs.travel.data.files import open_sandbox
from etude.envs.travel.data.made_up import sandbox_of
from etude.envs.travel.data.sandbox import Sandbox
from etude.envs.travel.plans import checker
from etude.envs.travel.plans.plan import Entry
from etude.envs.travel.query import Query, tidy


class TripEnv(etude.Env):
    """An environment whose tools end by setting `plan`, which is then checked against the query."""

    categories: ClassVar[Sequence[str]] = (checker.COMMONSENSE, checker.HARD)
    label = "budget"
    refuses_disallowed = False

    levels: str = "1"
    """The difficulty of generated tasks, from 1 to 6. Several, as in "1,2,3", take turns."""
    train_tasks: int = 2000
    """How many training tasks are generated."""
    test_tasks: int = 100
    """How many test tasks are generated."""
    task_seed: int = 0
    """Another one generates other tasks."""
    strict: bool = True
    """Whether plans are checked in strict mode, or as the benchmark checks them."""

    def __init__(self, task: Mapping[str, Any], data: Any = None) -> None:
        super().__init__(task, data)
        self.query = Query.of(task)
        self.sandbox = sandbox_of(self.query, sandbox_for(data))
        self.plan: list[Entry] | None = None

    def constraints(self, episode: etude.Episode) -> list[etude.Constraint]:
        return checker.check(self.plan, self.query, self.sandbox, strict=self.strict)

    @classmethod
    def prepare(cls, task: Any, data: Any) -> dict[str, Any]:
        tidied = tidy(task)
        if not tidied.get("query"):
            raise etude.EtudeError("query: Field required.")
        hint = " Give TravelPlanner's database folder as --data." if data is None else ""
        Query.of(tidied).require_in(sandbox_for(data).states, hint)
        if data is None and "idx" in tidied:
            raise etude.EtudeError("the benchmark's queries need its database folder as --data.")
        return tidied

    @classmethod
    def identity(cls, task: Any, data: Any) -> list[Any]:
        return [task.get(name) for name in ("org", "dest", "date", "people_number", "local_constraint", "budget")]

    @classmethod
    def _levels(cls) -> list[int]:
        names = [name.strip() for name in cls.levels.split(",")]
        if not set(names) <= set(map(str, tasks.LEVELS)):
            raise etude.EtudeError(f'The option levels is {cls.levels!r}. Give some of 1 to 6, as in "1" or "1,2,3".')
        return list(map(int, names))


def sandbox_for(data: Any) -> Sandbox:
    """Return the sandbox that `--data` names, or the built-in one."""
    return embedded.sandbox() if data is None else open_sandbox(data)
