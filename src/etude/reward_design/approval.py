"""Waits for a person's decision on a version. It comes from the terminal, or from `etude review` in another process."""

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
from etude.reward_design.trail import TRAIL_FILE, Trail, Version
from etude.rewards.programs.files import read_program, write_program
from etude.rewards.programs.program import Program, Reward
from etude.rewards.programs.signals import Signal
from etude.storage.atomic import write_json

log = logging.getLogger("etude")

PENDING_FILE = "pending.toml"
_POLL_SECONDS = 0.2

Action = Literal["accept", "edit", "reject"]


class Decision(BaseModel):
    action: Action
    program: Program | None = None
    why: str = ""


def decide(folder: Path, action: Action, file: Path | None = None, why: str = "") -> Version:
    """Settle the version that waits. The design may be running, or be started again later."""
    trail = Trail.read(folder)
    version = next((version for version in trail.versions if version.status == "pending"), None)
    if version is None or _file(folder, version).exists():
        raise EtudeError(f"No version in {folder} waits for a decision.")
    program = None
    if action == "edit":
        program = read_program(file or folder / PENDING_FILE)
        Reward(program, _signals(folder, trail))
    elif (
        action == "accept"
        and (folder / PENDING_FILE).exists()
        and read_program(folder / PENDING_FILE) != version.program
    ):
        raise EtudeError(f"{folder / PENDING_FILE} has been changed. Choose edit to use it, or delete it and accept.")
    write_json(_file(folder, version), Decision(action=action, program=program, why=why).model_dump(mode="json"))
    return version


def wait_for(folder: Path, version: Version) -> Decision:
    """The trail must be saved with `version` as pending."""
    assert version.program
    pending, file = folder / PENDING_FILE, _file(folder, version)
    if not pending.exists():  # after a restart, it may hold a person's unfinished edit
        write_program(pending, version.program)
    typing = sys.stdin is not None and sys.stdin.isatty() and sys.platform != "win32"
    here = "type accept, edit or reject, or " * typing
    command = shlex.join(["etude", "review", str(folder)])
    log.info(
        "\n%s\nTo change it, edit %s.\nThen %srun: %s --accept | --edit | --reject", version, pending, here, command
    )
    while not file.exists():
        if not typing:
            time.sleep(_POLL_SECONDS)
        elif select.select([sys.stdin], [], [], _POLL_SECONDS)[0]:
            typing = bool(line := sys.stdin.readline())
            _take(folder, line.strip().lower())
    return decided(folder, version)


def decided(folder: Path, version: Version) -> Decision:
    """What the person has said of this very program. If nothing, it is accepted."""
    (folder / PENDING_FILE).unlink(missing_ok=True)
    if not (file := _file(folder, version)).exists():
        return Decision(action="accept")
    try:
        return Decision.model_validate(json.loads(file.read_bytes()))
    except (ValueError, RecursionError):
        raise EtudeError(f"{file} is damaged. Delete it, and decide again.") from None


def _signals(folder: Path, trail: Trail) -> dict[str, Signal]:
    """With only their shapes, which is all that an expression is checked against."""
    try:
        stored = trail.job["signals"].items()
        return {name: Signal("", per_agent=bool(s["per_agent"]), size=int(s["size"])) for name, s in stored}
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError):
        raise EtudeError(f"{folder / TRAIL_FILE} is damaged, or not Etude's: its signals cannot be read.") from None


def _take(folder: Path, word: str) -> None:
    actions: tuple[Action, ...] = ("accept", "edit", "reject")
    try:
        if not (action := next((action for action in actions if word and action.startswith(word)), None)):
            raise EtudeError("Type accept, edit or reject.")
        decide(folder, action)
    except EtudeError as error:
        log.warning("%s", error)


def _file(folder: Path, version: Version) -> Path:
    return folder / "decisions" / f"{version.number}-{derive_seed(str(version.program)):016x}.json"
