"""Makes one episode of all the calls that a user's own agent sends.

A call whose history continues an earlier call's goes on in that conversation, with the ids that were sampled. Any
other starts a new one, in which earlier turns are only context. So each turn is trained once, on what the model saw.
"""

import json
from dataclasses import dataclass, replace

from etude.core.episode import End, Episode, Message, Step
from etude.core.policy import Chat, Opening, Policy, Reply, call_message, calls_of
from etude.core.redaction import scrub_content
from etude.core.seeds import derive_seed
from etude.core.settings import Settings


class Limit(Exception):
    """The episode has reached one, and the call gets no reply."""

    def __init__(self, end: End) -> None:
        super().__init__(f"the episode ended as {end}")
        self.end = end


@dataclass
class _Conversation:
    name: str
    opening: Opening
    chat: Chat
    said: list[str]
    busy: bool = False


class Conversations:
    def __init__(self, policy: Policy, opening: Opening, settings: Settings, episode: Episode) -> None:
        self.opening, self._policy, self._settings, self._episode = opening, policy, settings, episode
        self._all: list[_Conversation] = []
        self._unanswered: dict[str, Step] = {}
        self._asked = 0
        self.limit: End | None = None
        """The last that a call ran into."""
        self.last = Reply()

    async def reply(self, opening: Opening, history: list[Message], max_tokens: int | None) -> tuple[Reply, Message]:
        """The reply, and its message. Temperature and limits are the run's, since the learner must know them."""
        episode, settings = self._episode, self._settings
        history = [message | {"content": scrub_content(message["content"])} for message in history]
        for message in history:
            if step := self._unanswered.pop(message.get("tool_call_id", ""), None):
                step.result = message["content"]
        left = (settings.max_episode_tokens or 2**62) - episode.completion_tokens
        if self._asked >= settings.max_turns or left <= 0:
            raise self._reached("max_turns" if left > 0 else "max_tokens")
        said = list(map(_essence, history))
        own = next((each for each in self._all if _continues(each, opening, history, said)), None) or self._open(
            opening
        )
        self._asked, own.busy = self._asked + 1, True
        reply = await own.chat.reply(history, min(settings.max_tokens, max_tokens or left, left))
        repeated = max(_shared(each.said, said) for each in self._all)
        for number, message in list(enumerate(history))[len(own.said) :]:
            marks = {"given": message["role"] == "assistant", "repeated": number < repeated}
            episode.messages.append(message | {"agent": own.name} | {mark: True for mark in marks if marks[mark]})
        if reply.finish == "context_full" or reply.finish == "stopped":
            raise self._reached(reply.finish)
        message = self._record(reply)
        episode.messages.append(message | {"agent": own.name})
        own.said, own.busy, self.last = [*said, _essence(message)], False, reply
        return reply, message

    def close(self) -> dict[str | None, Chat]:
        """Each chat by its name in the episode. A single conversation needs none."""
        episode = self._episode
        tools = {tool["function"]["name"]: tool for each in self._all for tool in each.opening.tools}
        episode.tools = list(tools.values())
        if len(self._all) > 1:
            episode.agents = {
                each.name: [tool["function"]["name"] for tool in each.opening.tools] for each in self._all
            }
            return {each.name: each.chat for each in self._all}
        for message in episode.messages:
            del message["agent"]
        return {None: self._all[0].chat} if self._all else {}

    def _open(self, opening: Opening) -> _Conversation:
        chat = self._policy.chat(replace(opening, seed=derive_seed(opening.seed, len(self._all))))
        self._all.append(_Conversation(f"chat{len(self._all) + 1}", opening, chat, []))
        return self._all[-1]

    def _record(self, reply: Reply) -> Message:
        episode, turn = self._episode, self._episode.turns
        episode.prompt_tokens += reply.prompt_tokens
        episode.completion_tokens += reply.completion_tokens
        calls = {call.id or f"call{turn:03d}{number:02d}": call for number, call in enumerate(reply.calls)}
        for id, call in calls.items():
            self._unanswered[id] = Step(turn=turn, tool=call.name, arguments=call.arguments, result="")
            episode.steps.append(self._unanswered[id])
        message: Message = {"role": "assistant", "content": reply.text}
        return message | ({"tool_calls": [call_message(*pair) for pair in calls.items()]} if calls else {})

    def _reached(self, end: End) -> Limit:
        self.limit = end
        return Limit(end)


def _continues(earlier: _Conversation, opening: Opening, history: list[Message], said: list[str]) -> bool:
    """A trace has one grammar. After a `stop`, it holds text that the agent never saw."""
    seen = len(earlier.said)
    same = not (earlier.busy or opening.form.stop) and earlier.opening == opening and said[:seen] == earlier.said
    return same and all(message["role"] != "assistant" for message in history[seen:])


def _shared(one: list[str], other: list[str]) -> int:
    return next((n for n, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), min(len(one), len(other)))


def _essence(message: Message) -> str:
    """Frameworks send a turn back with other ids, and with its arguments spaced or ordered otherwise."""
    calls = [(call.name, call.arguments) for call in calls_of(message)]
    return json.dumps([message["role"], message["content"], calls], sort_keys=True)
