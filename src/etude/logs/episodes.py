"""Makes an episode of a logged conversation. Given messages, such as few-shot examples, are no turns of it."""

from collections.abc import Sequence

from etude.core.episode import STEPS, SUCCESS, End, Episode, Message, ToolCall, is_turn
from etude.core.policy import calls_of
from etude.logs.chat import LoggedChat
from etude.logs.gaps import MISSING
from etude.logs.values import UnreadableRecord

LOGGED = "logged"
"""The component that holds a log's own reward."""


def as_episode(chat: LoggedChat, id: str) -> Episode:
    """The episode of a chat whose given messages have been marked."""
    if not any(map(is_turn, chat.messages)):
        raise UnreadableRecord("the assistant has no turn in it but examples")
    steps, has_step_rewards = _take_steps(chat.messages)
    said = [message for message in chat.messages if message["role"] == "assistant"]
    logprobs = [chat.logprobs.get(str(place)) for place, message in enumerate(said) if is_turn(message)]
    last = chat.messages[-1]
    end = _end(last)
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
        components={STEPS: sum(step.reward for step in steps)} if has_step_rewards else {},
        seconds=chat.spent.get("seconds", 0.0),
        cost=chat.spent.get("cost"),
        prompt_tokens=int(chat.spent.get("prompt_tokens", 0)),
        completion_tokens=int(chat.spent.get("completion_tokens", 0)),
    )
    if chat.gaps:
        setattr(episode, MISSING, chat.gaps)
    return rate(episode, chat.reward, chat.success)


def _take_steps(messages: Sequence[Message]) -> tuple[list[ToolCall], bool]:
    """The policy's calls with their results, and whether any has a reward. Such marks are taken off the messages."""
    steps: list[ToolCall] = []
    by_id: dict[str, ToolCall] = {}
    turn = 0
    has_rewards = False
    for message in messages:
        if message["role"] == "assistant":
            by_id = {}
        if is_turn(message):
            for call in calls_of(message):
                steps.append(ToolCall(turn=turn, tool=call.name, arguments=call.arguments, result=""))
                by_id[call.id or ""] = steps[-1]
            turn += 1
        elif message["role"] == "tool":
            reward = message.pop("reward", None)
            is_error = message.pop("is_error", False)
            step = by_id.get(message["tool_call_id"])
            if step is None:  # the result of a given call
                continue
            step.result = message["content"]
            step.error = is_error or step.result.lstrip().lower().startswith("error")
            if reward is not None:
                step.reward = reward
                has_rewards = True
    return steps, has_rewards


def _end(last: Message) -> End:
    if not is_turn(last):
        return "stopped"
    return "final" if "tool_calls" in last else "reply"


def rate(episode: Episode, reward: float | None = None, success: bool | None = None) -> Episode:
    """Score the episode in place. Its reward is the log's own, or else its success, or else what its tools paid."""
    if reward is not None:
        episode.components[LOGGED] = float(reward)
    if success is not None:
        episode.success = success
        episode.components[SUCCESS] = 1.0 if success else 0.0
    counted = next((name for name in (LOGGED, SUCCESS, STEPS) if name in episode.components), None)
    episode.weights = {name: 1.0 if name == counted else 0.0 for name in episode.components}
    episode.reward = episode.components[counted] if counted else None
    episode.verdict = None
    return episode
