"""Reads one logged conversation, in OpenAI's chat format or tau-bench's, and makes an episode of it."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from etude.core.episode import STEPS, End, Episode, Message, Step, is_turn
from etude.core.policy import calls_of
from etude.core.tools import as_text
from etude.logs.examples import origins, questions
from etude.logs.messages import Unreadable, mapping, number, tidy_messages, tidy_tools
from etude.storage.readers.values import require_storable

LOGGED = "logged"
"""The component that holds a log's own reward."""

OPENS_ALIKE = "could belong to any of several chats that open alike. Log each chat under an `episode_id`"

_UNKNOWN: tuple[Any, ...] = (None, "", [], {})
_EPISODE_IDS = ("episode_id", "conversation_id", "session_id", "thread_id")
_SYSTEM_PROMPTS = ("system", "system_prompt")
_TRUTHS = {"true": True, "yes": True, "1": True, "1.0": True, "false": False, "no": False, "0": False, "0.0": False}


@dataclass
class Chat:
    """A conversation as far as one record shows it. Records that differ in `id`, `task_id` or `user` never merge."""

    messages: list[Message]
    tools: list[dict[str, Any]] = field(default_factory=list)
    id: str = ""
    task_id: str = ""
    task: dict[str, Any] = field(default_factory=dict)
    group: str = ""
    """The task's id, or one that stands for its prompt."""
    user: str = ""
    time: float = 0.0
    link: str = ""
    """Its trace's id, or else its completion's."""
    follows: str = ""
    """The `link` of the record that it goes on from, where the log names one."""
    resumed_at: list[int] = field(default_factory=list)
    """In a whole conversation, the places where the user speaks again. Another chat may have ended at any of them."""
    given: list[bool | None] = field(default_factory=list)
    """For each assistant message: True if it is context, False if the model wrote it, and None if that isn't known."""
    policy: str = ""
    reward: float | None = None
    success: bool | None = None
    logprobs: dict[str, float] = field(default_factory=dict)
    """By the number of an assistant message, its total."""
    spent: dict[str, float] = field(default_factory=dict)
    """`seconds`, `cost`, `prompt_tokens` and `completion_tokens`, where they are known."""
    aliases: list[str] = field(default_factory=list)
    """The ids of its traces and completions, by which feedback may name it."""
    faults: list[str] = field(default_factory=list)

    def absorb(self, earlier: "Chat", is_certain: bool) -> None:
        """Take over what a record that this one extends knew.

        Unless it `is_certain`, the record may be of another chat that opens alike. Its task, rating and ids stay out.
        """
        for name in ("tools", "policy", "task", "reward", "success"):
            known = getattr(earlier, name)
            if getattr(self, name) not in _UNKNOWN or known in _UNKNOWN:
                continue
            if is_certain or name in ("tools", "policy"):
                setattr(self, name, known)
            else:
                self.faults.append(f"an earlier record's {name} {OPENS_ALIKE}")
        if is_certain:
            self.aliases = earlier.aliases + self.aliases
        # The earlier record saw its messages arise. To a later request they are all mere history.
        self.given[: len(earlier.given)] = earlier.given
        self.logprobs = earlier.logprobs | self.logprobs
        for name, value in earlier.spent.items():
            self.spent[name] = self.spent.get(name, 0) + value


def truth(value: Any) -> bool | None:
    return _TRUTHS.get(str(value).strip().lower())


def read_chat(record: Mapping[str, Any], *, is_request: bool = False) -> Chat:
    """The fields may stand at the top, under `metadata`, or under `request` and `response`.

    A record `is_request` if it is known to show one call of the model, and not a whole conversation.
    """
    request, response = (mapping(record.get(name)) for name in ("request", "response"))
    request, response = (mapping(part.get("body", part)) for part in (request, response))
    layers = mapping(request.get("metadata")), mapping(record.get("metadata")), request, response, record
    fields = {name: value for layer in layers for name, value in layer.items() if value is not None and value != ""}
    logged = fields.get("messages", fields.get("traj"))
    if logged is None:
        raise Unreadable(f"it has no `messages`, `traj` or spans. Its fields are: {', '.join(record)[:100]}")
    if isinstance(logged, list) and (reply := _reply(record, response, fields)):
        logged = [*logged, {"role": "assistant", **reply, "given": False}]
        is_request = True
    faults: list[str] = []
    chat = Chat(tidy_messages(logged, faults), tidy_tools(fields.get("tools", fields.get("functions"))), faults=faults)
    system = next((part[name] for part in (record, request) for name in _SYSTEM_PROMPTS if part.get(name)), None)
    if system and (prompt := tidy_messages([{"role": "system", "content": system}], faults)) != chat.messages[:1]:
        chat.messages[:0] = prompt
    is_request = is_request or "log_format" in fields or bool(request)
    chat.given = origins(chat.messages, is_request)
    chat.resumed_at = [] if is_request else [question.start for question in questions(chat.messages)]
    if "traj" in fields:  # tau-bench shows its agent no examples
        chat.given = [bool(is_given) for is_given in chat.given]
    turns = [message for message in logged if str(message["role"]).strip().lower() in ("assistant", "ai", "model")]
    if not turns:
        raise Unreadable("the assistant has no turn in it")
    for place, turn in enumerate(turns):
        # Words beside a call are not trained, and their log-probs say nothing of the call's.
        if (total := _total(turn.get("logprobs"))) is not None and not (turn.get("content") and turn.get("tool_calls")):
            chat.logprobs[str(place)] = total
    chat.task_id, chat.policy = as_text(fields.get("task_id", "")), as_text(fields.get("model", ""))
    chat.id = next((as_text(fields[name]) for name in _EPISODE_IDS if name in fields), "")
    if not chat.id and "trial" in fields and chat.task_id:
        chat.id = f"{chat.task_id}-{as_text(fields['trial'])}"
    chat.task = json.loads(as_text(mapping(fields.get("task", mapping(fields.get("info")).get("task")))))
    require_storable(chat.task)
    chat.reward, chat.success = number(fields.get("reward")), truth(fields.get("success"))
    for name in ("reward", "success"):
        if name in fields and getattr(chat, name) is None:
            faults.append(f"its {name} {fields[name]!r:.40} cannot be read")
    if "traj" in fields and chat.reward is not None:  # tau-bench's own test of a pass
        chat.success = abs(chat.reward - 1) <= 1e-6
    usage = mapping(fields.get("usage"))
    spent = {
        name: number(fields.get(name, usage.get(name)))
        for name in ("seconds", "cost", "prompt_tokens", "completion_tokens")
    }
    chat.spent = {name: value for name, value in spent.items() if value is not None}
    chat.aliases = [as_text(fields[name]) for name in ("trace_id", "id") if name in fields]
    chat.link = next(iter(chat.aliases), "")
    chat.follows = as_text(fields.get("trace_id", fields.get("follows", "")))
    chat.user = as_text(fields.get("user_id", request.get("user") or ""))
    chat.time = number(fields.get("time", fields.get("created"))) or 0.0
    return chat


