"""Plays what a method asks of its `Step`: under the curriculum's stage, on the run's backend, and past its judge."""

from collections import deque
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import chain

from etude.core.episode import Episode, Trace
from etude.core.errors import EtudeError
from etude.core.policy import Policy
from etude.core.seeds import derive_seed
from etude.core.task import Task
from etude.learning.learner import Update
from etude.methods.step import Favourite, Groups, Step
from etude.rollout.alternatives import play_alternatives
from etude.rollout.backends.sampling import Pending
from etude.rollout.batch import play_groups, require_some_scored
from etude.rollout.search import (
    Searched,
    affordable,
    best_success,
    can_branch,
    can_narrow,
    search_likely,
    search_tree,
    with_usual_turns,
)
from etude.training.callbacks.callback import Callback
from etude.training.checkpoint import RL
from etude.training.curriculum import Curriculum
from etude.training.job import Job
from etude.training.task_sampler import TaskSampler, find_topics

_ALTERNATIVES = 16


@dataclass(frozen=True)
class _StartedBatch:
    """Episodes that have been started. Workers may sample them `lag` steps ahead of the step that trains on them."""

    pending: Pending
    lag: int = 0

    def wait(self) -> Groups:
        return self.pending(None)


class Collector(Callback):
    """The `StepSource` of a run. As a callback, it closes each step's plan, and moves the curriculum on."""

    def __init__(self, job: Job, logs: Sequence[Episode]) -> None:
        self.logs = logs
        self._job = job
        find_topics(job.setup, job.splits.train)
        batch = job.settings.warm_start_batch if job.settings.warm_start_steps else job.settings.groups
        self._sampler = TaskSampler(job.splits.train, job.state.picker, job.settings.seed, batch)
        self._curriculum = Curriculum(job.setup, job.splits.train, job.state.schedule)
        self._plans = job.state.picked
        """The task ids of this step and of those after it that have been planned."""
        self._started: deque[_StartedBatch] = deque()
        self._sampled: dict[int, Trace] = {}
        """The traces that the policy in training has sampled for this step, by `id`."""
        self._found: list[Episode] = []
        self._is_rl = False
        self._has_played_plan = False
        self._lag = 0

    @property
    def success_steers(self) -> bool:
        return (self._curriculum.setup if self._is_rl else self._job.setup).success_steers

    def planned_tasks(self) -> list[Task]:
        return self._plan(0)

    def pick(self, count: int, phase: str) -> list[Task]:
        if not self._sampler.tasks:
            raise EtudeError("A run from logs has no training task to play. Its method reads `step.logs`.")
        if phase != RL:
            return self._sampler.pick(count)
        return self._sampler.pick(count, self._job.settings.revisit, self._curriculum.open_tasks)

    def play_planned(self, number: int) -> Groups:
        """First the steps up to `steps_ahead` after this one are started, under the weights as they are."""
        settings = self._job.settings
        for ahead in range(len(self._started), min(settings.steps_ahead, settings.steps - number) + 1):
            seed = derive_seed(settings.seed, RL, number + ahead)
            batch = self._job.sampling.start(
                self._curriculum.setup, self._plan(ahead), settings.group_size, settings.temperature, seed
            )
            self._started.append(_StartedBatch(batch, lag=ahead))
        own = self._started.popleft()
        self._has_played_plan = True
        self._lag = own.lag
        return self._scored(own.wait(), self._plan(0))

    def play(self, ids: Sequence[str], n: int, temperature: float, seed: int, policy: Policy | None) -> Groups:
        tasks = list(map(self._task, ids))
        setup = self._curriculum.setup if self._is_rl else self._job.setup
        if policy is None or policy is self._job.policy:
            batch = _StartedBatch(self._job.sampling.start(setup, tasks, n, temperature, seed))
            return self._scored(batch.wait(), tasks)
        groups = play_groups(setup.with_room_for(policy), tasks, policy, n, temperature, seed)
        require_some_scored([episode for group in groups for episode in group], tasks)
        return groups

    def fork(self, episode: Episode, turn: int, n: int, seed: int) -> list[Episode]:
        task = self._task(episode.task_id)
        temperature = self._job.settings.temperature
        forks = self._job.sampling.fork(self._curriculum.setup, task, episode, turn, n, temperature, seed)
        self._note_sampled([forks])
        if self._job.judging:
            self._job.judging.score_training([forks], [task])
        return forks

    def keeping_tree(self) -> AbstractContextManager[None]:
        return self._job.policy.keeping_tree()

    def search(self, groups: Groups, budget: int, likely: bool, further: int, seed: int) -> Searched:
        policy = self._job.policy
        episodes = [episode for group in groups for episode in group]
        setup = with_usual_turns(self._curriculum.setup, episodes)
        further = affordable(further, episodes)
        budget = affordable(budget, episodes)
        tasks = [self._task(group[0].task_id) for group in groups]
        if not (tasks and budget) or (likely and not can_narrow(setup)):
            return Searched()
        if likely:
            searched = search_likely(setup, self._with_further(tasks, further), policy, budget, seed)
        elif can_branch(setup):
            searched = search_tree(setup, list(zip(tasks, groups, strict=True)), policy, budget, seed)
        else:
            searched = self._sample_again(tasks, budget, seed)
        self._found += searched.found
        return searched

    def favourites(self, groups: Groups, budget: int | None, seed: int) -> list[Favourite | None]:
        judging = self._job.judging
        if judging is None:
            raise EtudeError("`step.favourites` needs a judge. Give one with --judge.")
        episodes = [episode for group in groups for episode in group]
        setup = with_usual_turns(self._curriculum.setup, episodes)
        tasks = [self._task(group[0].task_id) for group in groups]
        pools = groups
        if budget is None:
            budget = 0 if judging.can_play(setup) else _ALTERNATIVES
        if episodes and can_branch(setup):
            played = list(zip(tasks, groups, strict=True))
            others = play_alternatives(setup, played, self._job.policy, affordable(budget, episodes), seed)
            judges_own = judging.own_attempts(self._curriculum.setup, tasks, self._job.policy)
            pools = [list(chain(*parts)) for parts in zip(groups, others, judges_own, strict=True)]
            judging.score_training(pools, tasks)
        best = list(map(judging.favourite, pools))
        sampled = set(map(id, episodes))
        self._found += [each.episode for each in best if each and id(each.episode) not in sampled]
        return best

    def _with_further(self, tasks: list[Task], count: int) -> list[Task]:
        further = self.pick(count, RL) if count else []
        return list({task.id: task for task in [*tasks, *further]}.values())

    def _sample_again(self, tasks: list[Task], budget: int, seed: int) -> Searched:
        """Where episodes cannot part at a token, a search is further groups, on the run's backend."""
        settings = self._job.settings
        searched = Searched()
        for spent in range(0, budget, settings.group_size):
            size = min(settings.group_size, budget - spent)
            round_seed = derive_seed(seed, spent)
            pending = self._job.sampling.start(self._curriculum.setup, tasks, size, settings.temperature, round_seed)
            best = list(map(best_success, _StartedBatch(pending).wait()))
            searched.episodes += size * len(tasks)
            searched.found += filter(None, best)
            tasks = [task for task, found in zip(tasks, best, strict=True) if not found]
            if not tasks:
                break
        return searched

    def has_sampled(self, trace: Trace) -> bool:
        """Whether the policy in training sampled this trace, or an equal one, for this step."""
        return id(trace) in self._sampled or trace in self._sampled.values()

    def before_step(self, step: Step) -> None:
        self._sampled.clear()
        self._found.clear()
        self._is_rl = step.phase == RL
        self._has_played_plan = False
        self._lag = 0
        # A sampled validation may have filled the activation cache, which a resumed run would find empty.
        self._job.policy.engine.clear_activations()

    def after_step(self, step: Step, groups: Groups, update: Update) -> None:
        if self._started and not self._has_played_plan:
            self._started.popleft().wait()
        del self._plans[:1]
        if self._found:
            self._job.store_episodes(
                self._job.run.path / "found" / f"{step.phase}-{step.number:06d}.jsonl", self._found
            )
        if step.phase != RL:
            return
        step.metrics["stage"] = self._job.state.schedule.stage
        step.metrics["lag"] = self._lag
        if self._curriculum.after_step(step.metrics["success"]):
            self._drop_plans()

    def _plan(self, ahead: int) -> list[Task]:
        if ahead == len(self._plans):
            self._plans.append([task.id for task in self.pick(self._job.settings.groups, RL)])
        return list(map(self._task, self._plans[ahead]))

    def _drop_plans(self) -> None:
        """Steps in flight have the tasks and the rewards of the stage that has ended."""
        while self._started:
            self._started.popleft().wait()
        self._plans.clear()

    def _task(self, id: str) -> Task:
        if id not in self._sampler.tasks:
            raise EtudeError(f"A step plays only training tasks, and none has the id {id!r}.")
        return self._sampler.tasks[id]

    def _note_sampled(self, groups: Groups) -> None:
        for group in groups:
            for episode in group:
                self._sampled.update({id(trace): trace for trace in episode.traces})

    def _scored(self, groups: Groups, tasks: Sequence[Task]) -> Groups:
        """The policy's own groups, once the judge has scored them and the task sampler has seen which tie."""
        require_some_scored([episode for group in groups for episode in group], tasks)
        self._note_sampled(groups)
        if judging := self._job.judging:
            judging.score_training(groups, tasks)
            settings = self._job.settings
            stages = len([stage for stage in (settings.test_base, settings.warm_start_steps, "final") if stage])
            self._job.recent_seconds["judging the test"] = judging.seconds_each * stages * len(self._job.splits.test)
        self._sampler.observe([group for group in groups if len(group) > 1])
        return groups
