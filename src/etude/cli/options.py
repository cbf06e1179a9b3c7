"""The arguments that several commands share."""

import argparse
from pathlib import Path
from typing import Any


def add_env(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("env", metavar="ENV", help="sql, email, or your own as FILE.py:Class")
    add_data(parser)


def add_data(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data", metavar="PATH", help="what the environment works on, such as a database or a mail store"
    )
    parser.add_argument("--config", metavar="FILE", type=Path, help="a TOML file of settings")
    parser.add_argument("--set", metavar="NAME=VALUE", action="append", default=[], help="one setting; may be repeated")


def add_splits(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--tasks", metavar="FILE", help="training tasks: JSON Lines, JSON or CSV (default: generated)")
    parser.add_argument("--val-tasks", metavar="FILE", help="validation tasks (default: a tenth of the training tasks)")
    parser.add_argument("--eval-tasks", metavar="FILE", help="test tasks (default: generated, or a tenth of --tasks)")


def settings(arguments: argparse.Namespace, **flags: Any) -> dict[str, Any]:
    """The settings that the user gave: `--config`, then `--set`, then the `flags` that have a value."""
    from etude.core.settings import merge, require_known
    from etude.storage.config import parse_assignment, read_config

    layers = [read_config(arguments.config)] if arguments.config else []
    given = merge(*layers, *map(parse_assignment, arguments.set), {n: v for n, v in flags.items() if v is not None})
    require_known(given)
    return given
