"""Tells a model's own turns from few-shot examples and other context, and finds where a logged task's prompt ends.

A record of one request says what the model was sent. A whole conversation doesn't, so the rest of the log is the
evidence: examples are exchanges that several chats open with, word for word, before each asks its own question.
"""

import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from etude.core.episode import Message, is_turn

_MANY_QUESTIONS = 5
"""Once chats have parted, more is taken for examples only if this many questions follow. Real turns may agree too."""


class Question(NamedTuple):
    """The user messages `messages[start:end]`, which follow an assistant message.

    `history` is a digest of all before them, and `text` is a digest of what they say.
    """

    start: int
    end: int
    history: bytes
    text: bytes


def origins(messages: Sequence[Message], is_request: bool) -> list[bool | None]:
    """Whether each assistant message is given, as far as this record shows. Their `given` marks are taken off."""
    roles = [message["role"] for message in messages]
    last_question = _last_question(messages)
    said = [place for place, role in enumerate(roles) if role == "assistant"]
    found: list[bool | None] = []
    for place in said:
        message = messages[place]
        is_prefill = place == len(messages) - 2 and roles[-1] == "assistant"
        if "given" in message:
            found.append(message.pop("given"))
        elif place < last_question:
            opens_untrained = message.get("weight") == 0 and all(found)
            found.append(True if is_request or opens_untrained else None)
        elif is_request and is_prefill:
            found.append(True)
        else:
            found.append(False if place == said[-1] else None)
    return found


def questions(messages: Sequence[Message]) -> Iterator[Question]:
    """Each place where the user speaks again. A `history` has no system prompts, which often hold a date or a name."""
    history = hashlib.blake2b(digest_size=12)
    awaits_question = False
    for start, message in enumerate(messages[: _last_question(messages) + 1]):
        if message["role"] == "user" and awaits_question:
            end = _next_reply(messages, start)
            asked = [later["content"] for later in messages[start:end] if later["role"] == "user"]
            text = hashlib.blake2b(json.dumps(asked).encode(), digest_size=12)
            yield Question(start, end, history.digest(), text.digest())
        if message["role"] != "system":
            history.update(json.dumps(_without_ids(message)).encode())
            awaits_question = message["role"] != "user"


def mark_given(
    messages: Sequence[Message], known: Sequence[bool | None], count_questions: Callable[[bytes], int]
) -> list[dict[str, Any]]:
    """Mark the assistant messages that are context, and return the prompt that stands for the task.

    `count_questions` says how many different questions follow a history in the log. A shared greeting that the model
    did write stays its turn, but the task is still the question after it.
    """
    own: Question | None = None
    for question in questions(messages):
        if count_questions(question.history) >= (_MANY_QUESTIONS if own else 2):
            own = question
    said = [place for place, message in enumerate(messages) if message["role"] == "assistant"]
    for place, is_given in zip(said, known, strict=True):
        is_shared = own is not None and place < own.start
        if is_given or (is_given is None and is_shared):
            messages[place]["given"] = True
    first_turn = next((place for place, message in enumerate(messages) if is_turn(message)), len(messages))
    first_question = next((place for place, message in enumerate(messages) if message["role"] == "user"), -1)
    prompt_end = max(first_turn, first_question + 1, own.end if own else 0)
    return [_without_ids(message) for message in messages[:prompt_end]]


def _last_question(messages: Sequence[Message]) -> int:
    return max((place for place, message in enumerate(messages) if message["role"] == "user"), default=-1)


def _next_reply(messages: Sequence[Message], start: int) -> int:
    later = range(start, len(messages))
    return next((place for place in later if messages[place]["role"] == "assistant"), len(messages))


def _without_ids(message: Message) -> dict[str, Any]:
    """The message without the ids of its calls, since a program may give its examples new ids each time."""
    plain = {"role": message["role"], "content": message["content"]}
    calls = [call["function"] for call in message.get("tool_calls", ())]
    return plain | {"calls": calls} if calls else plain
