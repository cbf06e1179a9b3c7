"""Imitation: supervised learning on a teacher's good episodes. It is the warm start."""

import logging
from collections.abc import Iterable
from typing import TYPE_CHECKING

from etude.core.episode import Episode, Trace, is_turn
from etude.core.policy import Policy
from etude.core.settings import Settings
from etude.learning.examples import Example
from etude.methods.method import Method
from etude.methods.step import Groups, Step
from etude.policies.load import load_in_job
from etude.storage.run import call_format

if TYPE_CHECKING:
    from etude.policies.local import LocalPolicy

log = logging.getLogger("etude")


class Imitation(Method):
    """The setting `teacher` plays `warm_start_batch` tasks in each step, and those that it solves are imitated."""

    _teacher: Policy | None = None
    _has_warned = False

    def collect(self, step: Step) -> Groups:
        settings = step.settings
        self._teacher = self._teacher or _load_teacher(settings)
        tasks = step.pick(settings.warm_start_batch)
        return step.roll_out(tasks, n=1, temperature=settings.eval_temperature, policy=self._teacher, seed=step.seed)

    def examples(self, groups: Groups, step: Step) -> list[Example]:
        good = [episode for group in groups for episode in group if _is_good(episode, step.success_steers)]
        examples = imitation(good, step.policy)
        self._warn_of_long_turns(examples, step.settings)
        return examples

    def _warn_of_long_turns(self, examples: list[Example], settings: Settings) -> None:
        """A teacher may have more room than its student, who would learn to write turns that are then cut off."""
        longest = max((span.stop - span.start for example in examples for span in example.trace.spans), default=0)
        room = settings.max_tokens + (settings.thinking_tokens if settings.thinking else 0)
        if longest > room and not self._has_warned:
            self._has_warned = True
            log.warning(
                "The teacher wrote a turn of %d tokens, and its student may write %d. Raise max_tokens.", longest, room
            )


def imitation(episodes: Iterable[Episode], policy: "LocalPolicy") -> list[Example]:
    """Examples of the loss `imitation`, on every token of these episodes' turns, with the weight 1.

    The episodes may be any policy's. They are written in the tokens and the call format of `policy`, which will learn
    them. An episode that is longer than its context is trained up to the last turn that fits.
    """
    traces = [trace for episode in episodes for trace in transcribed(episode, policy)]
    return [Example(trace, trace.written, [1.0] * len(trace.written)) for trace in traces if trace.written]


def transcribed(episode: Episode, policy: "LocalPolicy") -> list[Trace]:
    """The episode in the policy's tokens. Its spans are the turns that may be trained.

    Those leave out a turn beyond the context, one that a log gave the weight 0, and one that a fork only shares.
    """
    traces = policy.renderer.template.traces(episode)
    weights = [message.get("weight", 1) for message in episode.messages if is_turn(message)]
    first_own = episode.forked_at or 0
    for trace in traces:
        fitting = (span for span in trace.spans if span.stop <= policy.engine.context)
        trace.spans = [span for span in fitting if weights[span.turn] and span.turn >= first_own]
    return traces


def _is_good(episode: Episode, by_success: bool) -> bool:
    """Where success may not be read, it is enough that the episode ended by itself, and not on an error."""
    if episode.reward is None or episode.end in ("refused", "filtered"):
        return False
    if by_success and episode.success is not None:
        return episode.success
    ended_on_error = bool(episode.steps) and episode.steps[-1].error
    return episode.end in ("final", "reply") and not ended_on_error


def _load_teacher(settings: Settings) -> Policy:
    own = settings.but(precision=settings.teacher_precision, **call_format(settings.teacher))
    return load_in_job(own.teacher, own)
