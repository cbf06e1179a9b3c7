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
from etude.policies.event_loop import run_to_end
from etude.policies.load import PolicyLike, load_policy, policy_name

_CACHE_MB = 3072  # a 1.7B model's keys and values for one call's prompts and replies


class Answer(NamedTuple):
    text: str
    logprob: float | None = None
    """Of a local model's whole answer."""
    error: str | None = None


class Adviser:
    def __init__(self, policy: PolicyLike, settings: Mapping[str, Any]) -> None:
        self.name, self._given, self._settings = policy_name(policy), policy, settings

    @cached_property
    def _policy(self) -> Policy:
        return load_policy(self._given, **{"cache_mb": _CACHE_MB, **self._settings})

    def ask(
        self, chats: Sequence[list[Message]], grammar: str, temperature: float, max_tokens: int, seed: int
    ) -> list[Answer]:
        """Only a local model is held to the grammar. If no request gets an answer, that is an `EtudeError`."""
        policy = self._policy

        async def answer(number: int, turn: asyncio.Semaphore) -> Answer:
            chat = policy.chat(Opening(Env(), [], True, temperature, derive_seed(seed, number), grammar))
            try:
                async with turn:
                    reply = await chat.reply(chats[number], max_tokens)
            except EtudeError:
                raise
            except Exception as error:
                return Answer("", error=as_text(describe(error)))
            if reply.finish == "context_full":
                return Answer("", error="the prompt is longer than its context")
            logprobs = [value for trace in chat.traces for value in trace.logprobs if value is not None]
            whole = reply.text.rpartition("\n")[0] if reply.finish == "length" and "\n" in reply.text else reply.text
            return Answer(as_text(whole).rpartition("</think>")[2], sum(logprobs) if logprobs else None)

        async def answer_all() -> list[Answer]:
            turn = asyncio.Semaphore(policy.concurrency or len(chats))
            async with policy.playing(True):
                return await asyncio.gather(*(answer(number, turn) for number in range(len(chats))))

        answers = run_to_end(answer_all())
        if all(answer.error for answer in answers):
            raise EtudeError(f"{self.name} gave no answer: {answers[0].error}. Run the same command to go on.")
        return answers


def conversation(system: str, *turns: str) -> list[Message]:
    """The turns are the user's and the assistant's, by turns."""
    said = ({"role": ("user", "assistant")[number % 2], "content": turn} for number, turn in enumerate(turns))
    return [{"role": "system", "content": system}, *said]
