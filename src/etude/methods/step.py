"""One step of training, as a method sees it."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from etude.core.episode import Episode, Trace
from etude.core.errors import EtudeError
from etude.core.policy import Policy
from etude.core.seeds import derive_seed
from etude.core.settings import Settings
from etude.core.task import Task

if TYPE_CHECKING:
    from etude.policies.local import LocalPolicy
    from etude.rollout.search import Searched

Groups = list[list[Episode]]
"""Episodes, in lists whose members are compared with one another."""


class Favourite(NamedTuple):
    """The `episode` that a judge likes best among a task's, and the `lead` of its reward over the next lower one."""

    episode: Episode
    lead: float


class StepSource(Protocol):
    """What the training loop lends to its steps. `Step` documents what it passes on to a method."""

    @property
    def logs(self) -> Sequence[Episode]: ...
    @property
    def success_steers(self) -> bool: ...
    def planned_tasks(self) -> list[Task]: ...
    def pick(self, count: int, phase: str) -> list[Task]: ...
    def play_planned(self, number: int) -> Groups: ...
    def play(self, ids: Sequence[str], n: int, temperature: float, seed: int, policy: Policy | None) -> Groups: ...
    def fork(self, episode: Episode, turn: int, n: int, seed: int) -> list[Episode]: ...
    def keeping_tree(self) -> AbstractContextManager[None]: ...
    def search(self, groups: Groups, budget: int, likely: bool, further: int, seed: int) -> "Searched": ...
    def favourites(self, groups: Groups, budget: int | None, seed: int) -> list[Favourite | None]: ...
    def has_sampled(self, trace: Trace) -> bool: ...


class Step:
    """What a `Method` gets for one step of training. It plays training tasks alone, and never a held-out one.

    Every draw follows from the run's seed and the step's number, so a resumed run plays what an unbroken one would.
    """

    def __init__(
        self, phase: str, number: int, total: int, policy: "LocalPolicy", settings: Settings, source: StepSource
    ) -> None:
        self.phase = phase
        """`"warm_start"` or `"rl"`."""
        self.number = number
        """Its place in the phase, counted from 1."""
        self.total = total
        """How many steps the phase has."""
        self.policy = policy
        """The policy in training."""
        self.settings = settings
        """The run's settings."""
        self.seed = derive_seed(settings.seed, phase, number)
        """For the method's own random choices in this step, as in `random.Random(step.seed)`."""
        self.learning_rate = settings.learning_rate
        """The rate of this step's update. A method may change it."""
        self.metrics: dict[str, Any] = {}
        """The step's row of `metrics.jsonl`. A method may add figures of its own."""
        self._source = source
        self._draws = 0
        self._has_played_planned = False

    @property
    def tasks(self) -> list[Task]:
        """The `groups` tasks that were chosen for this step."""
        return self._source.planned_tasks()

    @property
    def logs(self) -> Sequence[Episode]:
        """With `from_logs`, all the logged episodes."""
        return self._source.logs

    @property
    def success_steers(self) -> bool:
        """Whether the reward rests on `episode.success`. If it doesn't, a method must not read that either."""
        return self._source.success_steers

    def pick(self, count: int) -> list[Task]:
        """Further training tasks, which come next in the run's order."""
        return self._source.pick(count, self.phase)

    def roll_out(
        self,
        tasks: Sequence[Task | str] | None = None,
        *,
        n: int | None = None,
        temperature: float | None = None,
        policy: Policy | None = None,
        seed: int | None = None,
    ) -> Groups:
        """Play and score a group of `n` episodes for each of `tasks`, which may be given by their ids.

        The defaults are this step's tasks, `group_size`, `temperature`, the policy in training, and a new seed for each
        call. The run's judge, if it has one, scores the groups of the policy in training.
        """
        is_as_planned = all(given is None for given in (tasks, n, temperature, policy, seed))
        if is_as_planned and not self._has_played_planned:
            self._has_played_planned = True
            return self._source.play_planned(self.number)
        n = self.settings.group_size if n is None else n
        temperature = self.settings.temperature if temperature is None else temperature
        if n < 1 or temperature < 0:
            raise EtudeError(f"n must be 1 or more and temperature 0 or more, not {n} and {temperature}.")
        if tasks is None:
            tasks = self.tasks
        ids = [task if isinstance(task, str) else task.id for task in tasks]
        return self._source.play(ids, n, temperature, self._next_seed() if seed is None else seed, policy)

    def fork(self, episode: Episode, turn: int, n: int) -> list[Episode]:
        """A group of `n` episodes that share the first `turn` turns of `episode`, and then go their own ways.

        The environment is rebuilt by replaying those turns' calls, and the model goes on from the stored tokens.
        Neither `etude.grpo` nor `etude.imitation` trains a fork's shared turns, so they are not trained twice.
        """
        return self._source.fork(episode, turn, n, self._next_seed())

    def keeping_tree(self) -> AbstractContextManager[None]:
        """Wrap a `roll_out` and the `search` of its groups, which goes on from the tokens that were passed over."""
        return self._source.keeping_tree()

    def search(self, groups: Groups, budget: int, *, likely: bool = False, further: int = 0) -> "Searched":
        """Play up to `budget` further episodes of each group's task, all different, until one of them succeeds.

        It returns the count of its `episodes`, and the successes that it `found`. Those were not drawn from the policy
        as it stands, so they take the loss `imitation`. With `likely` it plays under `Env.likely_values`, if there is
        such a hook, and then also searches that many `further` training tasks.
        """
        return self._source.search(groups, budget, likely, further, self._next_seed())

    def favourites(self, groups: Groups, budget: int | None = None) -> list[Favourite | None]:
        """For each group, the finished `episode` that the run's judge likes best and its `lead`, or else None.

        The judge compares the group with up to `budget` further episodes of its task, and a local judge with one of
        its own too. The default budget is 16, or 0 where the judge plays. The group's episodes get their scores from
        that comparison. It never reads `success`. Call it inside `keeping_tree`, as `search`, and give such an episode
        the loss `imitation`.
        """
        return self._source.favourites(groups, budget, self._next_seed())

    def _next_seed(self) -> int:
        self._draws += 1
        return derive_seed(self.seed, self._draws)
