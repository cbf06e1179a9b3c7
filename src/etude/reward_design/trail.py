"""The paper trail: every version of a reward that was proposed, with why, and what became of it."""

import json
import os
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from etude.core.errors import EtudeError
from etude.core.settings.program import Component, Program
from etude.storage.atomic import write_json
from etude.storage.readers.text import read_text

TRAIL_FORMAT = 1
TRAIL_FILE = "trail.json"
_MAX_MB = 256

Status = Literal[
    "proposed", "refused", "repeated", "vetoed", "stopped", "tried", "pending", "rejected", "edited",
    "adopted", "replaced", "rolled_back",
]  # fmt: skip


class CheckResult(BaseModel):
    """The result of one check of a reward, such as `cycle`. `components` are those to blame for a failure."""

    check: str
    passed: bool
    reason: str = ""
    components: list[str] = []


class Trial(BaseModel):
    """How a reward did when it was tried.

    `fitness`, from 0 to 1, ranks rewards, and `tie_break` ranks those of equal fitness. `stopped` means that the trial
    was ended halfway. `feedback` is the account of it that the writer is shown.
    """

    fitness: float
    success: float
    score: float
    tie_break: float = 0.0
    steps: int = 0
    stopped: bool = False
    feedback: str = ""


class Version(BaseModel):
    """One proposed reward, and what became of it.

    `evidence` is what its author was shown. A version whose source is `repair` is its parent without the components
    that were blamed, and with a term for each clause of a tool agent's goal that it left out.
    """

    number: int
    goal: str
    stage: str
    source: Literal["world", "person", "writer", "repair"]
    parent: int | None = None
    evidence: str = ""
    reply: str = ""
    program: Program | None = None
    difference: list[str] = []
    verdicts: list[CheckResult] = []
    trial: Trial | None = None
    confirmations: list[Trial] = []
    status: Status = "proposed"
    note: str = ""

    @property
    def objections(self) -> list[CheckResult]:
        """The checks that it failed."""
        return [verdict for verdict in self.verdicts if not verdict.passed]

    @property
    def why(self) -> str:
        """The objections and the note, as one text."""
        reasons = [f"{verdict.check}: {verdict.reason}" for verdict in self.objections]
        return " ".join([*reasons, self.note]).strip()

    def __str__(self) -> str:
        parent = "" if self.parent is None else f", from version {self.parent}"
        lines = [f"Version {self.number} ({self.stage}, by the {self.source}{parent}): {self.status}. {self.why}"]
        if self.difference:
            lines += self.difference
        elif self.program:
            lines.append(str(self.program))
        if self.trial:
            fresh = "".join(f", {trial.fitness:.2f} on a fresh seed" for trial in self.confirmations)
            lines.append(f"Trial: success {self.trial.success:.0%}, fitness {self.trial.fitness:.2f}{fresh}.")
        return "\n".join(lines).replace("\n", "\n  ")


class TrainingCheck(BaseModel):
    """What the supervisor saw after `steps` of training."""

    steps: int
    version: int
    success: float
    score: float
    reward: float
    findings: list[str] = []


class Trail(BaseModel):
    """The whole record of a design. `job` holds what the design was asked to do, which must not change on resume."""

    format: int = TRAIL_FORMAT
    job: dict[str, Any]
    versions: list[Version] = []
    checks: list[TrainingCheck] = []
    notes: list[str] = []

    def add(self, parent: Version | None, **fields: Any) -> Version:
        """Append a version with these fields, and return it."""
        parent_number = parent.number if parent else None
        version = Version(number=len(self.versions), goal=self.job["goal"], parent=parent_number, **fields)
        if parent and parent.program and version.program:
            version.difference = difference(parent.program, version.program)
        self.versions.append(version)
        return version

    def save(self, folder: Path) -> None:
        """Write the trail into the design's folder, whole or not at all."""
        write_json(folder / TRAIL_FILE, self.model_dump(mode="json"))

    @classmethod
    def read(cls, folder: Path) -> "Trail":
        """Read the trail of a design's folder. One that is missing, damaged or too new raises `EtudeError`."""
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
    """Return a line for each component, marked as in a diff. A reason that is only reworded is no change."""
    before = _without_reasons(old)
    after = _without_reasons(new)
    lines = [f"- {component}" for key, component in before.items() if key not in after]
    for key, component in after.items():
        mark = " " if key in before else "+"
        lines.append(f"{mark} {component}")
    return lines


def _without_reasons(program: Program) -> dict[Component, Component]:
    """Each component, under its copy with no reason."""
    return {component.model_copy(update={"reason": ""}): component for component in program.components}
