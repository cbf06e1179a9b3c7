"""An environment whose user is simulated by a second policy.

The user's turns are never trained. A fault of its policy leaves the episode unscored, and is never shown to the agent.
"""

import asyncio
import functools
import os
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from etude.core.env import Env
from etude.core.episode import Episode, Message
from etude.core.errors import EtudeError
from etude.core.policy import Opening, Policy
from etude.core.seeds import derive_seed
from etude.policies.calling.deadline import Caller
from etude.policies.load import PolicyLike, load_policy
from etude.rollout.driver import Driver
from etude.rollout.turns import Chats

if TYPE_CHECKING:
    from etude.rollout.setup import Setup

STOP = "###STOP###"

_GREETING = "Hello, how can I help?"
_USER_PROMPT = """\
You play a customer who is chatting with a service agent. This is who you are and what you want:

{instruction}

Write only the customer's next message, briefly and in your own words. Reveal a detail when it is needed, and not \
before. If you are asked for something that is not written above, say that you don't know it. When you have what you \
came for, or it is clear that you cannot get it, write {stop}"""
_USER_SECONDS = 600
_USER_FAULTS = {
    "length": "was cut off. Raise options.user_max_tokens",
    "context_full": "has no room left in its context",
    "refused": "refused to play its part",
    "filtered": "was stopped by its endpoint's content filter",
    "stopped": "gave no reply",
}


class UserFault(Exception):
    """The simulated user gave no usable message."""


@dataclass(frozen=True)
class _SharedUser:
    """The user's policy for one batch of episodes, and the limit on its requests at once."""

    policy: Policy
    slots: asyncio.Semaphore


_USER_CONTEXT = 32768  # or the model's own, if that is less. The user sees the whole conversation.
_shared_user: ContextVar[_SharedUser] = ContextVar("shared_user")


class SimulatedUser:
    """The user's side of one episode. In its own chat, it is the assistant, and the agent is the user."""

    def __init__(self, env: "Dialogue", episode: Episode, seed: int) -> None:
        self._env = env
        self._episode = episode
        self._shared = _shared_user.get()
        self._chat = self._shared.policy.chat(Opening(env, [], True, env.user_temperature, seed))

    async def speak(self) -> str:
        """The user's next message."""
        async with self._shared.slots:
            reply = await self._chat.reply(self._messages(), self._env.user_max_tokens)
        text = reply.text.strip()
        if STOP in text:
            return text
        if reply.finish in _USER_FAULTS:
            raise UserFault(f"the simulated user {_USER_FAULTS[reply.finish]}")
        if reply.calls or not text:
            raise UserFault("the simulated user wrote a tool call or an empty message")
        return text

    def _messages(self) -> list[Message]:
        """All that the two have said to each other. The agent's system prompt, calls and results are its own."""
        messages = [{"role": "system", "content": self._env.user_system()}, {"role": "user", "content": _GREETING}]
        for message in self._episode.messages:
            if message["role"] == "user":
                messages.append({"role": "assistant", "content": message["content"]})
            elif message["role"] == "assistant" and not message.get("tool_calls"):
                messages.append({"role": "user", "content": message["content"]})
        return messages


class DialogueDriver(Driver):
    """Keeps the user's policy playing beside the agent's, and gives each episode its user."""

    env: type["Dialogue"]

    @asynccontextmanager
    async def playing(self, policy: Policy, deterministic: bool) -> AsyncIterator[None]:
        user = self._user_policy()
        async with AsyncExitStack() as stack:
            await stack.enter_async_context(policy.playing(deterministic))
            if user is not policy:
                await stack.enter_async_context(user.playing(deterministic))
            token = _shared_user.set(_SharedUser(user, asyncio.Semaphore(user.concurrency or 2**31)))
            stack.callback(_shared_user.reset, token)
            yield

    async def play(self, setup: "Setup", policy: Policy, opening: Opening, caller: Caller, episode: Episode) -> Chats:
        assert isinstance(opening.env, Dialogue)
        opening.env.etude_user = SimulatedUser(opening.env, episode, derive_seed(opening.seed, "user"))
        return await super().play(setup, policy, opening, caller, episode)

    def _user_policy(self) -> Policy:
        user = self.env.user
        if isinstance(user, Policy):
            return user
        if user in ("", "reference"):
            raise EtudeError(
                f"{self.env.__name__} needs a model to play its user. "
                "Give --set options.user=POLICY, with a model's name or openai:MODEL@BASE_URL."
            )
        return _load_user(os.fspath(user), self.env.user_key_env)


@functools.lru_cache(maxsize=1)
def _load_user(name: str, key_variable: str) -> Policy:
    """A local model is loaded once for all steps. The agent's `api_key_env` is not used, since it is another host's."""
    return load_policy(name, api_key_env=key_variable or None, max_context=_USER_CONTEXT)


class Dialogue(Env):
    """An environment in which a second policy plays the user, from the task's `instruction`.

    The user writes the first message, and answers each plain reply. It sees all that both have said, and none of the
    agent's tool calls. It ends the episode by writing `###STOP###`. Add tools and `success` as to any `Env`.

    If the user's policy fails, is cut off or says nothing, the episode is unscored.
    """

    etude_base_class = True
    etude_driver = DialogueDriver
    etude_user: SimulatedUser

    user: PolicyLike = ""
    """The policy that plays the user. As an option it is a name, and in a subclass it may be a `Policy`."""
    user_temperature: float = 1.0
    """The user's sampling temperature, in training and in evaluation."""
    user_max_tokens: int = 512
    """The most tokens in one of the user's messages."""
    user_key_env: str = ""
    """The variable that holds the key of the user's endpoint."""

    user_has_left = False
    """Whether the user has ended the conversation."""

    def user_system(self) -> str:
        """The user's system prompt. By default it casts a customer with the task's `instruction`, or its `question`."""
        instruction = self.task.get("instruction") or self.task.get("question")
        if not instruction:
            raise EtudeError(f"{type(self).__name__}: a task needs an `instruction`, which says what its user wants.")
        return _USER_PROMPT.format(instruction=instruction, stop=STOP)

    async def prompt(self) -> str:  # type: ignore[override]
        """The user's first message. Override this for a fixed one."""
        text = await self.etude_user.speak()
        if STOP in text:
            raise UserFault("the simulated user left before the agent had spoken")
        return text

    async def respond(self, text: str) -> str | None:
        """The user's answer to the agent's reply, or None if the user leaves."""
        answer = await self.etude_user.speak()
        self.user_has_left = STOP in answer
        return None if self.user_has_left else answer

    @classmethod
    def identity(cls, task: Any, data: Any) -> Any:
        """Tasks are the same if their instructions are, whatever words the user then chooses."""
        return task.get("instruction") or task.get("question")

    @classmethod
    def defaults_for(cls, data: Any) -> Mapping[str, Any]:
        """The user's turns count against `tool_timeout`, and a model needs longer than a tool."""
        return {"tool_timeout": cls.defaults.get("tool_timeout", _USER_SECONDS)}
