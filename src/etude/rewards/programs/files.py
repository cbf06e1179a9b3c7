"""A reward program as a TOML file that a person can edit. What is written reads back as the same program."""

import json
import os
from pathlib import Path

from etude.core.errors import EtudeError
from etude.core.settings.program import Program
from etude.storage.atomic import write_bytes
from etude.storage.readers.config import read_config

PROGRAM_FILE = "reward.toml"


def read_program(path: str | os.PathLike[str]) -> Program:
    """Return the `Program` in a TOML file, or the current one in a folder of `etude design`.

    A file that cannot be read, or that holds no program, raises an `EtudeError` that names the fault. The expressions
    are checked later, against the signals of the world or environment that uses the program.
    """
    is_folder = os.path.isdir(path)  # noqa: PTH112 - `Path.is_dir` raises on an overlong name
    file = Path(path) / PROGRAM_FILE if is_folder else Path(path)
    fields = read_config(file)
    try:
        return Program.of(fields=fields)
    except EtudeError as error:
        raise EtudeError(f"{file}: {error}") from None


def write_program(path: Path, program: Program) -> None:
    """Write the program to `path`, whole or not at all."""
    lines = [f"format = {program.format}"]
    for component in program.components:
        lines += ["", "[[components]]"]
        for name, value in component:
            # JSON's spelling of a string is TOML's too, except that TOML wants DEL escaped.
            spelled = json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")
            lines.append(f"{name} = {spelled}")
    write_bytes(path, "\n".join([*lines, ""]).encode())
