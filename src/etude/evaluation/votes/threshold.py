"""The least agreement at which a run's agent answers. It belongs to one adapter, and never rests on test tasks."""

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from etude.core.episode import Episode
from etude.core.errors import EtudeError
from etude.core.settings import Settings
from etude.core.settings.layers import GIVEN
from etude.evaluation.statistics import outcome
from etude.rewards.intervals import wilson_interval
from etude.storage.atomic import write_json
from etude.storage.run import RUN_FORMAT, THRESHOLD_FILE, Run, read_json

log = logging.getLogger("etude")

ASKING_VOTES = 8
"""The votes of `ask` and the served agent, where the environment is safe to repeat."""
DEFAULT_AGREEMENT = 0.6
"""5 of 8. It holds where no threshold was set, and is the floor of one that was set on generated questions."""
TARGET = 0.8
"""The share of the answers given that should be right."""
FEWEST_TASKS = 20
"""No threshold is set on fewer labelled tasks."""

_STANDARD_ERRORS = 1.0
"""The margin over `TARGET`. Without one, the lowest level that passes would often have passed by luck."""


class Threshold(BaseModel):
    """The least agreement at which a run's agent answers, and the evidence for it."""

    min_agreement: float = Field(ge=0, le=1)
    """The share of the votes that an answer needs."""
    votes: int = Field(ge=2)
    """The episodes in each vote that it was set on."""
    vote_temperature: float = Field(gt=0)
    """The temperature of their sampled episodes."""
    tasks: int
    """How many labelled tasks it was set on."""
    answered: int
    """How many of them get an answer at this threshold."""
    right: int
    """How many of those answers are right."""
    reached: bool
    """Whether that is enough to expect 80% of the answers to be right. If no threshold was, all votes must agree."""
    generated: bool
    """Whether the tasks were generated. The threshold then is at least 0.6, since people ask harder questions."""
    adapter_sha256: str
    """The digest of the adapter that it holds for."""
    task_keys: list[str] = Field([], repr=False)
    """Digests of its tasks, which an evaluation leaves out of the figures that rest on the threshold."""

    def as_dict(self) -> dict[str, Any]:
        """Its figures as JSON values, which is what `etude calibrate --json` prints."""
        return self.model_dump(exclude={"task_keys"})

    def __str__(self) -> str:
        kind = "generated" if self.generated else "labelled"
        text = (
            f"The agent answers when {votes_needed(self.min_agreement, self.votes)} of {self.votes} votes agree. "
            f"Of the {self.tasks} {kind} questions that this was set on, it answers {self.answered}, "
            f"and {self.right} of those answers are right."
        )
        if not self.reached:
            text += f" That is too few to expect {TARGET:.0%} of its answers to be right, so check them."
        return text


def votes_needed(min_agreement: float, votes: int) -> int:
    """How many of the votes make that share."""
    return next(count for count in range(1, votes + 1) if count / votes >= min_agreement)


def fit_threshold(
    winners: Sequence[Episode], settings: Settings, adapter_sha256: str, task_keys: Iterable[str], *, generated: bool
) -> Threshold | None:
    """The lowest agreement seen at which the answers given reach `TARGET` with a margin. None with too few tasks."""
    if all(episode.success is None for episode in winners):
        return None
    labelled = [episode for episode in winners if outcome(episode) is not None]
    if len(labelled) < FEWEST_TASKS:
        return None
    floor = DEFAULT_AGREEMENT if generated else 0.0
    seen = {episode.vote.agreement for episode in labelled if episode.vote and episode.is_answered(floor)}
    passing = [level for level in seen if _reaches_target(_answers(labelled, level))]
    level = min(passing, default=1.0)
    answers = _answers(labelled, level)
    return Threshold(
        min_agreement=level,
        votes=settings.votes,
        vote_temperature=settings.vote_temperature,
        tasks=len(labelled),
        answered=len(answers),
        right=answers.count(True),
        reached=bool(passing),
        generated=generated,
        adapter_sha256=adapter_sha256,
        task_keys=sorted(task_keys),
    )


def _answers(labelled: Sequence[Episode], level: float) -> list[bool]:
    """For each answer that is given at this level of agreement, whether it is right."""
    return [bool(outcome(episode)) for episode in labelled if episode.is_answered(level)]


def _reaches_target(answers: Sequence[bool]) -> bool:
    low, _ = wilson_interval(answers.count(True) / len(answers), len(answers), _STANDARD_ERRORS)
    return low >= TARGET


def write_threshold(run: Run, threshold: Threshold) -> None:
    """Store it with the run, in place of any earlier one."""
    write_json(run.path / THRESHOLD_FILE, {"format": RUN_FORMAT} | threshold.model_dump())


def read_threshold(folder: str | Path, adapter_sha256: str | None) -> Threshold | None:
    """The threshold that a run holds for these weights. Any other policy's name has none."""
    file = Path(folder) / THRESHOLD_FILE
    if not (Run.exists(folder) and file.is_file()):
        return None
    try:
        threshold = Threshold.model_validate(read_json(file))
    except ValidationError as error:
        fault = error.errors()[0]
        raise EtudeError(f"{file} is damaged: {fault['loc'][0]}: {fault['msg']}. Delete it, or set it again.") from None
    if threshold.adapter_sha256 != adapter_sha256:
        log.warning("%s was set for other weights, and is not used. `etude calibrate` sets it again.", file)
        return None
    return threshold


def required_agreement(settings: Settings, threshold: Threshold | None) -> float:
    """The user's own `min_agreement`, or else the run's threshold, the environment's default, or Etude's."""
    is_given = settings.min_agreement is not None and settings.origins.get("min_agreement") == GIVEN
    if threshold and not is_given:
        return threshold.min_agreement
    return DEFAULT_AGREEMENT if settings.min_agreement is None else settings.min_agreement
