"""The training loop: an optional warm start, then GRPO. Each step ends in a checkpoint, so a kill loses at most one."""

import hashlib
import logging
import time
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from etude.core.episode import JUDGE, Episode
from etude.core.errors import EtudeError
from etude.core.policy import Policy
from etude.core.seeds import derive_seed
from etude.core.task import Task
from etude.evaluation.playing import awaited_once
from etude.evaluation.progress import Bar
from etude.evaluation.splits.splits import Splits
from etude.learning.examples import Example, finished, grpo, imitation
from etude.learning.gradients import Gradients
from etude.learning.learner import Learner
from etude.policies.load import load_policy
from etude.policies.local import LocalPolicy
from etude.rollout.backends.sampling import Groups, Pending, Sampling
from etude.rollout.batch import play_groups, require_some_scored
from etude.rollout.setup import Setup
from etude.storage.episodes import read_episodes, write_episodes
from etude.storage.run import ADAPTER_WEIGHTS, Run, append_metrics, call_format, keep_metrics, withdraw_results
from etude.training import metrics
from etude.training.callbacks.audit import Watch
from etude.training.callbacks.validation import Kept, Selection
from etude.training.checkpoint import Checkpoint
from etude.training.curriculum import Schedule
from etude.training.interrupts import finishing_first
from etude.training.judging import Judging
from etude.training.memory import PeakMemory
from etude.training.task_sampler import TaskSampler

log = logging.getLogger("etude")


