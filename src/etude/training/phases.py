"""The phases of a run: an optional warm start, and then RL. Each has a method, and a learner of its own."""

from collections.abc import Iterator
from dataclasses import dataclass

from etude.core.episode import Episode
from etude.core.errors import EtudeError
from etude.learning.examples import Example
from etude.learning.learner import Learner
from etude.methods.grpo import following
from etude.methods.method import Method
from etude.methods.step import Groups, Step, StepSource
from etude.models.rates import warmup_and_decay
from etude.training.checkpoint import RL, WARM_START
from etude.training.job import Job
from etude.training.method_state import decode_state, encode_state


@dataclass(frozen=True)
class Phase:
    """`total` steps of one method."""

    name: str
    method: Method
    total: int
    job: Job
    source: StepSource

    @property
    def learner(self) -> Learner:
        return self.job.learner

    @property
    def done(self) -> int:
        return self.job.state.steps_of(self.name)

    def steps(self) -> Iterator[Step]:
        """Those that are left."""
        settings = self.job.settings
        for number in range(self.done + 1, self.total + 1):
            step = Step(self.name, number, self.total, self.job.policy, settings, self.source)
            if self.name == WARM_START:
                step.learning_rate = settings.warm_start_learning_rate * warmup_and_decay(number, self._last(number))
            yield step

    def _last(self, number: int) -> int:
        """The last step that the time will allow, so that the rate has fallen by then on a slow machine too."""
        seconds_left = self.job.seconds_left
        step_seconds = self.job.recent_seconds.get("step")
        if seconds_left is None or not step_seconds:
            return self.total
        return min(self.total, number + max(int(seconds_left / step_seconds), 0))

    def collect(self, step: Step) -> Groups:
        """The method's groups, checked."""
        with following(step.settings):
            groups = self.method.collect(step)
        if not (isinstance(groups, list | tuple) and all(_is_list_of(group, Episode) for group in groups)):
            raise EtudeError(f"{type(self.method).__name__}.collect must return a list of lists of episodes.")
        return [list(group) for group in groups if group]

    def examples(self, groups: Groups, step: Step) -> list[Example]:
        """The method's examples, checked."""
        with following(step.settings):
            examples = self.method.examples(groups, step)
            if isinstance(examples, Iterator):
                examples = list(examples)
        if not _is_list_of(examples, Example):
            raise EtudeError(
                f"{type(self.method).__name__}.examples returned {examples!r:.80}. Return a list of etude.Example."
            )
        for example in examples:
            if example.loss == "policy_gradient" and not self.source.has_sampled(example.trace):
                raise EtudeError(
                    f"{type(self.method).__name__}.examples gave the loss policy_gradient to a trace that the policy "
                    "didn't sample in this step, through `step.roll_out` or `step.fork`. For an earlier step's tokens "
                    'or those of another policy, use the loss "offline".'
                )
        return list(examples)


def phases(job: Job, source: StepSource, warm_start: Method, method: Method) -> Iterator[Phase]:
    """Each begins when the one before has ended. RL doesn't, if the time ran out in the warm start."""
    settings = job.settings
    state = job.state
    if job.checkpoint.method:
        method.load_state_dict(decode_state(job.checkpoint.method))
    encode_state(method.state_dict())  # a state that cannot be saved is refused before any step is spent
    if settings.warm_start_steps:
        yield Phase(WARM_START, warm_start, settings.warm_start_steps, job, source)
        del warm_start  # and with it any teacher's model
    if state.warm_start_steps == settings.warm_start_steps:
        if not state.rl_started:
            job.begin_rl()
        yield Phase(RL, method, settings.steps, job, source)


def _is_list_of(value: object, kind: type) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(item, kind) for item in value)
