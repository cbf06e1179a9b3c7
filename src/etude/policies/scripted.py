"""Policies that follow a script: an environment's reference solver, or turns written out by hand."""

from collections.abc import Callable, Generator, Iterable
from typing import Any

from etude.core.env import Env, find_hook
from etude.core.episode import Message
from etude.core.errors import EtudeError
from etude.core.policy import Call, Chat, Opening, Policy, Reply

Move = str | tuple[str, Any] | list[tuple[str, Any]]
"""A plain reply, a `(tool, arguments)` call, or several calls in one turn."""


class ScriptedPolicy(Policy):
    """Plays fixed moves, or those that `script(env)` yields. It needs no model, which suits tests.

    A move is a plain reply, a `(tool, arguments)` pair, or a list of such pairs for several calls in one turn.
    A generator is sent the text that answered each move. The episode ends as `stopped` when the moves run out.
    In a team, fixed moves are dealt out in turn, and `script` is called for each agent. Episodes carry the `name`.
    """

    def __init__(self, script: Iterable[Move] | Callable[[Any], Iterable[Move]], name: str = "scripted") -> None:
        self.name = name
        self._script = script if callable(script) else list(script)

    def chat(self, opening: Opening) -> Chat:
        if callable(self._script):
            return _ScriptedChat(self._script(opening.env))
        return _ScriptedChat(self._script[opening.position :: opening.team_size])


def one_episode_policy(moves: Iterable[Move], name: str) -> ScriptedPolicy:
    """A policy that plays each move once, in order, in whichever chat asks next. So it serves for a single episode."""
    remaining = iter(list(moves))
    return ScriptedPolicy(lambda env: remaining, name)


def reference_policy() -> ScriptedPolicy:
    """The policy that plays the environment's `reference` solver."""

    def script(env: Env) -> Iterable[Move]:
        solver: Callable[[], Iterable[Move]] | None = find_hook(env, "reference")
        if solver is None:
            raise EtudeError(f"{type(env).__name__} has no `reference` method, so the policy `reference` cannot play.")
        return solver()

    return ScriptedPolicy(script, "reference")


class _ScriptedChat(Chat):
    def __init__(self, moves: Iterable[Move]) -> None:
        self._moves = iter(moves)
        self._started = False

    async def reply(self, messages: list[Message], max_tokens: int) -> Reply:
        try:
            if self._started and isinstance(self._moves, Generator) and _listens(self._moves):
                move = self._moves.send(messages[-1]["content"])
            else:
                move = next(self._moves)
        except StopIteration:
            return Reply(finish="stopped")
        self._started = True
        if isinstance(move, str):
            return Reply(move)
        calls = move if isinstance(move, list) else [move]
        return Reply(calls=[Call.parse(*call) for call in calls])


def _listens(moves: object) -> bool:
    """A generator that is inside `yield from` a list cannot be sent anything."""
    inner = getattr(moves, "gi_yieldfrom", None)
    return hasattr(moves, "send") and (inner is None or _listens(inner))
