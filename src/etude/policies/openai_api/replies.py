"""Replies in OpenAI's shapes. A plain reply is the sum of the pieces that a stream would send, so the two agree."""

import json
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any

from etude.core.episode import REASONING, Message
from etude.policies.openai_api.bodies import Refusal
from etude.policies.openai_api.requests import ChatRequest, Request, TextRequest

Json = dict[str, Any]


@dataclass(frozen=True)
class Token:
    """A written token. Its `utf8` bytes may be only a part of a character."""

    utf8: bytes
    logprob: float
    alternatives: Sequence["Token"] = ()

    @property
    def text(self) -> str:
        """Its bytes as text."""
        return self.utf8.decode(errors="replace")

    def entry(self) -> Json:
        """Its entry among a chat reply's log-probs."""
        return {"token": self.text, "logprob": self.logprob, "bytes": list(self.utf8)}

    def entry_with_alternatives(self) -> Json:
        """Its entry, with those of the likeliest tokens in its place."""
        return self.entry() | {"top_logprobs": [other.entry() for other in self.alternatives]}


@dataclass
class Piece:
    """The next part of the choice `index`. Its last has the `finish`, the calls and the counts."""

    index: int
    text: str = ""
    tokens: list[Token] = field(default_factory=list)
    calls: Sequence[Message] = ()
    finish: str | None = None
    prompt_tokens: int = 0
    completion_tokens: int = 0
    extra: Json = field(default_factory=dict)
    """Fields of the choice beyond OpenAI's."""
    reasoning: str = ""
    reasoning_tokens: int = 0

    def reasoning_field(self) -> Json:
        """Its reasoning, under the name that DeepSeek's API and llama.cpp give it."""
        return {REASONING: self.reasoning} if self.reasoning else {}


class Answer(ABC):
    """Gathers the pieces of one request's choices, and gives them as a stream's events or as a whole reply."""

    is_streamed: bool

    @abstractmethod
    def add(self, piece: Piece) -> None:
        """Append a piece to its choice."""

    @abstractmethod
    def whole(self) -> Json:
        """The reply that all pieces make together."""

    @abstractmethod
    def events(self) -> list[str]:
        """The server-sent events that have not been taken yet."""

    @abstractmethod
    def ending(self, refusal: Refusal | None) -> list[str]:
        """The last events of a stream, which tell of the `refusal` if one broke it off."""

    def worded(self, refusal: Refusal) -> Refusal:
        """The refusal in the words of this API."""
        return refusal


class CompletionAnswer(Answer):
    """The answer of Chat Completions, or of Completions."""

    def __init__(self, request: Request, model: str) -> None:
        self.is_streamed = request.stream
        self._request = request
        self._is_chat = isinstance(request, ChatRequest)
        self._choices: dict[int, Piece] = {}
        prefix = "chatcmpl" if self._is_chat else "cmpl"
        self._head = {"id": f"{prefix}-{uuid.uuid4().hex}", "created": int(time.time()), "model": model}
        self._unsent = self._openings()

    def add(self, piece: Piece) -> None:
        before = self._choices.get(piece.index, Piece(piece.index))
        if self.is_streamed:
            self._unsent.append(self._chunk(piece, before))
        self._choices[piece.index] = replace(
            piece,
            text=before.text + piece.text,
            tokens=before.tokens + piece.tokens,
            reasoning=before.reasoning + piece.reasoning,
        )

    def whole(self) -> Json:
        choices = []
        for _, choice in sorted(self._choices.items()):
            message: Json = {"role": "assistant", "content": choice.text} | choice.reasoning_field()
            if choice.calls:
                message |= {"content": choice.text or None, "tool_calls": choice.calls}
            choices.append(self._choice(choice, {"message": message}, 0))
        return self._envelope(choices, "") | {"usage": self._usage()}

    def events(self) -> list[str]:
        chunks = self._unsent
        self._unsent = []
        return [f"data: {json.dumps(chunk)}\n\n" for chunk in chunks]

    def ending(self, refusal: Refusal | None) -> list[str]:
        if refusal:
            self._unsent.append(refusal.body)
        elif self._request.stream_options.include_usage:
            self._unsent.append(self._envelope([], ".chunk") | {"usage": self._usage()})
        return [*self.events(), "data: [DONE]\n\n"]

    def _openings(self) -> list[Json]:
        """A chat's stream starts with an empty chunk for each choice, in order. The official client relies on that."""
        if not self._is_chat:
            return []
        start = {"delta": {"role": "assistant", "content": ""}, "logprobs": None, "finish_reason": None}
        return [self._envelope([{"index": n} | start], ".chunk") for n in range(self._request.n)]

    def _chunk(self, piece: Piece, before: Piece) -> Json:
        delta: Json = {"content": piece.text} if piece.text or not piece.calls else {}
        delta |= piece.reasoning_field()
        if piece.calls:
            delta["tool_calls"] = [{"index": n} | call for n, call in enumerate(piece.calls)]
        offset = sum(len(token.text) for token in before.tokens) if not self._is_chat else 0
        return self._envelope([self._choice(piece, {"delta": delta}, offset)], ".chunk")

    def _envelope(self, choices: list[Json], suffix: str) -> Json:
        kind = f"chat.completion{suffix}" if self._is_chat else "text_completion"
        return self._head | {"object": kind, "choices": choices}

    def _choice(self, piece: Piece, chat: Json, offset: int) -> Json:
        said = chat if self._is_chat else {"text": piece.text}
        ending = {"logprobs": self._logprobs(piece, offset), "finish_reason": piece.finish}
        return {"index": piece.index, **said, **ending, **piece.extra}

    def _logprobs(self, piece: Piece, offset: int) -> Json | None:
        request = self._request
        tokens = piece.tokens
        if isinstance(request, ChatRequest) and request.logprobs:
            return {"content": [token.entry_with_alternatives() for token in tokens]}
        if isinstance(request, TextRequest) and request.logprobs is not None:
            offsets = list(accumulate((len(token.text) for token in tokens), initial=offset))
            return {
                "tokens": [token.text for token in tokens],
                "token_logprobs": [token.logprob for token in tokens],
                "top_logprobs": [{a.text: a.logprob for a in (*token.alternatives, token)} for token in tokens],
                "text_offset": offsets[:-1],
            }
        return None

    def _usage(self) -> Json:
        """A prompt counts once, however many choices it has."""
        prompt = sum(choice.prompt_tokens for index, choice in self._choices.items() if index % self._request.n == 0)
        completion = sum(choice.completion_tokens for choice in self._choices.values())
        return {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion}


def finish_reason(cut: bool, calls: Sequence[object]) -> str:
    """Why a choice ended, in OpenAI's words. A call that the limit cut short is not reported as made."""
    if cut:
        return "length"
    return "tool_calls" if calls else "stop"
