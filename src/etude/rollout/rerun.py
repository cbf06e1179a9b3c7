"""Plays a stored episode's turns again, in an environment as it is now."""

from collections.abc import Mapping
from copy import copy
from dataclasses import replace

from etude.core.episode import Episode, Fault, Message, is_turn
from etude.core.policy import Chat, Opening, Policy, Reply, calls_of
from etude.core.task import Task
from etude.rollout.play import play
from etude.rollout.setup import Setup


async def rerun(
    setup: Setup, task: Task, stored: Episode, injected: Mapping[int, Fault], successor: Policy | None, seed: int
) -> Episode:
    """Faults that the episode met are met again. After an `injected` one, a `successor` takes the remaining turns.

    Otherwise the limits are those that end the episode as it ended, whatever the settings were then.
    """
    faults = {number: step.fault for number, step in enumerate(stored.steps) if step.fault}
    takes_over = successor if injected else None
    turns = stored.steps[min(injected)].turn + 1 if takes_over else stored.turns
    limits = {
        "max_turns": max(setup.settings.max_turns, turns + 1) if takes_over else turns + (stored.end != "max_turns"),
        "max_episode_tokens": stored.completion_tokens if stored.end == "max_tokens" and not takes_over else None,
    }
    own = replace(setup, settings=setup.settings.model_copy(update=limits), planned_faults=faults | dict(injected))
    return await play(own, task, _Stored(stored, turns, takes_over), setup.settings.eval_temperature, seed)


class _Stored(Policy, Chat):
    def __init__(self, episode: Episode, turns: int, successor: Policy | None) -> None:
        self.name, self._episode, self._successor = successor.name if successor else episode.policy, episode, successor
        self._turns = [message for message in episode.messages if is_turn(message)][:turns]
        self._next: Chat | None = None

    def chat(self, opening: Opening) -> Chat:
        own = copy(self)  # a team's agents share the stored turns, and each has its own successor
        own._next = self._successor.chat(opening) if self._successor else None
        return own

    async def reply(self, messages: list[Message], max_tokens: int) -> Reply:
        episode = self._episode
        if not self._turns and self._next:
            return await self._next.reply(messages, max_tokens)
        if not self._turns:
            return Reply(finish="context_full" if episode.end == "context_full" else "stopped")
        turn = self._turns.pop(0)
        reply = Reply(turn.get("content") or "", calls_of(turn))
        if self._turns or self._next:
            return reply
        # Rewards may read the token counts, which are known only for the whole episode.
        reply = replace(reply, prompt_tokens=episode.prompt_tokens, completion_tokens=episode.completion_tokens)
        return replace(reply, finish="length") if episode.end == "max_tokens" else reply
