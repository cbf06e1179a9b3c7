"""The arguments that several commands share."""

import argparse
import logging
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from etude.core.errors import EtudeError

log = logging.getLogger("etude")


def add_env(parser: argparse.ArgumentParser, optional: bool = False) -> None:
    """Add `ENV`, with `--data` and the options for settings."""
    parser.add_argument(
        "env",
        metavar="ENV",
        nargs="?" if optional else None,
        help="sql, email, travel, booking, mcp, lockers, or FILE.py:NAME",
    )
    add_data(parser)


def add_agent(parser: argparse.ArgumentParser) -> None:
    """Add the options of a command that puts questions to a run's agent."""
    parser.add_argument(
        "--field", nargs=2, metavar=("NAME", "VALUE"), action="append", default=[], help="another field of each task"
    )
    add_moved_env(parser)


def add_moved_env(parser: argparse.ArgumentParser) -> None:
    """Add `--env` and `--data`, which take the place of a run's own, with the options for settings."""
    parser.add_argument("--env", metavar="ENV", help="the environment, if its file has moved since training")
    add_data(parser)


def add_data(parser: argparse.ArgumentParser) -> None:
    """Add `--data`, with the options for settings."""
    parser.add_argument(
        "--data", metavar="PATH", help="what the environment works on, such as a database file or URL, or a mail store"
    )
    add_settings(parser)


def add_settings(parser: argparse.ArgumentParser) -> None:
    """Add `--config` and `--set`, which `settings` reads."""
    parser.add_argument("--config", metavar="FILE", type=Path, help="a TOML file of settings")
    parser.add_argument("--set", metavar="NAME=VALUE", action="append", default=[], help="one setting; may be repeated")


def add_splits(parser: argparse.ArgumentParser) -> None:
    """Add the options that name the training, validation and test tasks."""
    parser.add_argument("--tasks", metavar="FILE", help="training tasks: a file or a dataset (default: generated)")
    parser.add_argument("--val-tasks", metavar="FILE", help="validation tasks (default: a tenth of the training tasks)")
    parser.add_argument("--eval-tasks", metavar="FILE", help="test tasks (default: generated, or a tenth of --tasks)")


def add_judge(parser: argparse.ArgumentParser, required: bool = False) -> None:
    """Add `--judge`, `--rubric` and `--price`, which `judge_flags` reads."""
    parser.add_argument(
        "--judge", metavar="P", required=required, help="a model, openai:MODEL@BASE_URL, or a reward model's folder"
    )
    parser.add_argument("--rubric", metavar="TEXT", help="what the judge should value, in plain words")
    parser.add_argument(
        "--price",
        nargs=3,
        metavar=("P", "IN", "OUT"),
        action="append",
        default=[],
        help="a policy's or endpoint model's price for a million prompt and completion tokens",
    )


def judge_flags(arguments: argparse.Namespace) -> dict[str, Any]:
    """The settings that the options of `add_judge` give. One that was not given is None."""
    prices = {name: price for name, *price in arguments.price}
    return {"judge": arguments.judge, "rubric": arguments.rubric, "prices": prices or None}


def require_apart(outputs: Sequence[Path | None], inputs: Sequence[str | None]) -> None:
    """Refuse an output that would replace an input, or another output."""
    taken = {Path(file).resolve() for file in inputs if file}
    for file in filter(None, outputs):
        if file.resolve() in taken:
            raise EtudeError(f"{file} is named twice, and would be overwritten. Give each output a file of its own.")
        taken.add(file.resolve())


def settings(arguments: argparse.Namespace, also: Iterable[str] = (), /, **flags: Any) -> dict[str, Any]:
    """The settings that the user gave: `--config`, then `--set`, then the `flags` that have a value.

    `also` names settings that only this command has. One `--config` file may serve several commands, so each takes its
    own settings from it. A `--set` of another command's setting is refused. A method's own settings belong to the
    commands that take `method`.
    """
    from etude.core.settings import require_known
    from etude.core.settings.layers import merge
    from etude.core.settings.parts import COMMANDS
    from etude.rewards.programs.files import read_program
    from etude.storage.readers.config import parse_assignment, read_config

    part = COMMANDS[arguments.command_name]
    config = read_config(arguments.config) if arguments.config else {}
    given = merge(*map(parse_assignment, arguments.set), {n: value for n, value in flags.items() if value is not None})
    own = set(also)
    of_method = _settings_of_method(arguments, merge(config, given), own)
    if "method" in part.settings:
        own |= of_method
    require_known(config, own | of_method)
    require_known(given, own)
    part.check(given.keys() - own)
    if others := sorted(config.keys() - part.settings - own):
        log.info("%s: this command has no use for %s.", arguments.config, ", ".join(others))
    given = merge({name: value for name, value in config.items() if name not in others}, given)
    if isinstance(given.get("program"), str):
        given["program"] = read_program(given["program"])
    return given


def _settings_of_method(arguments: argparse.Namespace, values: Mapping[str, Any], known: set[str]) -> set[str]:
    """The names that the method declares. Its file is imported only if a name in `values` is otherwise unknown."""
    from etude.core.settings import Settings

    if values.keys() <= Settings.model_fields.keys() | known:
        return set()
    from etude.methods.load import method_class
    from etude.methods.own_settings import setting_types
    from etude.storage.run import Run

    is_training = arguments.command_name == "train"
    if values.get("method"):
        return set(setting_types(method_class(values["method"])))
    if is_training and not arguments.env and arguments.run and Run.exists(arguments.run):
        return set(Run(arguments.run).settings.method_options)
    return set(setting_types(method_class("offline" if arguments.from_logs else "explore"))) if is_training else set()
