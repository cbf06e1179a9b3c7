"""Demonstrations of recovery: the reference solver takes over where the policy's own call has failed.

A solver's episodes have no mistakes, so imitating them never shows what to do after an error.
"""

from collections.abc import Generator, Iterable
from typing import Any

from etude.core.env import Env
from etude.core.episode import Episode
from etude.learning.examples import Example
from etude.methods.imitation import imitation
from etude.methods.step import Groups, Step
from etude.policies.scripted import Move, ScriptedPolicy


def recoveries(groups: Groups, step: Step) -> list[Example]:
    """Examples of the loss `imitation`, on the solver's turns alone. Each group gives one at most.

    There are none unless the run's warm start imitates the reference solver too.
    """
    if not (step.settings.warm_start_steps and step.settings.teacher == "reference"):
        return []
    recovered: list[Episode] = []
    for group in groups:
        for episode in group:
            if episode.success is False and (mistaken := _up_to_first_error(episode)):
                recovered += _recovered(episode, mistaken, step)
                break
    return imitation(recovered, step.policy)


def _up_to_first_error(episode: Episode) -> list[Move]:
    """The episode's calls up to its first that failed. It is empty unless each of them was a whole turn."""
    moves: list[Move] = []
    for turn, call in enumerate(episode.steps):
        if call.turn != turn or call.violation or not isinstance(call.arguments, dict):
            break
        moves.append((call.tool, call.arguments))
        if call.error:
            return moves
    return []


def _recovered(episode: Episode, mistaken: list[Move], step: Step) -> Iterable[Episode]:
    def script(env: Env) -> Generator[Move, Any, None]:
        yield from mistaken
        yield from env.reference()

    [[played]] = step.roll_out([episode.task_id], n=1, policy=ScriptedPolicy(script, "reference"))
    played.forked_at = len(mistaken)
    return [played] if played.success else []
