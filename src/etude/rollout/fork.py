"""Branches a stored episode in its middle.

A fork rebuilds the environment by replaying the episode's first turns, and goes on from the token ids that are stored.
Those turns keep their tokens and spans but have no log-probs, so RL never trains them twice. A fork whose replay
differs from what the model saw is unscored and has no traces.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from etude.core.episode import Episode, Message, Span, Trace
from etude.core.errors import EtudeError
from etude.core.policy import Chat, Opening, Policy, Reply, meaning_of
from etude.core.seeds import derive_seed
from etude.core.task import Task
from etude.policies.token_chat import TokenChat, TurnStart
from etude.rollout.batch import play_all
from etude.rollout.play import play
from etude.rollout.setup import Setup
from etude.rollout.turns import shown_messages

log = logging.getLogger("etude")

_DIFFERS = "The replay of episode"


@dataclass(frozen=True)
class ForkPoint:
    """One fork of `episode`, whose first own turn is `turn`. A local model can be made to begin that with `start`."""

    task: Task
    episode: Episode
    turn: int
    seed: int
    start: TurnStart = ()


def fork_episode(
    setup: Setup, task: Task, episode: Episode, turn: int, n: int, policy: Policy, temperature: float, seed: int
) -> list[Episode]:
    """Return `n` episodes that share the first `turn` turns of `episode`, and in which `policy` plays the rest.

    Turns count from 0, and `turn=0` gives fresh attempts. Each fork is scored as a whole episode, and the shared turns
    count towards its limits. They meet the injected faults that they met before, and later calls draw their own.
    """
    _require_forkable(task, episode, turn, n)
    points = [ForkPoint(task, episode, turn, derive_seed(seed, "fork", episode.id, turn, each)) for each in range(n)]
    forks = play_forks(setup, points, policy, temperature)
    errors = [fork.error for fork in forks if (fork.error or "").startswith(_DIFFERS)]
    if errors:
        log.warning("%d of %d forks are left unscored. %s", len(errors), n, errors[0])
    setup.driver.finish_group(forks)
    return forks


def play_forks(setup: Setup, points: Sequence[ForkPoint], policy: Policy, temperature: float) -> list[Episode]:
    """Play a fork for each point, in one batch."""
    players = []
    jobs = []
    for point in points:
        faults = {number: step.fault for number, step in enumerate(point.episode.steps) if step.turn < point.turn}
        own_setup = replace(setup, planned_faults=faults) if faults else setup
        player = _ForkPolicy(own_setup, point, policy)
        players.append(player)
        jobs.append(partial(play, own_setup, point.task, player if player.replays else policy, temperature, point.seed))
    forks = play_all(jobs, setup, policy)
    for fork, point, player in zip(forks, points, players, strict=True):
        fork.forked_at = point.turn
        if difference := player.difference_in(fork):
            _discard(fork, f"{_DIFFERS} {point.episode.id} differs from what the model saw: {difference}")
    return forks


def _require_forkable(task: Task, episode: Episode, turn: int, n: int) -> None:
    name = f"The episode {episode.id} of task {episode.task_id}"
    if n < 1:
        raise EtudeError(f"The number of forks must be 1 or more, not {n}.")
    if task.id != episode.task_id:
        raise EtudeError(f"{name} cannot be forked with the task {task.id}.")
    last = max(episode.turns - 1, 0)
    if turn not in range(last + 1):
        raise EtudeError(f"{name} has {episode.turns} turns. Fork it at a turn from 0 to {last}, not at {turn}.")
    if turn > 0 and not _stored_turns(episode).keys() >= set(range(turn + 1)):
        raise EtudeError(
            f"{name} has no `traces` of its turns, so it cannot be forked. A fork goes on from the token ids that a "
            f"local model or vLLM sampled, and this episode is by {episode.policy}."
        )


def _stored_turns(episode: Episode) -> dict[int, tuple[Trace, Span]]:
    return {span.turn: (trace, span) for trace in episode.traces for span in trace.spans}


def _discard(fork: Episode, error: str) -> None:
    fork.end = "error"
    fork.error = error
    fork.traces = []
    fork.success = None
    fork.reward = None
    fork.components = {}
    fork.weights = {}
    fork.credit = {}


class _ForkPolicy(Policy):
    """Plays one fork: the stored turns, and then those of `policy`. All the fork's chats share its count of turns."""

    def __init__(self, setup: Setup, point: ForkPoint, policy: Policy) -> None:
        self.name = policy.name
        self.replays = point.turn > 0 or bool(point.start)
        """Whether any of the stored episode is used."""
        self._setup = setup
        self._stored = point.episode
        self._stored_turns = _stored_turns(point.episode)
        self._fork_turn = point.turn
        self._start = point.start
        self._policy = policy
        self._turn = 0
        self._difference: str | None = None

    def chat(self, opening: Opening) -> Chat:
        chat = self._policy.chat(opening)
        if not isinstance(chat, TokenChat):
            raise EtudeError(f"{self.name} cannot go on from token ids. A fork needs a local model or vLLM.")
        return _ForkChat(self, chat, opening)

    async def reply(self, chat: TokenChat, opening: Opening, messages: list[Message], max_tokens: int) -> Reply:
        turn = self._turn
        if turn > self._fork_turn:
            return await chat.reply(messages, max_tokens)
        self._difference = self._difference or self._compare(chat, opening, messages)
        if self._difference:
            return Reply(finish="stopped")
        self._turn += 1
        trace, span = self._stored_turns[turn]
        if turn < self._fork_turn:
            return chat.repeat_turn(messages, trace, span)
        return await chat.resample_turn(messages, trace, span, max_tokens, self._start)

    def difference_in(self, fork: Episode) -> str | None:
        """How the replay differed from the stored episode, once the fork has ended."""
        if self._difference is None and self.replays and self._turn <= self._fork_turn:
            return f"it ended before turn {self._turn} ({fork.error or fork.end})."
        return self._difference

    def _compare(self, chat: TokenChat, opening: Opening, messages: list[Message]) -> str | None:
        """How the prompt of the present turn differs from the stored one, if it does."""
        agent = self._stored.speakers[self._turn]
        _, stored_tools = self._stored.view(agent)
        if len(opening.tools) != len(stored_tools) or any(tool not in stored_tools for tool in opening.tools):
            return "the tools have changed."
        stored_messages = shown_messages(self._setup, self._stored, agent)
        for was, now in zip(stored_messages, messages, strict=False):
            if meaning_of(was) != meaning_of(now):
                return f"before turn {self._turn}, {meaning_of(was):.200} is now {meaning_of(now):.200}."
        following = stored_messages[len(messages) : len(messages) + 1]
        is_turn_next = [message["role"] for message in following] == ["assistant"]
        if not (is_turn_next and chat.leads_to(*self._stored_turns[self._turn])):
            return f"turn {self._turn} comes after other messages."
        trace, span = self._stored_turns[self._turn]
        if self._start and chat.next_grammar(trace.tokens[: span.start]) != trace.grammar_of(span):
            return f"turn {self._turn} allows other values."
        return None


class _ForkChat(Chat):
    def __init__(self, fork: _ForkPolicy, chat: TokenChat, opening: Opening) -> None:
        self.traces = chat.traces
        self._reply = partial(fork.reply, chat, opening)

    async def reply(self, messages: list[Message], max_tokens: int) -> Reply:
        return await self._reply(messages, max_tokens)