class Loop:
    def __init__(
        self,
        setup: Setup,
        splits: Splits,
        policy: LocalPolicy,
        gradients: Gradients,
        run: Run,
        started: float,
        on_step: Callable[[metrics.Row], object] | None = None,
        judging: Judging | None = None,
    ) -> None:
        self.setup, self.settings, self.splits, self.policy, self.run = setup, setup.settings, splits, policy, run
        self.adapter, self.on_step = policy._model.adapter, on_step
        self.checkpoint = Checkpoint.load(run.path)
        self.state = self.checkpoint.state
        self.started = started - self.state.seconds
        optimizer = self.settings.optimizer if self.state.rl_started else self.settings.warm_start_optimizer
        self.gradients, self.sampling = gradients, Sampling(setup, policy, run.path / "sampler")
        self._ahead: deque[tuple[Pending, int]] = deque()
        """The steps that are being sampled, each with the step at which it was started."""
        self._lag = 0
        self.learner = self._new_learner(optimizer)
        if self.checkpoint.learner:
            self.learner.restore(self.checkpoint.learner)
        keep_metrics(run, self.state.warm_start_steps + self.state.steps)
        self.picker = TaskSampler(splits.train, self.state.picker, self.settings.seed)
        self.schedule = Schedule(setup, splits.train, self.state.schedule)
        self._memory = PeakMemory(policy._model.device)
        self._took: dict[str, float] = {}
        """The seconds of a recent slow step, the last validation and test, which say when a timed run must close."""
        self.judging, self.watch = judging, Watch(setup, run, self.checkpoint, self.adapter.snapshot)
        validate = partial(self._evaluate, splits.validation, "Validating")
        self.selection = Selection(setup, run.path / "eval", self.checkpoint, self.adapter.snapshot, validate, judging)

    def train(self) -> tuple[dict[str, list[Episode]], Kept]:
        """Returns the test episodes of each stage, and the checkpoint that was kept."""
        with self.sampling.running(self.gradients):
            return self._train()

    def _new_learner(self, optimizer: str) -> Learner:
        learner = Learner(self.policy, optimizer=optimizer)
        learner._gradients = self.gradients
        return learner

    def _train(self) -> tuple[dict[str, list[Episode]], Kept]:
        settings, state = self.settings, self.state
        tested = {"base": self._test("base")} if settings.test_base else {}
        is_new = not (state.warm_start_steps or state.steps or state.best)
        if is_new and self.splits.validation and (settings.warm_start_steps or settings.steps):
            self.selection.enter_start()
        if state.warm_start_steps < settings.warm_start_steps:
            self._warm_start()
        if state.warm_start_steps == settings.warm_start_steps:
            if settings.warm_start_steps:
                tested["warm_start"] = self._test("warm_start")
            if not state.rl_started:  # RL gets fresh moments, and its KL reference
                self.learner, state.rl_started = self._new_learner(settings.optimizer), True
            self.watch.start()
            self._phase("rl", settings.steps, self._reinforce)
        kept = self.selection.best()
        with self.adapter.swapped(kept.weights):
            self._save_adapter()
            digest = self.adapter.sha256()
            same = (played for played in tested.values() if played and played[0].adapter_sha256 == digest)
            tested["final"] = self._test("final", same_as=[e.model_copy(deep=True) for e in next(same, [])])
        self._save()
        if self.judging:  # a judge's scores compare only within a group
            self.judging.score(zip(*tested.values(), strict=True))
            for stage, episodes in tested.items():
                write_episodes(self.run.path / "eval" / f"{stage}.jsonl", episodes)
            self._save()
        return tested, kept

    def _warm_start(self) -> None:
        settings = self.settings.but(precision=self.settings.teacher_precision, **call_format(self.settings.teacher))
        teacher = load_policy(settings.teacher, **settings.model_dump())
        self._phase("warm_start", settings.warm_start_steps, lambda step: self._imitate(teacher, step))

    def _imitate(self, teacher: Policy, step: int) -> tuple[Groups, list[Example], float]:
        settings = self.settings
        tasks, seed = self.picker.pick(settings.warm_start_batch), derive_seed(settings.seed, "warm_start", step)
        groups = play_groups(self.setup, tasks, teacher, 1, settings.eval_temperature, seed)
        require_some_scored([episode for (episode,) in groups], tasks)
        scored = (episode for (episode,) in groups if episode.reward is not None)
        by_success = self.setup.success_steers
        good = [e for e in scored if (e.success if by_success and e.success is not None else finished(e))]
        return groups, imitation(good, self.policy), self._imitation_rate(step)

    def _imitation_rate(self, step: int) -> float:
        steps = self.settings.warm_start_steps
        rise = max(steps // 10, 1)
        return self.settings.warm_start_learning_rate * min(step / rise, (steps + 1 - step) / (steps + 1 - rise))

    def _reinforce(self, step: int) -> tuple[Groups, list[Example], float]:
        settings = self.settings
        self.policy._model.tape.rewind(None)  # a sampled validation may have filled it, which a resume wouldn't know
        groups = self._sample(step)
        if self.judging:
            self.judging.score(groups)
            self._took["judging the test"] = self.judging.seconds_each * 2 * len(self.splits.test)
        self.picker.observe(groups)
        examples = grpo(
            groups,
            skip_ties=settings.skip_ties,
            scale=settings.advantage_scale,
            negative_weight=settings.negative_weight,
        )
        return groups, examples, settings.learning_rate

    def _phase(self, phase: str, total: int, play: Callable[[int], tuple[Groups, list[Example], float]]) -> None:
        counter = "steps" if phase == "rl" else "warm_start_steps"
        done, recent = getattr(self.state, counter), deque[float](maxlen=4)
        with Bar("RL" if phase == "rl" else "Warm start", total, done, self._seconds_left()) as bar:
            for step in range(done + 1, total + 1):
                left = self._seconds_left(closing=self.state.warm_start_steps + self.state.steps > 0)
                if self.state.stopped or (left is not None and left <= 0):
                    break
                with finishing_first():
                    started, flops = time.perf_counter(), self.policy._model.flops
                    groups, examples, learning_rate = play(step)
                    update = self.learner.update(examples, learning_rate)
                    row: metrics.Row = {"phase": phase, "step": step, "learning_rate": learning_rate}
                    recent.append(time.perf_counter() - started)
                    self._took["step"] = max(recent)
                    row |= metrics.measure(groups, update, recent[-1])
                    self.state.flops += self.policy._model.flops - flops
                    row["flops"] = self.state.flops
                    setattr(self.state, counter, step)
                    due = step % self.settings.validate_every == 0 if phase == "rl" else step == total
                    if due and self.splits.validation:
                        row["validation"] = self.selection.compete()
                    episodes = (episode for group in groups for episode in group)
                    self._store(self.run.path / "episodes" / f"{phase}-{step:06d}.jsonl", episodes)
                    if phase == "rl":
                        row["findings"], row["stage"] = self.watch.after_step(), self.state.schedule.stage
                        row["lag"] = self._lag
                        if self.schedule.after_step(row["success"]):
                            self._drop_ahead()
                    row["seconds"] = time.monotonic() - self.started
                    append_metrics(self.run, row)
                    self._save()
                    self._publish()
                    bar.advance(metrics.one_line(row))
                    self._warn(row)
                if self.on_step:
                    self.on_step(row)

    def _sample(self, step: int) -> Groups:
        """A step's groups. First the steps up to `steps_ahead` after it are started, with the weights as they are."""
        settings, picked = self.settings, self.state.picked
        for place in range(len(self._ahead), min(settings.steps_ahead, settings.steps - step) + 1):
            if place == len(picked):
                picked.append(
                    [t.id for t in self.picker.pick(settings.groups, settings.revisit, self.schedule.open_tasks)]
                )
            batch = self.schedule.setup, [self.picker.tasks[id] for id in picked[place]], settings.group_size
            pending = self.sampling.start(*batch, settings.temperature, derive_seed(settings.seed, "rl", step + place))
            self._ahead.append((pending, step))
        pending, began = self._ahead.popleft()
        groups, self._lag = pending(None), step - began
        require_some_scored(
            [episode for group in groups for episode in group], [self.picker.tasks[id] for id in picked.pop(0)]
        )
        return groups

    def _drop_ahead(self) -> None:
        """Steps in flight have the tasks and the rewards of the stage that has ended."""
        while self._ahead:
            self._ahead.popleft()[0](None)
        self.state.picked.clear()

    def _publish(self) -> None:
        """Keep the run usable as a policy at every step."""
        with self.adapter.swapped(self.checkpoint.best or self.adapter.snapshot()):
            self._save_adapter()

    def _save_adapter(self) -> None:
        saved = self.run.path / "adapter" / ADAPTER_WEIGHTS
        if not saved.exists() or hashlib.sha256(saved.read_bytes()).hexdigest() != self.adapter.sha256():
            withdraw_results(self.run)
        self.policy.save(self.run.path / "adapter")

    def _save(self) -> None:
        self.state.seconds = time.monotonic() - self.started
        self.state.peak_memory_mb = max(self.state.peak_memory_mb, self._memory.read())
        self.checkpoint.learner = self.learner.state()
        self.checkpoint.save(self.run.path)

    def _test(self, stage: str, same_as: list[Episode] | None = None) -> list[Episode]:
        """Test episodes are only ever reported. Nothing in this class reads their results."""
        file = self.run.path / "eval" / f"{stage}.jsonl"
        if stage != "final" and file.exists():
            return list(read_episodes(file))
        if stage != "final" and self.state.steps + (stage == "base") * self.state.warm_start_steps:
            raise EtudeError(f"{file} is missing, and the run has moved past that stage. Restore it, or start anew.")
        episodes = same_as or self._evaluate(self.splits.test, f"Testing ({stage})")
        for episode in episodes if stage != "base" else ():
            episode.policy = f"{self.run.path} ({stage})"
        self._store(file, episodes)
        return episodes

    def _store(self, file: Path, episodes: Iterable[Episode]) -> None:
        """Where a judge is the reward, an episode that it hasn't seen has no reward yet."""
        unjudged = {"reward": None} if self.setup.weights.get(JUDGE) else {}
        write_episodes(file, (e if e.verdict else e.model_copy(update=unjudged) for e in episodes))

    def _evaluate(self, tasks: list[Task], label: str) -> list[Episode]:
        started = time.perf_counter()
        pending = self.sampling.start(self.setup, tasks, 1, self.settings.eval_temperature, self.settings.seed)
        episodes = awaited_once(pending, tasks, label)
        digest = self.adapter.sha256()
        for episode in episodes:
            episode.adapter_sha256 = digest
        self._took["test" if tasks is self.splits.test else "validation"] = time.perf_counter() - started
        return episodes

    def _warn(self, row: metrics.Row) -> None:
        if row["phase"] == "warm_start" and not row["trained_tokens"]:
            log.warning("Nothing to imitate in this step: the teacher failed, or its episodes exceed max_context.")
        due = row["phase"] == "rl" and row["step"] % (2 * metrics.WINDOW) == metrics.WINDOW
        if due and (reason := metrics.diagnose(self.run.metrics(), self.settings)):
            log.warning(reason)

    def _seconds_left(self, closing: bool = True) -> float | None:
        """With `closing`, less the time that one more step and the closing evaluation would take."""
        spent = time.monotonic() - self.started + closing * sum(self._took.values())
        return self.settings.minutes and self.settings.minutes * 60 - spent
