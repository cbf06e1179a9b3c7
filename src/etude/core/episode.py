"""What happened in one attempt at one task. Training, evaluation and storage all use this one format."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from etude.core.constraint import Constraint

Message = dict[str, Any]
"""One chat message, in the OpenAI format."""

End = Literal["final", "reply", "max_turns", "max_tokens", "context_full", "refused", "filtered", "stopped", "error"]

Fault = Literal["error", "timeout", "empty"]

EPISODE_FORMAT = 1

REASONING = "reasoning_content"
"""The field of an assistant's message that holds its reasoning, which is no part of its `content`."""

# The names of the reward components that Etude itself fills in.
SUCCESS = "success"
JUDGE = "judge"
SKIPPED = "skipped: "
"""How an episode's `error` starts if its task turned out to be one that cannot be scored."""
STEPS = "steps"
"""The component that sums the rewards which tools give their own turns."""
PROGRAM = "program."
"""Starts the name of each component of the setting `program`."""


def is_turn(message: Message) -> bool:
    """Whether the policy wrote it. An assistant message is `given` where an agent put it into a history itself."""
    return message["role"] == "assistant" and not message.get("given")


class ToolCall(BaseModel):
    """One tool call and what came back. `result` is the text that the model saw.

    A `violation` is a call that the environment holds unsafe. A `fault` was injected, and the tool never ran.
    """

    turn: int
    tool: str
    arguments: Any
    result: str
    error: bool = False
    violation: bool = False
    fault: Fault | None = None
    reward: float = 0.0
    seconds: float = 0.0


class Span(BaseModel):
    """The assistant's part of one turn: `tokens[start:stop]` of a trace."""

    turn: int
    start: int
    stop: int
    rules: list[int] = []
    """Where `Env.allowed` limited the turn: its own grammar, as positions in the trace's `rules`."""


class Trace(BaseModel):
    """The exact ids that a local model saw and wrote. It only ever grows at its end.

    `logprobs` has an entry per token: a number where the token was sampled, and None where it was given or forced.
    Each number is under `temperature` and the mask of its turn's grammar, which `grammar_of` gives.
    """

    tokens: list[int] = []
    logprobs: list[float | None] = []
    spans: list[Span] = []
    temperature: float = 1.0
    grammar: str | None = None
    """The grammar of each turn that has none of its own."""
    rules: list[str] = []
    """The rules of the turns' own grammars. A rule that several turns share is here once."""

    @property
    def sampled(self) -> list[int]:
        """The positions of the tokens that the model chose itself."""
        return [position for position, logprob in enumerate(self.logprobs) if logprob is not None]

    @property
    def written(self) -> list[int]:
        """The positions of all the tokens of its turns, also those that the grammar forced."""
        return [position for span in self.spans for position in range(span.start, span.stop)]

    def turn_of_tokens(self, positions: Iterable[int]) -> dict[int, int]:
        """For each of `positions` that lies in a turn, the number of that turn."""
        turns = {position: span.turn for span in self.spans for position in range(span.start, span.stop)}
        return {position: turns[position] for position in positions if position in turns}

    def grammar_of(self, span: Span) -> str | None:
        """The grammar under which one of its turns was sampled."""
        return "\n".join(self.rules[number] for number in span.rules) if span.rules else self.grammar

    def add_context(self, tokens: list[int]) -> None:
        self.tokens += tokens
        self.logprobs += [None] * len(tokens)

    def add_turn(self, tokens: list[int], logprobs: list[float | None], grammar: str | None = None) -> None:
        start = len(self.tokens)
        span = Span(turn=len(self.spans), start=start, stop=start + len(tokens))
        if grammar and grammar != self.grammar:
            for rule in re.split(r"\n(?! )", grammar):  # an indented line continues a rule
                if rule not in self.rules:
                    self.rules.append(rule)
                span.rules.append(self.rules.index(rule))
        self.spans.append(span)
        self.tokens += tokens
        self.logprobs += logprobs


class Verdict(BaseModel):
    """A judge's score, from 0 to 1. It compares only with those of the same `group`, which were judged together."""

    judge: str
    group: str
    score: float
    reason: str = ""


class Ballot(BaseModel):
    """What one episode of a vote came to."""

    outcome: int | None
    """Its outcome's key: the place of the vote's first episode with an equal outcome. None if it has no outcome."""
    temperature: float
    logprob: float | None = None
    """For a local model: the total log-prob of its `sampled_tokens`, at its `temperature`, or at 1 if that is 0."""
    sampled_tokens: int = 0
    success: bool | None = None
    """Scored after its outcome was read. An episode that broke is a failure."""
    answer: str | None = None
    """Cut at 300 characters, as each of its `calls` is."""
    calls: list[str] = []
    violations: int = 0
    end: End
    error: str | None = None


class Vote(BaseModel):
    """The vote that an episode won. The episode's time, tokens and cost are those of the whole vote."""

    ballots: list[Ballot] = Field(min_length=1)
    """One for each episode. The first is the greedy one."""
    winner: int = Field(ge=0)
    """The winner's place among them. If no episode has an outcome, it is the first."""
    greedy: "Episode"
    """The first episode with its own figures, and without its `tools` and `traces`."""
    min_agreement: float | None = None
    """The threshold that the answer is held to. None for a task that the threshold was set on."""

    @property
    def agreeing(self) -> int:
        """How many episodes have the commonest outcome."""
        counts = Counter(ballot.outcome for ballot in self.ballots if ballot.outcome is not None)
        return max(counts.values(), default=0)

    @property
    def agreement(self) -> float:
        """Their share of all the episodes, those without an outcome included."""
        return self.agreeing / len(self.ballots)


