"""Reads one logged conversation, in OpenAI's chat format or tau-bench's, and makes an episode of it."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from etude.core.episode import End, Episode, Message, Step
from etude.core.policy import calls_of
from etude.core.setup import STEPS
from etude.core.task import fingerprint
from etude.core.tools import as_text
from etude.logs.messages import Unreadable, mapping, number, tidy_messages, tidy_tools

LOGGED = "logged"
"""The component that holds a log's own reward."""

_EPISODE_IDS = ("episode_id", "conversation_id", "session_id", "thread_id", "trace_id")
_TRUTHS = {"true": True, "yes": True, "1": True, "1.0": True, "false": False, "no": False, "0": False, "0.0": False}


@dataclass
class Chat:
    """A conversation as far as one record shows it. Records with different `id`s or `task_id`s are never merged."""

    messages: list[Message]
    tools: list[dict[str, Any]] = field(default_factory=list)
    id: str = ""
    task_id: str = ""
    task: dict[str, Any] = field(default_factory=dict)
    policy: str = ""
    reward: float | None = None
    success: bool | None = None
    logprobs: dict[str, float] = field(default_factory=dict)
    """By the number of a turn, its total."""
    spent: dict[str, float] = field(default_factory=dict)
    """`seconds`, `cost`, `prompt_tokens` and `completion_tokens`, where they are known."""
    aliases: list[str] = field(default_factory=list)
    """The ids of its completions, by which feedback may name it."""
    faults: list[str] = field(default_factory=list)

    def absorb(self, earlier: "Chat") -> None:
        """Take over what a record that this one extends knew."""
        for name in ("tools", "task", "policy", "reward", "success"):
            if getattr(self, name) in (None, "", [], {}):
                setattr(self, name, getattr(earlier, name))
        self.logprobs, self.aliases = earlier.logprobs | self.logprobs, earlier.aliases + self.aliases
        for name, value in earlier.spent.items():
            self.spent[name] = self.spent.get(name, 0) + value

    @property
    def group(self) -> str:
        """Without a task id, episodes are of one task if all before their first turn is the same."""
        first = next(n for n, message in enumerate(self.messages) if message["role"] == "assistant")
        asked = next((n for n, message in enumerate(self.messages) if message["role"] == "user"), 0)
        return self.task_id or fingerprint([self.task, self.messages[: max(first, asked + 1)]])


def truth(value: Any) -> bool | None:
    return _TRUTHS.get(str(value).strip().lower())


def read_chat(record: Mapping[str, Any]) -> Chat:
    """The fields may stand at the top, under `metadata`, or under `request` and `response`."""
    request, response = (mapping(record.get(name)) for name in ("request", "response"))
    request, response = (mapping(part.get("body", part)) for part in (request, response))
    fields = {**mapping(request.get("metadata")), **mapping(record.get("metadata")), **request, **response, **record}
    fields = {name: value for name, value in fields.items() if value is not None and value != ""}
    logged = fields.get("messages", fields.get("traj"))
    if logged is None:
        raise Unreadable(f"it has no `messages`, `traj` or spans. Its fields are: {', '.join(record)[:100]}")
    if isinstance(logged, list) and (choices := fields.get("choices")):
        logged = [*logged, {"role": "assistant", **choices[0]["message"], "logprobs": choices[0].get("logprobs")}]
    faults: list[str] = []
    chat = Chat(tidy_messages(logged, faults), tidy_tools(fields.get("tools", fields.get("functions"))), faults=faults)
    turns = [message for message in logged if str(message["role"]).lower() in ("assistant", "ai", "model")]
    if not turns:
        raise Unreadable("the assistant has no turn in it")
    chat.logprobs = {
        str(n): total for n, turn in enumerate(turns) if (total := _total(turn.get("logprobs"))) is not None
    }
    chat.task_id, chat.policy = as_text(fields.get("task_id", "")), as_text(fields.get("model", ""))
    chat.id = next((as_text(fields[name]) for name in _EPISODE_IDS if name in fields), "")
    if not chat.id and "trial" in fields and chat.task_id:
        chat.id = f"{chat.task_id}-{as_text(fields['trial'])}"
    chat.task = json.loads(as_text(mapping(fields.get("task", mapping(fields.get("info")).get("task")))))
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
    chat.aliases = [as_text(fields["id"])] if "id" in fields else []
    return chat


def _total(logprobs: Any) -> float | None:
    """Of OpenAI's `logprobs` object, of a list of numbers, or of one number."""
    listed = mapping(logprobs).get("content", logprobs)
    values = [number(mapping(item).get("logprob", item)) for item in (listed if isinstance(listed, list) else [listed])]
    known = [value for value in values if value is not None]
    return math.fsum(known) if known and len(known) == len(values) else None


def as_episode(chat: Chat, id: str) -> Episode:
    """Its reward is the log's own, or else its success, or else the sum of what its tools paid."""
    steps: list[Step] = []
    by_id: dict[str, Step] = {}
    turns, paid = 0, False
    for message in chat.messages:
        if message["role"] == "assistant":
            for call in calls_of(message):
                steps.append(Step(turn=turns, tool=call.name, arguments=call.arguments, result=""))
                by_id[call.id or ""] = steps[-1]
            turns += 1
        elif message["role"] == "tool":
            step, paid = by_id[message["tool_call_id"]], paid or "reward" in message
            step.result, step.reward = message["content"], message.pop("reward", 0.0)
            step.error = step.result.lstrip().lower().startswith("error")
    scores = {LOGGED: chat.reward, "success": chat.success, STEPS: sum(s.reward for s in steps) if paid else None}
    components = {name: float(value) for name, value in scores.items() if value is not None}
    last = chat.messages[-1]
    end: End = "stopped" if last["role"] != "assistant" else "final" if "tool_calls" in last else "reply"
    return Episode(
        id=id,
        task_id=chat.group,
        task=chat.task or ({"id": chat.task_id} if chat.task_id else {}),
        policy=chat.policy,
        tools=chat.tools,
        messages=chat.messages,
        steps=steps,
        turn_logprobs=[chat.logprobs.get(str(turn)) for turn in range(turns)] if chat.logprobs else [],
        answer=last["content"] if end == "reply" else None,
        end=end,
        success=chat.success,
        reward=next(iter(components.values()), None),
        components=components,
        weights={name: float(place == 0) for place, name in enumerate(components)},
        seconds=chat.spent.get("seconds", 0.0),
        cost=chat.spent.get("cost"),
        prompt_tokens=int(chat.spent.get("prompt_tokens", 0)),
        completion_tokens=int(chat.spent.get("completion_tokens", 0)),
    )
