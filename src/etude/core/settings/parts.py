"""Which settings each part of Etude takes. A part refuses all others, so that none is silently ignored."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from etude.core.errors import EtudeError, unknown
from etude.core.settings.endpoint import EndpointSettings
from etude.core.settings.episodes import EpisodeSettings
from etude.core.settings.evaluation import EvaluationSettings
from etude.core.settings.judge import JudgeSettings
from etude.core.settings.learner import LearnerSettings
from etude.core.settings.model import ModelSettings
from etude.core.settings.reward import RewardSettings
from etude.core.settings.scaling import ScalingSettings
from etude.core.settings.section import Section
from etude.core.settings.training import TrainingSettings
from etude.core.settings.votes import VoteSettings

SECTIONS: tuple[type[Section], ...] = (
    ModelSettings,
    EpisodeSettings,
    RewardSettings,
    JudgeSettings,
    EndpointSettings,
    LearnerSettings,
    TrainingSettings,
    EvaluationSettings,
    VoteSettings,
    ScalingSettings,
)


@dataclass(frozen=True)
class Part:
    """A function, class or command, and the names of the settings that it reads."""

    name: str
    settings: frozenset[str]
    is_command: bool = False

    @classmethod
    def of(cls, name: str, *taken: "type[Section] | Part | str") -> "Part":
        """It takes whole sections, all that other parts take, and single settings."""
        names: set[str] = set()
        for item in taken:
            if isinstance(item, str):
                names.add(item)
            else:
                names.update(item.settings if isinstance(item, Part) else item.model_fields)
        return cls(name, frozenset(names))

    def without(self, *names: str) -> "Part":
        """The same part, less some settings of its sections that it doesn't read."""
        return replace(self, settings=self.settings - set(names))

    def check(self, given: Iterable[str]) -> None:
        """Refuse a name that is no setting, or that is another part's. The message says where it belongs."""
        sections = {name: section for section in SECTIONS for name in section.model_fields}
        for name in given:
            if name not in sections:
                raise unknown("setting", name, sections)
            if name not in self.settings:
                raise EtudeError(
                    f"{self.name} doesn't take {name}, which is a setting of {sections[name].subject}. "
                    f"Give it to {' or '.join(self._owners(name)[:2])}."
                )

    def pick(self, settings: Section | Mapping[str, Any]) -> dict[str, Any]:
        """This part's share of a larger job's settings."""
        values = settings.model_dump() if isinstance(settings, Section) else settings
        return {name: value for name, value in values.items() if name in self.settings}

    def _owners(self, setting: str) -> list[str]:
        """The parts to suggest for a setting. On the command line, they are commands."""
        if self.is_command:
            return [f"`etude {name}`" for name in ("train", "eval") if setting in COMMANDS[name].settings]
        return [part.name for part in _ADVISED if setting in part.settings]


# The seed fixes a new adapter's start, and `tree_tokens` bounds the memory of scoring.
LOCAL_POLICY = Part.of("LocalPolicy", ModelSettings, "seed", "tree_tokens")
LEARNER = Part.of("Learner", LearnerSettings)
LOAD_POLICY = Part.of("load_policy", LOCAL_POLICY, EndpointSettings).without("model")
LOAD_JUDGE = Part.of("load_judge", LOAD_POLICY, JudgeSettings).without("judge", "judge_share")
SERVE = Part.of("serve", LOCAL_POLICY, EpisodeSettings, VoteSettings).without("model")
PLAY = Part.of("play", EpisodeSettings, RewardSettings).without("eval_temperature")
ROLL_OUT = Part.of("roll_out", PLAY, LOAD_POLICY)
REPLAY = Part.of("replay", ROLL_OUT, "eval_temperature")
ASK = Part.of("ask", REPLAY, VoteSettings)
CALIBRATE = Part.of("calibrate", ASK).without("min_agreement")
TASKS = Part.of("tasks", LOAD_POLICY, "options", "eval_limit", "minutes")
SCORE = Part.of("score", LOAD_JUDGE, "judge", "weights")
GATE = Part.of("gate", LOAD_JUDGE, "judge")
AUDIT = Part.of("audit", REPLAY, JudgeSettings, "eval_limit").without("judge_share")
DESIGN = Part.of("design", REPLAY, "model", "temperature", "val_limit")
# `model` is the policy that `evaluate` plays if it is given none. The command always has one.
EVALUATE = Part.of("evaluate", ASK, "model", JudgeSettings, EvaluationSettings).without("judge_share")
EVAL = Part.of("eval", EVALUATE).without("model")
# A study times each of its runs on `latency_tasks`. Training sets the run's threshold itself.
TRAIN = Part.of(
    "train", ASK, "model", JudgeSettings, LEARNER, TrainingSettings, ScalingSettings, "eval_limit", "latency_tasks"
).without("min_agreement")
CHECK = Part.of("check", TRAIN)

COMMANDS = {
    part.name: replace(part, is_command=True)
    for part in (TRAIN, CHECK, PLAY, ASK, CALIBRATE, TASKS, SCORE, AUDIT, REPLAY, GATE, DESIGN, SERVE, EVAL)
}

_ADVISED = (LOCAL_POLICY, LEARNER, ROLL_OUT, TRAIN, EVALUATE)
"""The parts that a refusal suggests, with the narrowest first."""
