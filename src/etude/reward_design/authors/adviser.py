"""A policy that is asked one-turn questions. A local model is loaded only when the first is asked."""

import asyncio
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from etude.core.env import Env
from etude.core.episode import Message
from etude.core.errors import EtudeError, describe
from etude.core.policy import Opening, Policy
from etude.core.seeds import derive_seed
from etude.core.tools import as_text
from etude.policies.calling.event_loop import run_to_end
from etude.policies.load import PolicyLike, load_in_job, policy_name

_CACHE_MB = 3072  # a 1.7B model's keys and values for one call's prompts and replies


class AdviserReply(NamedTuple):
    """A model's reply, or the `error` that prevented one. It is stored as a list, so the fields keep their order."""

    text: str
    logprob: float | None = None
    """The log-probability of the whole reply, which only a local model gives."""
    error: str | None = None


class Adviser:
    """The model behind a writer or a reviewer."""

    def __init__(self, policy: PolicyLike, settings: Mapping[str, Any]) -> None:
        self.name = policy_name(policy)
        self._given = policy
        self._settings = settings

    @cached_property
    def _policy(self) -> Policy:
        return load_in_job(self._given, {"cache_mb": _CACHE_MB, **self._settings})

    def ask(
        self, chats: Sequence[list[Message]], grammar: str, temperature: float, max_tokens: int, seed: int
    ) -> list[AdviserReply]:
        """Return a reply to each chat. Only a local model is held to the grammar. If all fail, raise `EtudeError`."""
        policy = self._policy

        async def answer(number: int, slots: asyncio.Semaphore) -> AdviserReply:
            chat = policy.chat(Opening(Env(), [], True, temperature, derive_seed(seed, number), grammar))
            try:
                async with slots:
                    reply = await chat.reply(chats[number], max_tokens)
            except EtudeError:
                raise
            except Exception as error:
                return AdviserReply("", error=as_text(describe(error)))
            if reply.finish == "context_full":
                return AdviserReply("", error="the prompt is longer than its context")
            logprobs = [value for trace in chat.traces for value in trace.logprobs if value is not None]
            text = reply.text
            if reply.finish == "length" and "\n" in text:
                text, _, _ = text.rpartition("\n")  # the last line was cut off
            _, _, after_reasoning = as_text(text).rpartition("</think>")
            return AdviserReply(after_reasoning, sum(logprobs) if logprobs else None)

        async def answer_all() -> list[AdviserReply]:
            slots = asyncio.Semaphore(policy.concurrency or len(chats))
            async with policy.playing(True):
                return await asyncio.gather(*(answer(number, slots) for number in range(len(chats))))

        answers = run_to_end(answer_all())
        if all(answer.error for answer in answers):
            raise EtudeError(f"{self.name} gave no answer: {answers[0].error}. Run the same command to go on.")
        return answers


def conversation(system: str, *turns: str) -> list[Message]:
    """Return a chat in which the turns alternate between the user and the assistant, starting with the user."""
    messages: list[Message] = [{"role": "system", "content": system}]
    for number, turn in enumerate(turns):
        messages.append({"role": "user" if number % 2 == 0 else "assistant", "content": turn})
    return messages
