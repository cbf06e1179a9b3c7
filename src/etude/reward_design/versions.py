"""The way of every version: written, read, criticised, repaired if need be, and approved before it is used."""

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path

from etude.core.errors import EtudeError
from etude.core.seeds import derive_seed
from etude.reward_design.approval import Decision, decided, wait_for
from etude.reward_design.arenas.arena import Arena
from etude.reward_design.authors.adviser import Answer
from etude.reward_design.authors.reviewer import Reviewer
from etude.reward_design.authors.writer import Writer, read_reply
from etude.reward_design.memory import Memory
from etude.reward_design.settings import DesignSettings
from etude.reward_design.trail import Trail, Trial, Verdict, Version
from etude.rewards.programs.files import PROGRAM_FILE, write_program
from etude.rewards.programs.program import Program, Reward

log = logging.getLogger("etude")

_MOST_REASONS = 3


class RewardVersions:
    """`current` is the version in use. It is always the one in the folder's reward file."""

    def __init__(
        self,
        folder: Path,
        trail: Trail,
        memory: Memory,
        arena: Arena,
        writer: Writer,
        reviewer: Reviewer | None,
        settings: DesignSettings,
        approve: bool,
    ) -> None:
        self.trail, self.arena, self.settings = trail, arena, settings
        self._folder, self._memory, self._writer, self._reviewer = folder, memory, writer, reviewer
        self._approve = approve
        self.current: Version | None = None

    def save(self) -> None:
        if self.current and self.current.program:
            write_program(self._folder / PROGRAM_FILE, self.current.program)
        self.trail.save(self._folder)

    def note(self, text: str) -> None:
        self.trail.notes.append(text)
        log.info("%s", text)

    def reward(self, version: Version) -> Reward:
        assert version.program
        return Reward(version.program, self.arena.brief.signals)

    def propose(self, stage: str, parent: Version | None, evidence: str) -> tuple[list[Version], list[Version]]:
        """One call of the writer. Returns the new versions that passed every check, and those that didn't."""
        last, seed = parent.program if parent else None, derive_seed(self.settings.seed, stage)
        replies = self._memory.value(
            "replies",
            [stage, str(last), evidence],
            lambda: self._writer.write(last, evidence, self.settings.candidates, seed),
        )
        start = len(self.trail.versions)
        for answer in (Answer(*fields) for fields in replies):
            try:
                if answer.error:
                    raise EtudeError(f"The writer gave no reply: {answer.error}")
                program, fault = read_reply(answer.text, self.arena.brief.signals), []
            except EtudeError as error:
                program, fault = None, [Verdict(check="syntax", passed=False, reason=str(error))]
            fields = {"stage": stage, "evidence": evidence, "reply": answer.text, "program": program, "verdicts": fault}
            version: Version | None = self.trail.add(parent, source="writer", **fields)
            while version:
                self._screen(version)
                version = self._repair(version)
        made = self.trail.versions[start:]
        passed = [version for version in made if version.status == "proposed"]
        log.info(
            "%s: %d replies gave %d new rewards that pass the critic.", stage.capitalize(), len(replies), len(passed)
        )
        return passed, [version for version in made if version.status != "proposed"]

    def record(self, versions: Sequence[Version], trials: Iterable[Trial | Verdict]) -> list[Version]:
        """Returns those that were tried to the end, the fittest first."""
        for version, trial in zip(versions, trials, strict=True):
            if isinstance(trial, Verdict):
                version.verdicts.append(trial)
                version.status = "vetoed"
            else:
                version.trial, version.status = trial, "stopped" if trial.stopped else "tried"
        return by_fitness(version for version in versions if version.status == "tried")

    def offer(self, versions: Iterable[Version]) -> bool:
        """Adopt the first that the person accepts, or their edit of it. Returns whether one was."""
        for version in versions:
            decision = self._decision(version)
            version.note = decision.why
            version.status = "rejected" if decision.action == "reject" else "edited"
            if decision.action == "accept":
                self.adopt(version)
                return True
            if decision.program and self.take(decision.program, version.stage, version):
                return True
        return False

    def take(self, program: Program, stage: str, parent: Version | None = None) -> bool:
        """A person's own reward is used whatever the critic says, unless it isn't finite."""
        version = self.trail.add(parent, source="person", stage=stage, program=program)
        version.verdicts = self.arena.criticise(self.reward(version))
        if any(verdict.check == "finite" for verdict in version.objections):
            version.status = "vetoed"
            self.note(f"Your version {version.number} cannot be used. {version.why}")
            return False
        if version.objections:
            self.note(f"Your version {version.number} is used, though the critic objects. {version.why}")
        self.adopt(version)
        return True

    def adopt(self, version: Version) -> None:
        if self.current and self.current.status == "adopted":
            self.current.status = "replaced"
        self.current, version.status = version, "adopted"

    def _decision(self, version: Version) -> Decision:
        version.status = "pending"

        def ask() -> object:
            decision = wait_for(self._folder, version) if self._approve else decided(self._folder, version)
            return decision.model_dump(mode="json")

        return Decision.model_validate(self._memory.value("decision", [version.number, str(version.program)], ask))

    def _screen(self, version: Version) -> None:
        if version.program is None:
            version.status = "refused"
            return
        for other in self.trail.versions[: version.number]:
            is_done = other.stage == version.stage or other.status in ("adopted", "rejected", "rolled_back")
            is_tried = other.trial and other.stage.startswith("round") and version.stage.startswith("round")
            if (is_done or is_tried) and other.program and _terms(other.program) == _terms(version.program):
                version.status, version.note = "repeated", f"It is version {other.number} again."
                return
        reward = self.reward(version)
        version.verdicts = self.arena.criticise(reward)
        if self._reviewer and all(verdict.check != "finite" for verdict in version.objections):
            version.verdicts.append(self._reviewer.review(reward))
        if version.objections:
            version.status = "vetoed"

    def _repair(self, version: Version) -> Version | None:
        blamed = {name for verdict in version.objections for name in verdict.components}
        kept = [c for c in version.program.components if c.name not in blamed] if version.program else []
        if not (blamed and kept):
            return None
        program = Program(components=tuple(kept))
        return self.trail.add(version, source="repair", stage=version.stage, evidence=version.why, program=program)


def by_fitness(versions: Iterable[Version]) -> list[Version]:
    return sorted(versions, key=lambda v: (-v.trial.fitness, -v.trial.tie_break) if v.trial else (0, 0))


def reasons(failed: Sequence[Version]) -> str:
    """Why versions failed: the first reason of each kind."""
    found = {verdict.check: verdict.reason for version in reversed(failed) for verdict in version.objections}
    return " ".join(list(found.values())[:_MOST_REASONS]) or "They repeat earlier versions."


def _terms(program: Program) -> set[tuple[str, float, str]]:
    return {(component.expression, component.weight, component.scope) for component in program.components}
