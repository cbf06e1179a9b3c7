"""On-policy distillation: the student plays, and a teacher with the same tokenizer grades each of its tokens."""

import math
from collections.abc import Callable, Sequence
from functools import partial

from etude.core.episode import Trace
from etude.core.errors import EtudeError
from etude.learning.examples import Example
from etude.methods.method import Method
from etude.methods.step import Groups, Step
from etude.policies.local import load_local
from etude.policies.vllm_teacher import VllmTeacher

_LARGEST_ADVANTAGE = 5.0  # one token that the teacher all but rules out would otherwise be the whole gradient

Grader = Callable[[Sequence[Trace]], list[list[float | None]]]


class Distill(Method):
    """A token's advantage is the teacher's log-prob less the student's, which lowers their reverse KL divergence.

    The setting `teacher` is a local model, or a vLLM server as `openai:MODEL@URL`. No reward is read, so each step
    plays `groups` times `group_size` different tasks once.
    """

    _grade: Grader | None = None

    def collect(self, step: Step) -> Groups:
        self._grade = self._grade or _load_teacher(step)
        return step.roll_out(step.pick(step.settings.groups * step.settings.group_size), n=1)

    def examples(self, groups: Groups, step: Step) -> list[Example]:
        assert self._grade is not None
        traces = [trace for group in groups for episode in group for trace in episode.traces if trace.sampled]
        # A server's log-probs are off by a constant under a grammar, which cancels only if nothing is clipped.
        limit = math.inf if _is_served(step.settings.teacher) else _LARGEST_ADVANTAGE
        examples = []
        gaps: list[float] = []
        for trace, graded in zip(traces, self._grade(traces), strict=True):
            own = [(graded[at] or 0.0) - (trace.logprobs[at] or 0.0) for at in trace.sampled]
            weights = [max(-limit, min(gap, limit)) for gap in own]
            examples.append(Example(trace, trace.sampled, weights, "policy_gradient"))
            gaps += own
        step.metrics["teacher_kl"] = -sum(gaps) / len(gaps) if gaps else None
        return examples


def _is_served(teacher: str) -> bool:
    return teacher.startswith("openai:")


def _load_teacher(step: Step) -> Grader:
    settings = step.settings
    tokenizer = step.policy.renderer.template.tokenizer
    if _is_served(settings.teacher):
        return VllmTeacher(settings.teacher, tokenizer, settings).log_probs
    teacher = load_local(settings.teacher, settings.but(precision=settings.teacher_precision))
    if teacher.renderer.template.tokenizer.get_vocab() != tokenizer.get_vocab():
        raise EtudeError(
            f"The teacher {settings.teacher} has another tokenizer than {step.policy.name}, so it cannot grade its "
            "tokens. Use --method imitation, which takes any teacher."
        )
    return partial(teacher.log_probs, as_sampled=True)
