"""A person's decision on a version of the reward, from the terminal or from `etude review` in another process.

A decision is stored in a file that names the version and its program, so it survives a restart and never applies to
another program.
"""

import json
import logging
import select
import shlex
import sys
import time
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from etude.core.errors import EtudeError
from etude.core.seeds import derive_seed
from etude.core.settings.program import Program
from etude.reward_design.trail import TRAIL_FILE, Trail, Version
from etude.rewards.programs.files import read_program, write_program
from etude.rewards.programs.reward import Reward
from etude.rewards.programs.signals import Signal
from etude.storage.atomic import write_json

log = logging.getLogger("etude")

PENDING_FILE = "pending.toml"
_POLL_SECONDS = 0.2

Action = Literal["accept", "edit", "reject"]


class ApprovalDecision(BaseModel):
    """What a person decided. `program` is their edit, if the action is `edit`."""

    action: Action
    program: Program | None = None
    why: str = ""


def decide(folder: Path, action: Action, file: Path | None = None, why: str = "") -> Version:
    """Store a decision on the version that waits, and return that version.

    The design may be running, or be started again later. An edit is read from `file`, or else from the pending file.
    """
    trail = Trail.read(folder)
    version = next((version for version in trail.versions if version.status == "pending"), None)
    if version is None or _decision_file(folder, version).exists():
        raise EtudeError(f"No version in {folder} waits for a decision.")
    pending = folder / PENDING_FILE
    program = None
    if action == "edit":
        program = read_program(file or pending)
        Reward(program, _signals(folder, trail))  # refuses an expression that the signals cannot give
    elif action == "accept" and pending.exists() and read_program(pending) != version.program:
        raise EtudeError(f"{pending} has been changed. Choose edit to use it, or delete it and accept.")
    decision = ApprovalDecision(action=action, program=program, why=why)
    write_json(_decision_file(folder, version), decision.model_dump(mode="json"))
    return version


def wait_for(folder: Path, version: Version) -> ApprovalDecision:
    """Block until a person has decided on `version`. The trail must have been saved with it as pending."""
    assert version.program
    pending = folder / PENDING_FILE
    if not pending.exists():  # after a restart, it may hold a person's unfinished edit
        write_program(pending, version.program)
    has_terminal = sys.stdin is not None and sys.stdin.isatty() and sys.platform != "win32"
    here = "type accept, edit or reject, or " if has_terminal else ""
    command = shlex.join(["etude", "review", str(folder)])
    log.info(
        "\n%s\nTo change it, edit %s.\nThen %srun: %s --accept | --edit | --reject", version, pending, here, command
    )
    file = _decision_file(folder, version)
    while not file.exists():
        if not has_terminal:
            time.sleep(_POLL_SECONDS)
            continue
        readable, _, _ = select.select([sys.stdin], [], [], _POLL_SECONDS)
        if readable:
            line = sys.stdin.readline()
            has_terminal = line != ""  # an empty read is the end of input
            _decide_as_typed(folder, line.strip().lower())
    return decided(folder, version)


def decided(folder: Path, version: Version) -> ApprovalDecision:
    """Return the stored decision on this version's program. A version with none is accepted."""
    (folder / PENDING_FILE).unlink(missing_ok=True)
    file = _decision_file(folder, version)
    if not file.exists():
        return ApprovalDecision(action="accept")
    try:
        return ApprovalDecision.model_validate(json.loads(file.read_bytes()))
    except (ValueError, RecursionError):
        raise EtudeError(f"{file} is damaged. Delete it, and decide again.") from None


def _signals(folder: Path, trail: Trail) -> dict[str, Signal]:
    """The trail's signals with only their shapes, which is all that an expression is checked against."""
    try:
        stored = trail.job["signals"].items()
        return {name: Signal("", per_agent=bool(s["per_agent"]), size=int(s["size"])) for name, s in stored}
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError):
        raise EtudeError(f"{folder / TRAIL_FILE} is damaged, or not Etude's: its signals cannot be read.") from None


def _decide_as_typed(folder: Path, word: str) -> None:
    """Any start of an action's name will do. A mistake is only logged, so that the person can try again."""
    actions: tuple[Action, ...] = ("accept", "edit", "reject")
    matches = [action for action in actions if action.startswith(word)]
    if len(matches) != 1:
        log.warning("Type accept, edit or reject.")
        return
    try:
        decide(folder, matches[0])
    except EtudeError as error:
        log.warning("%s", error)


def _decision_file(folder: Path, version: Version) -> Path:
    return folder / "decisions" / f"{version.number}-{derive_seed(str(version.program)):016x}.json"
