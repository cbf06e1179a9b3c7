"""A reward program as a TOML file that a person can edit."""

import json
import os
from pathlib import Path

from etude.core.errors import EtudeError
from etude.rewards.programs.program import Program
from etude.storage.atomic import write_bytes
from etude.storage.readers.config import read_config

PROGRAM_FILE = "reward.toml"


def read_program(path: str | os.PathLike[str]) -> Program:
    """From a TOML file, or from the folder of `etude design`."""
    is_folder = os.path.isdir(path)  # noqa: PTH112 - `Path.is_dir` raises on an overlong name
    file = Path(path) / PROGRAM_FILE if is_folder else Path(path)
    fields = read_config(file)
    try:
        return Program.of(fields=fields)
    except EtudeError as error:
        raise EtudeError(f"{file}: {error}") from None


def write_program(path: Path, program: Program) -> None:
    lines = [f"format = {program.format}"]
    for component in program.components:
        lines += ["", "[[components]]"]
        # JSON's spelling of a string is TOML's too, but for this one character.
        lines += (f"{name} = {json.dumps(v, ensure_ascii=False)}".replace("\x7f", r"\u007f") for name, v in component)
    write_bytes(path, "\n".join([*lines, ""]).encode())
