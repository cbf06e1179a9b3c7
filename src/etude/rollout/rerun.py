"""Plays a stored episode's turns again, in an environment as it is now."""

from collections import deque
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from etude.core.episode import Episode, Fault, Message, is_turn
from etude.core.policy import Chat, Opening, Policy, Reply, calls_of
from etude.core.task import Task
from etude.rollout.play import play
from etude.rollout.setup import Setup


async def rerun(
    setup: Setup, task: Task, stored: Episode, injected: Mapping[int, Fault], successor: Policy | None, seed: int
) -> Episode:
    """Play the stored turns again. Faults that the episode met are met again, and no others are drawn.

    After an `injected` fault, a `successor` takes the remaining turns. Otherwise the limits are those that end the
    episode as it ended, whatever the settings were then.
    """
    changes: dict[str, Any] = {"faults": {}, "max_episode_tokens": None}
    if successor and injected:
        turns = stored.steps[min(injected)].turn + 1
        changes["max_turns"] = max(setup.settings.max_turns, turns + 1)
        policy = _StoredPolicy(stored, turns, successor)
    else:
        changes["max_turns"] = stored.turns if stored.end == "max_turns" else stored.turns + 1
        if stored.end == "max_tokens":
            changes["max_episode_tokens"] = stored.completion_tokens
        policy = _StoredPolicy(stored, stored.turns, None)
    faults = {number: step.fault for number, step in enumerate(stored.steps)} | dict(injected)
    setup = replace(setup, settings=setup.settings.model_copy(update=changes), planned_faults=faults)
    return await play(setup, task, policy, setup.settings.eval_temperature, seed)


class _StoredPolicy(Policy):
    """Gives the first `turns` turns of one episode, in order, to whichever of its chats asks next."""

    def __init__(self, episode: Episode, turns: int, successor: Policy | None) -> None:
        self.name = successor.name if successor else episode.policy
        self._episode = episode
        self._successor = successor
        self._turns = deque(list(filter(is_turn, episode.messages))[:turns])

    def chat(self, opening: Opening) -> Chat:
        successor = self._successor.chat(opening) if self._successor else None
        return _StoredChat(self._episode, self._turns, successor)


class _StoredChat(Chat):
    def __init__(self, episode: Episode, turns: deque[Message], successor: Chat | None) -> None:
        self._episode = episode
        self._turns = turns
        self._successor = successor

    async def reply(self, messages: list[Message], max_tokens: int) -> Reply:
        episode = self._episode
        if not self._turns and self._successor:
            return await self._successor.reply(messages, max_tokens)
        if not self._turns:
            return Reply(finish=episode.end if episode.end in ("context_full", "refused", "filtered") else "stopped")
        turn = self._turns.popleft()
        reply = Reply(turn.get("content") or "", calls_of(turn))
        if self._turns or self._successor:
            return reply
        # Rewards may read the token counts, which are known only for the whole episode.
        reply = replace(reply, prompt_tokens=episode.prompt_tokens, completion_tokens=episode.completion_tokens)
        if (episode.end == "refused" or episode.end == "filtered") and turn is episode.messages[-1]:
            return replace(reply, finish=episode.end)
        return replace(reply, finish="length") if episode.end == "max_tokens" else reply
