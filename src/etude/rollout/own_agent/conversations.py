"""Makes one episode of all the calls that a user's own agent sends.

A call whose history continues an earlier call's goes on in that conversation, with the ids that were sampled. Any
other starts a new one, in which earlier turns are only context. So each turn is trained once, on what the model saw.
"""

from dataclasses import dataclass, replace

from etude.core.episode import End, Episode, Message, ToolCall
from etude.core.policy import Chat, Opening, Policy, Reply, call_ids, call_message, meaning_of
from etude.core.redaction import scrub_content
from etude.core.seeds import derive_seed
from etude.core.settings import Settings
from etude.rollout.turns import Chats


class Limit(Exception):
    """The episode has reached a limit, and the call gets no reply."""

    def __init__(self, end: End) -> None:
        super().__init__(f"the episode ended as {end}")
        self.end = end


@dataclass
class _Conversation:
    name: str
    opening: Opening
    chat: Chat
    said: list[str]
    """The `meaning_of` each message so far."""
    busy: bool = False


class Conversations:
    """The conversations of one episode. Each call of the agent's is recorded in `episode`."""

    def __init__(self, policy: Policy, opening: Opening, settings: Settings, episode: Episode) -> None:
        self.opening = opening
        self._policy = policy
        self._settings = settings
        self._episode = episode
        self._all: list[_Conversation] = []
        self._unanswered: dict[str, ToolCall] = {}
        self._asked = 0
        self._reasoning_tokens = 0
        self.limit: End | None = None
        """The last limit that a call ran into."""
        self.last = Reply()

    async def reply(self, opening: Opening, history: list[Message], max_tokens: int | None) -> tuple[Reply, Message]:
        """The reply, and its message. Temperature and limits are the run's, since the learner must know them."""
        history = [message | {"content": scrub_content(message["content"])} for message in history]
        for message in history:
            if step := self._unanswered.pop(message.get("tool_call_id", ""), None):
                step.result = message["content"]
        allowed = self._tokens_allowed(max_tokens)
        said = list(map(meaning_of, history))
        conversation = self._continued_by(opening, history, said) or self._open(opening)
        self._asked += 1
        conversation.busy = True
        reply = await conversation.chat.reply(history, allowed)
        self._record_history(conversation, history, said)
        if reply.finish != "stop" and reply.finish != "length":
            raise self._reached(reply.finish)
        message = self._record_reply(reply)
        self._episode.messages.append(message | {"agent": conversation.name})
        conversation.said = [*said, meaning_of(message)]
        conversation.busy = False
        self.last = reply
        return reply, message

    def withhold(self, message: Message, cause: str) -> None:
        """Record that the agent did not get the calls of this reply, and why."""
        for call in message["tool_calls"]:
            if step := self._unanswered.pop(call["id"], None):
                step.result = cause
                step.error = True

    def close(self) -> Chats:
        """Finish the episode's record, and return each chat by its name there. A single conversation needs no name."""
        episode = self._episode
        tools = {tool["function"]["name"]: tool for each in self._all for tool in each.opening.tools}
        episode.tools = list(tools.values())
        if len(self._all) > 1:
            for each in self._all:
                episode.agents[each.name] = [tool["function"]["name"] for tool in each.opening.tools]
            return {each.name: each.chat for each in self._all}
        for message in episode.messages:
            del message["agent"]
        return {None: self._all[0].chat} if self._all else {}

    def _tokens_allowed(self, requested: int | None) -> int:
        """The most tokens that the next reply may have. Raises `Limit` if there may be no more replies."""
        settings = self._settings
        allowed = min(settings.max_tokens, requested or settings.max_tokens)
        if settings.max_episode_tokens:
            left = settings.max_episode_tokens - self._episode.completion_tokens + self._reasoning_tokens
            if left <= 0:
                raise self._reached("max_tokens")
            allowed = min(allowed, left)
        if self._asked >= settings.max_turns:
            raise self._reached("max_turns")
        return allowed

    def _continued_by(self, opening: Opening, history: list[Message], said: list[str]) -> _Conversation | None:
        if opening.form.stop:  # after a stop text, a trace holds tokens that the agent never saw
            return None
        for earlier in self._all:
            seen = len(earlier.said)
            # The opening decides the tools in the prompt and the grammar, and a chat has only one.
            is_extended = not earlier.busy and earlier.opening == opening and said[:seen] == earlier.said
            if is_extended and all(message["role"] != "assistant" for message in history[seen:]):
                return earlier
        return None

    def _open(self, opening: Opening) -> _Conversation:
        chat = self._policy.chat(replace(opening, seed=derive_seed(opening.seed, len(self._all))))
        self._all.append(_Conversation(f"chat{len(self._all) + 1}", opening, chat, []))
        return self._all[-1]

    def _record_history(self, conversation: _Conversation, history: list[Message], said: list[str]) -> None:
        """Record the messages that are new to the conversation. Those that another one holds are `repeated`."""
        repeated = max(_common_length(each.said, said) for each in self._all)
        for number in range(len(conversation.said), len(history)):
            message = history[number] | {"agent": conversation.name}
            if message["role"] == "assistant":
                message["given"] = True
            if number < repeated:
                message["repeated"] = True
            self._episode.messages.append(message)

    def _record_reply(self, reply: Reply) -> Message:
        episode = self._episode
        turn = episode.turns
        episode.prompt_tokens += reply.prompt_tokens
        episode.completion_tokens += reply.completion_tokens
        self._reasoning_tokens += reply.reasoning_tokens
        message: Message = {"role": "assistant", "content": reply.text, **reply.reasoning_field()}
        calls = dict(zip(call_ids(reply.calls, turn), reply.calls, strict=True))
        for id, call in calls.items():
            step = ToolCall(turn=turn, tool=call.name, arguments=call.arguments, result="")
            self._unanswered[id] = step
            episode.steps.append(step)
            message.setdefault("tool_calls", []).append(call_message(id, call))
        return message

    def _reached(self, end: End) -> Limit:
        self.limit = end
        return Limit(end)


def _common_length(one: list[str], other: list[str]) -> int:
    for length, (first, second) in enumerate(zip(one, other, strict=False)):
        if first != second:
            return length
    return min(len(one), len(other))