def _reply(record: Mapping[str, Any], response: Mapping[str, Any], fields: Mapping[str, Any]) -> dict[str, Any] | None:
    """The message that stands beside a request: OpenAI's first choice, Anthropic's response, or plain text."""
    if choices := fields.get("choices"):
        return {**choices[0]["message"], **{name: choices[0].get(name) for name in ("logprobs", "finish_reason")}}
    if response.get("role") == "assistant":
        return {**response, "finish_reason": "length" if response.get("stop_reason") == "max_tokens" else None}
    messages = fields.get("messages")
    awaits_reply = bool(messages) and mapping(fields["messages"][-1]).get("role") != "assistant"
    if awaits_reply and isinstance(record.get("response"), str) and record["response"]:
        return {"content": record["response"]}
    return None


def _total(logprobs: Any) -> float | None:
    """Of OpenAI's `logprobs` object, of a list of numbers, or of one number."""
    listed = mapping(logprobs).get("content", logprobs)
    values = [number(mapping(item).get("logprob", item)) for item in (listed if isinstance(listed, list) else [listed])]
    known = [value for value in values if value is not None]
    return math.fsum(known) if known and len(known) == len(values) else None


def as_episode(chat: Chat, id: str) -> Episode:
    steps: list[Step] = []
    by_id: dict[str, Step] = {}
    turns, paid = 0, False
    for message in chat.messages:
        if message["role"] == "assistant":
            by_id = {}
        if is_turn(message):
            for call in calls_of(message):
                steps.append(Step(turn=turns, tool=call.name, arguments=call.arguments, result=""))
                by_id[call.id or ""] = steps[-1]
            turns += 1
        elif message["role"] == "tool" and message["tool_call_id"] not in by_id:  # the result of a given call
            message.pop("reward", None)
        elif message["role"] == "tool":
            step, paid = by_id[message["tool_call_id"]], paid or "reward" in message
            step.result, step.reward = message["content"], message.pop("reward", 0.0)
            step.error = step.result.lstrip().lower().startswith("error")
    if not turns:
        raise Unreadable("the assistant has no turn in it but examples")
    said = [message for message in chat.messages if message["role"] == "assistant"]
    logprobs = [chat.logprobs.get(str(place)) for place, message in enumerate(said) if is_turn(message)]
    last = chat.messages[-1]
    end: End = "stopped" if not is_turn(last) else "final" if "tool_calls" in last else "reply"
    episode = Episode(
        id=id,
        task_id=chat.group,
        task=chat.task or ({"id": chat.task_id} if chat.task_id else {}),
        policy=chat.policy,
        tools=chat.tools,
        messages=chat.messages,
        steps=steps,
        turn_logprobs=logprobs if chat.logprobs else [],
        answer=last["content"] if end == "reply" else None,
        end=end,
        components={STEPS: sum(step.reward for step in steps)} if paid else {},
        seconds=chat.spent.get("seconds", 0.0),
        cost=chat.spent.get("cost"),
        prompt_tokens=int(chat.spent.get("prompt_tokens", 0)),
        completion_tokens=int(chat.spent.get("completion_tokens", 0)),
    )
    return rate(episode, chat.reward, chat.success)


def rate(episode: Episode, reward: float | None = None, success: bool | None = None) -> Episode:
    """Its reward becomes the log's own, or else its success, or else the sum of what its tools paid."""
    episode.success = episode.success if success is None else success
    given = {LOGGED: reward, "success": success}
    episode.components |= {name: float(value) for name, value in given.items() if value is not None}
    counted = next((name for name in (LOGGED, "success", STEPS) if name in episode.components), None)
    episode.weights = {name: float(name == counted) for name in episode.components}
    episode.reward, episode.verdict = episode.components[counted] if counted else None, None
    return episode
