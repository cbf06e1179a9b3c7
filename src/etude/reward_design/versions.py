"""Takes each version of a reward from the writer's reply through the checks, repair and approval to its adoption.

No version by the writer is adopted unless it has passed every check, and every version goes into the trail.
"""

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path

from etude.core.errors import EtudeError
from etude.core.seeds import derive_seed
from etude.core.settings.program import Program
from etude.reward_design.approval import ApprovalDecision, decided, wait_for
from etude.reward_design.arenas.arena import Arena
from etude.reward_design.authors.adviser import AdviserReply
from etude.reward_design.authors.reviewer import Reviewer
from etude.reward_design.authors.writer import Writer, read_reply
from etude.reward_design.result_cache import ResultCache
from etude.reward_design.settings import DesignSettings
from etude.reward_design.trail import CheckResult, Trail, Trial, Version
from etude.rewards.programs.files import PROGRAM_FILE, write_program
from etude.rewards.programs.reward import Reward

log = logging.getLogger("etude")

_MOST_REASONS = 3


class RewardVersions:
    """All versions of a design's reward. `current` is the one in use, which `save` writes to the reward file."""

    def __init__(
        self,
        folder: Path,
        trail: Trail,
        cache: ResultCache,
        arena: Arena,
        writer: Writer,
        reviewer: Reviewer | None,
        settings: DesignSettings,
        approve: bool,
    ) -> None:
        self.trail = trail
        self.arena = arena
        self.settings = settings
        self._folder = folder
        self._cache = cache
        self._writer = writer
        self._reviewer = reviewer
        self._approve = approve
        self.current: Version | None = None

    def save(self) -> None:
        """Write the current reward and the trail."""
        if self.current and self.current.program:
            write_program(self._folder / PROGRAM_FILE, self.current.program)
        self.trail.save(self._folder)

    def note(self, text: str) -> None:
        """Log the text, and add it to the trail."""
        self.trail.notes.append(text)
        log.info("%s", text)

    def reward(self, version: Version) -> Reward:
        """Return the version's program, bound to the arena's signals."""
        assert version.program
        return Reward(version.program, self.arena.brief.signals)

    def propose(self, stage: str, parent: Version | None, evidence: str) -> tuple[list[Version], list[Version]]:
        """Call the writer once. Return the new versions that passed every check, and those that didn't."""
        last = parent.program if parent else None
        seed = derive_seed(self.settings.seed, stage)
        replies = self._cache.value(
            "replies",
            [stage, str(last), evidence],
            lambda: self._writer.write(last, evidence, self.settings.candidates, seed),
        )
        start = len(self.trail.versions)
        for fields in replies:
            version: Version | None = self._add_reply(AdviserReply(*fields), stage, parent, evidence)
            while version:
                self._screen(version)
                version = self._repair(version)
        made = self.trail.versions[start:]
        passed = [version for version in made if version.status == "proposed"]
        log.info(
            "%s: %d replies gave %d new rewards that pass the critic.", stage.capitalize(), len(replies), len(passed)
        )
        return passed, [version for version in made if version.status != "proposed"]

    def run_trials(self, versions: Sequence[Version], seed: int, halve: bool) -> list[Version]:
        """Try the versions in the arena and record the results. Return what `record` does."""
        rewards = [self.reward(version) for version in versions]
        return self.record(versions, self.arena.trials(rewards, seed, halve))

    def record(self, versions: Sequence[Version], trials: Iterable[Trial | CheckResult]) -> list[Version]:
        """Give each version its trial. Return those that were tried to the end, the fittest first."""
        for version, trial in zip(versions, trials, strict=True):
            if isinstance(trial, CheckResult):
                version.verdicts.append(trial)
                version.status = "vetoed"
            else:
                version.trial = trial
                version.status = "stopped" if trial.stopped else "tried"
        return by_fitness(version for version in versions if version.status == "tried")

    def offer(self, versions: Iterable[Version]) -> bool:
        """Adopt the first version that the person accepts, or their edit of it. Return whether one was adopted."""
        for version in versions:
            decision = self._decision(version)
            version.note = decision.why
            version.status = "rejected" if decision.action == "reject" else "edited"
            if decision.action == "accept":
                self.adopt(version)
                return True
            if decision.program and self.adopt_own(decision.program, version.stage, version):
                return True
        return False

    def adopt_own(self, program: Program, stage: str, parent: Version | None = None) -> bool:
        """Adopt a person's own program whatever the critic says, unless it isn't finite. Return whether it was."""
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
        """Make the version the current one."""
        if self.current and self.current.status == "adopted":
            self.current.status = "replaced"
        self.current = version
        version.status = "adopted"

    def _add_reply(self, reply: AdviserReply, stage: str, parent: Version | None, evidence: str) -> Version:
        """A reply that cannot be read becomes a version too, with no program and a failed `syntax` check."""
        program = None
        verdicts = []
        try:
            if reply.error:
                raise EtudeError(f"The writer gave no reply: {reply.error}")
            program = read_reply(reply.text, self.arena.brief.signals)
        except EtudeError as error:
            verdicts.append(CheckResult(check="syntax", passed=False, reason=str(error)))
        fields = {"stage": stage, "evidence": evidence, "reply": reply.text, "program": program, "verdicts": verdicts}
        return self.trail.add(parent, source="writer", **fields)

    def _decision(self, version: Version) -> ApprovalDecision:
        version.status = "pending"

        def ask() -> object:
            decision = wait_for(self._folder, version) if self._approve else decided(self._folder, version)
            return decision.model_dump(mode="json")

        return ApprovalDecision.model_validate(
            self._cache.value("decision", [version.number, str(version.program)], ask)
        )

    def _screen(self, version: Version) -> None:
        """Refuse a version with no program, pass over a repeat, and put any other through the checks."""
        if version.program is None:
            version.status = "refused"
            return
        for other in self.trail.versions[: version.number]:
            is_done = other.stage == version.stage or other.status in ("adopted", "rejected", "rolled_back")
            # Trials in the search all start from new weights, so one from an earlier round still holds.
            is_tried = other.trial and other.stage.startswith("round") and version.stage.startswith("round")
            if (is_done or is_tried) and other.program and _terms(other.program) == _terms(version.program):
                version.status = "repeated"
                version.note = f"It is version {other.number} again."
                return
        reward = self.reward(version)
        version.verdicts = self.arena.criticise(reward)
        if self._reviewer and all(verdict.check != "finite" for verdict in version.objections):
            version.verdicts.append(self._reviewer.review(reward))
        if version.objections:
            version.status = "vetoed"

    def _repair(self, version: Version) -> Version | None:
        """Add and return the version without the components that were blamed, and with those that the goal lacks."""
        if version.program is None or not version.objections:
            return None
        blamed = {name for verdict in version.objections for name in verdict.components}
        kept = [component for component in version.program.components if component.name not in blamed]
        if not kept:
            return None
        program = self.arena.completed(Program(components=tuple(kept)))
        if _terms(program) == _terms(version.program):
            return None
        return self.trail.add(version, source="repair", stage=version.stage, evidence=version.why, program=program)


def by_fitness(versions: Iterable[Version]) -> list[Version]:
    """Sort versions that have had a trial, the fittest first."""

    def rank(version: Version) -> tuple[float, float]:
        assert version.trial
        return version.trial.fitness, version.trial.tie_break

    return sorted(versions, key=rank, reverse=True)


def failure_reasons(failed: Sequence[Version]) -> str:
    """Say why the versions failed: the first reason of each check, for up to three checks."""
    found = {verdict.check: verdict.reason for version in reversed(failed) for verdict in version.objections}
    return " ".join(list(found.values())[:_MOST_REASONS]) or "They repeat earlier versions."


def _terms(program: Program) -> set[tuple[str, float, str]]:
    return {(component.expression, component.weight, component.scope) for component in program.components}
