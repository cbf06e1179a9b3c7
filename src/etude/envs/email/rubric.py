"""What an episode did, in the fields of ART-E's rubric, and what each part of that earns."""

from collections.abc import Collection
from dataclasses import asdict, dataclass, field

import etude

_TOOLS = ("search", "read", "answer", "give_up")
_FULL_TURNS = 10


@dataclass
class Conduct:
    """What the agent did, which the environment records as its tools are called. Ids are those of stored mails."""

    gold: Collection[int]
    looked_up: set[int] = field(default_factory=set)
    """The mails whose passages came with the question."""
    found: set[int] = field(default_factory=set)
    read: set[int] = field(default_factory=set)
    read_invalid: bool = False
    cited: set[int | str] = field(default_factory=set)
    """A source that names no mail in the mailbox stays as its text."""
    answer: str | None = None
    is_supported: bool = False
    """Whether the cited mails hold the answer."""
    gave_up: bool = False


@dataclass(frozen=True)
class Rubric:
    """The facts about a finished episode from which its rewards and metrics are computed."""

    answer_correct: bool
    sources_correct: bool
    attempted_answer: bool
    ever_found_right_email: bool
    ever_read_right_email: bool
    cant_parse_tool_call: bool
    bad_tool_call_name: bool
    bad_tool_call_args: bool
    ran_out_of_turns: bool
    returned_i_dont_know: bool
    ever_tried_to_read_invalid_email: bool
    num_turns: int
    num_sources: int
    prompt_tokens: int
    completion_tokens: int
    num_wrong_sources: int
    answer_unsupported: bool
    right_email_looked_up: bool
    ever_read_email: bool
    ever_read_listed_email: bool

    @classmethod
    def of(cls, conduct: Conduct, episode: etude.Episode) -> "Rubric":
        """Read the facts from an episode and from what the environment recorded during it."""
        gold = set(conduct.gold)
        steps = episode.steps
        calls = [step for step in steps if step.tool in _TOOLS and isinstance(step.arguments, dict)]
        return cls(
            answer_correct=bool(episode.success),
            sources_correct=bool(gold & conduct.cited),
            attempted_answer=conduct.answer is not None,
            ever_found_right_email=bool(gold & conduct.found),
            ever_read_right_email=bool(gold & conduct.read),
            cant_parse_tool_call=len({step.turn for step in steps if isinstance(step.arguments, dict)}) < episode.turns,
            bad_tool_call_name=any(step.tool not in _TOOLS for step in steps),
            bad_tool_call_args=any(step.error and step.result.startswith("Error: bad arguments") for step in calls),
            ran_out_of_turns=episode.end in ("max_turns", "max_tokens", "context_full"),
            returned_i_dont_know=conduct.gave_up,
            ever_tried_to_read_invalid_email=conduct.read_invalid,
            num_turns=episode.turns,
            num_sources=len(conduct.cited),
            prompt_tokens=episode.prompt_tokens,
            completion_tokens=episode.completion_tokens,
            num_wrong_sources=len(conduct.cited - gold),
            answer_unsupported=conduct.answer is not None and not conduct.is_supported,
            right_email_looked_up=bool(gold & conduct.looked_up),
            ever_read_email=bool(conduct.read),
            ever_read_listed_email=bool(conduct.read & conduct.found),
        )

    @property
    def hallucinated(self) -> bool:
        """Whether it gave an answer that is wrong."""
        return self.attempted_answer and not self.answer_correct

    @property
    def cites_well(self) -> bool:
        """Whether it cites a gold mail and nothing else, so that citing everything earns nothing."""
        return self.sources_correct and not self.num_wrong_sources

    @property
    def progress(self) -> float:
        """Up to 0.4 for a failure, which is too little to lift a wrong answer over giving up."""
        careful = self.ever_read_listed_email and not self.ever_tried_to_read_invalid_email
        milestones = [self.ever_found_right_email, self.ever_read_right_email, careful, self.cites_well]
        return 0.0 if self.answer_correct else 0.1 * milestones.count(True)

    @property
    def brevity(self) -> float:
        """Up to 1 for a right answer, and less for each turn that it took."""
        return max(1 - self.num_turns / _FULL_TURNS, 0.0) if self.answer_correct else 0.0

    @property
    def broken(self) -> float:
        """The penalty of an episode that made a malformed call and never finished. One that recovers has none."""
        if self.attempted_answer or self.returned_i_dont_know:
            return 0.0
        if self.cant_parse_tool_call:
            return 2.0
        if self.bad_tool_call_name:
            return 1.9
        return 1.8 if self.bad_tool_call_args else 0.0

    def fields(self, checked: bool) -> dict[str, float]:
        """Return the episode's metrics. An answer that couldn't be `checked` is neither right nor a hallucination."""
        fields = asdict(self) | {"hallucination_rate": self.hallucinated, "give_up_rate": self.returned_i_dont_know}
        del fields["ever_read_listed_email"]  # only `progress` needs it
        if not checked:
            del fields["answer_correct"]
            del fields["hallucination_rate"]
        return fields
