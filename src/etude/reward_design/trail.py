"""The paper trail: every version of a reward that was proposed, with why, and what became of it."""

import json
import os
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from etude.core.errors import EtudeError
from etude.rewards.programs.program import Program
from etude.storage.atomic import write_json
from etude.storage.readers.text import read_text

TRAIL_FORMAT = 1
TRAIL_FILE = "trail.json"
_MAX_MB = 256

Status = Literal[
    "proposed", "refused", "repeated", "vetoed", "stopped", "tried", "pending", "rejected", "edited",
    "adopted", "replaced", "rolled_back",
]  # fmt: skip


class Verdict(BaseModel):
    """`components` are those to blame for a failure."""

    check: str
    passed: bool
    reason: str = ""
    components: list[str] = []


class Trial(BaseModel):
    """`fitness` ranks rewards, from 0 to 1, and `tie_break` those that are level. `feedback` is for the writer."""

    fitness: float
    success: float
    score: float
    tie_break: float = 0.0
    steps: int = 0
    stopped: bool = False
    feedback: str = ""


class Version(BaseModel):
    """`evidence` is what its author was shown. A `repair` is its parent without the components that were blamed."""

    number: int
    goal: str
    stage: str
    source: Literal["world", "person", "writer", "repair"]
    parent: int | None = None
    evidence: str = ""
    reply: str = ""
    program: Program | None = None
    difference: list[str] = []
    verdicts: list[Verdict] = []
    trial: Trial | None = None
    confirmations: list[Trial] = []
    status: Status = "proposed"
    note: str = ""

    @property
    def objections(self) -> list[Verdict]:
        return [verdict for verdict in self.verdicts if not verdict.passed]

    @property
    def why(self) -> str:
        return " ".join([*(f"{verdict.check}: {verdict.reason}" for verdict in self.objections), self.note]).strip()

    def __str__(self) -> str:
        parent = "" if self.parent is None else f", from version {self.parent}"
        lines = [f"Version {self.number} ({self.stage}, by the {self.source}{parent}): {self.status}. {self.why}"]
        lines += self.difference or ([str(self.program)] if self.program else [])
        if self.trial:
            fresh = "".join(f", {trial.fitness:.2f} on a fresh seed" for trial in self.confirmations)
            lines.append(f"Trial: success {self.trial.success:.0%}, fitness {self.trial.fitness:.2f}{fresh}.")
        return "\n".join(lines).replace("\n", "\n  ")


class Check(BaseModel):
    """What the supervisor saw after `steps` of training."""

    steps: int
    version: int
    success: float
    score: float
    reward: float
    findings: list[str] = []


class Trail(BaseModel):
    format: int = TRAIL_FORMAT
    job: dict[str, Any]
    versions: list[Version] = []
    checks: list[Check] = []
    notes: list[str] = []

    def add(self, parent: Version | None, **fields: Any) -> Version:
        version = Version(number=len(self.versions), goal=self.job["goal"], parent=parent and parent.number, **fields)
        if parent and parent.program and version.program:
            version.difference = difference(parent.program, version.program)
        self.versions.append(version)
        return version

    def save(self, folder: Path) -> None:
        write_json(folder / TRAIL_FILE, self.model_dump(mode="json"))

    @classmethod
    def read(cls, folder: Path) -> "Trail":
        path = folder / TRAIL_FILE
        if not os.path.isfile(path):  # noqa: PTH113 - `Path.is_file` raises on an overlong name
            raise EtudeError(f"{folder} is not a folder of `etude design`: it has no {TRAIL_FILE}.")
        try:
            stored = json.loads(read_text(path, _MAX_MB))
            if stored["format"] > TRAIL_FORMAT:
                raise EtudeError(f"{path} has the format {stored['format']}, from a newer release. Upgrade Etude.")
            trail = cls.model_validate(stored)
            trail.model_dump(mode="json", include={"job"})  # it is untyped, and may be too deep to write out again
            return trail
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            cause = error.errors()[0]["msg"] if isinstance(error, ValidationError) else error
            raise EtudeError(f"{path} is damaged, or not Etude's: {cause}.") from None


def difference(old: Program, new: Program) -> list[str]:
    """Each component, marked as in a diff. A reason that is only reworded is no change."""
    before, after = ({c.model_copy(update={"reason": ""}): c for c in each.components} for each in (old, new))
    gone = [f"- {component}" for key, component in before.items() if key not in after]
    return gone + [f"{' ' if key in before else '+'} {component}" for key, component in after.items()]