class Episode(BaseModel):
    """One attempt at one task.

    `success` is the ground truth, and None where the environment has none. `reward` is the weighted sum of
    `components`. It is None when the episode could not be scored, and `error` then says why. `metrics` are
    figures that are logged and earn nothing.
    """

    model_config = ConfigDict(extra="allow")

    format: int = EPISODE_FORMAT
    """The version of the stored format."""
    id: str = ""
    task_id: str
    task: dict[str, Any] = {}
    """The fields of the task."""
    policy: str = ""
    """The name of the policy that played."""
    adapter_sha256: str | None = None
    """In an evaluation of a local model: the digest of the adapter that played."""
    tools: list[dict[str, Any]] = []
    """The tools' schemas, in the OpenAI format."""
    agents: dict[str, list[str]] = {}
    """For a team: by agent, the names of its tools. Each message then has the `agent` whose chat it is in."""
    messages: list[Message] = []
    """The whole conversation, in the OpenAI format."""
    steps: list[ToolCall] = []
    """Each tool call with its result, in order."""
    traces: list[Trace] = []
    """For a local model: the exact tokens of each conversation. RL trains on these."""
    turn_logprobs: list[float | None] = []
    """From a log: each turn's total log-probability under the model that wrote it, where that is known."""
    answer: str | None = None
    """What the final tool gave, or the plain reply that ended the episode."""
    returned_answer: str | None = None
    """For a user's own agent: the answer that its function returned, unless its messages end in that text."""
    end: End = "stopped"
    """`final`, `reply`, `max_turns`, `max_tokens`, `context_full`, `refused`, `filtered`, `stopped` or `error`."""
    success: bool | None = None
    reward: float | None = None
    components: dict[str, float] = {}
    """The value of each part of the reward, before its weight."""
    weights: dict[str, float] = {}
    """The weight of each component."""
    credit: dict[str, float] = {}
    """For a team: by agent, what its own turns earn beside the `reward`."""
    advantages: list[float] | None = None
    """In RL: the advantage with which each turn was trained."""
    forked_at: int | None = None
    """For a fork of another episode: its first own turn. Those before it are that episode's, and are not trained."""
    constraints: list[Constraint] = []
    """The verdict on each of the environment's rules."""
    verdict: Verdict | None = None
    """The judge's score and reason, if a judge has seen it."""
    vote: Vote | None = None
    """If it stands for several episodes of its task: their vote."""
    metrics: dict[str, float] = {}
    error: str | None = None
    seconds: float = 0.0
    batched: bool = False
    """Whether other episodes shared the model during those `seconds`, which then are no latency."""
    cost: float | None = None
    """What its tokens cost, or None without a price."""
    prompt_tokens: int = 0
    """Summed over its turns, as an endpoint bills them."""
    completion_tokens: int = 0

    @property
    def turns(self) -> int:
        """How many times the policy spoke."""
        return sum(map(is_turn, self.messages))

    @property
    def violations(self) -> int:
        """How many calls the environment held to be unsafe. Those of a vote's other episodes ran too, and count."""
        if self.vote:
            return sum(ballot.violations for ballot in self.vote.ballots)
        return sum(1 for step in self.steps if step.violation)

    def is_answered(self, min_agreement: float) -> bool:
        """Whether it has an answer that won a vote with at least this share."""
        if self.answer is None or self.vote is None:
            return False
        return self.vote.agreeing > 0 and self.vote.agreement >= min_agreement

    @property
    def speakers(self) -> list[str | None]:
        """The agent of each turn. It is None where there is no team."""
        return [self._owner(message) for message in self.messages if is_turn(message)]

    def view(self, agent: str | None) -> tuple[list[Message], list[dict[str, Any]]]:
        """The messages and tools that one of the `speakers` has."""
        if agent is None:
            return self.messages, self.tools
        own = (message for message in self.messages if self._owner(message) == agent)
        tools = [tool for tool in self.tools if tool["function"]["name"] in self.agents[agent]]
        return [{key: value for key, value in message.items() if key != "agent"} for message in own], tools

    def renumber(self, trace: Trace, agent: str | None) -> Trace:
        """A trace counts its own turns. This gives each the number that it has among all the agents' turns."""
        if agent is not None:
            turns = [turn for turn, speaker in enumerate(self.speakers) if speaker == agent]
            for span, turn in zip(trace.spans, turns, strict=False):
                span.turn = turn
        return trace

    def _owner(self, message: Message) -> str | None:
        agent = message.get("agent")
        return agent if isinstance(agent, str) and agent in self.agents else None


Vote.model_rebuild()


def sampled_logprobs(episodes: Iterable[Episode]) -> list[float]:
    """The log-prob of each token that a local model chose itself in these episodes."""
    logprobs: list[float] = []
    for episode in episodes:
        for trace in episode.traces:
            logprobs += [logprob for logprob in trace.logprobs if logprob is not None]
    return logprobs
