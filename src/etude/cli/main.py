"""Parses the command line, runs one command, and turns its outcome into an exit status.

0 is done, 1 is a check that found a failure, and 2 is bad input. With `--json`, standard output carries one JSON
object and nothing else, whatever an environment prints.
"""

import argparse
import contextlib
import io
import json
import logging
import os
import signal
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import ModuleType
from typing import NoReturn

import etude
from etude.cli import (
    ask,
    audit,
    calibrate,
    check,
    design,
    evaluate,
    export,
    gate,
    import_logs,
    import_mail,
    play,
    replay,
    review,
    reward_model,
    score,
    serve,
    study,
    tasks,
    train,
    travel_export,
    travel_score,
    view,
)
from etude.cli.output import Outcome
from etude.core.errors import EtudeError
from etude.core.redaction import remember_secrets, scrub_error
from etude.policies.calling.exits import Exited, exits_as_errors

_COMMANDS = {
    "train": train,
    "eval": evaluate,
    "check": check,
    "play": play,
    "ask": ask,
    "calibrate": calibrate,
    "tasks": tasks,
    "score": score,
    "reward-model": reward_model,
    "audit": audit,
    "replay": replay,
    "gate": gate,
    "study": study,
    "design": design,
    "review": review,
    "serve": serve,
    "view": view,
    "export": export,
}
_FAMILIES = {
    "import": ("Bring in mail or logs.", {"mail": import_mail, "logs": import_logs}),
    "travel": ("Score or export TravelPlanner plans.", {"score": travel_score, "export": travel_export}),
}
_RESUMABLE = (train.run, study.run, design.run, tasks.run, import_mail.run)


class _Terminated(KeyboardInterrupt):
    """SIGTERM, which unwinds as Ctrl-C does."""


class _RedactingParser(argparse.ArgumentParser):
    """Keeps secrets out of its errors, which quote the command line."""

    def error(self, message: str) -> NoReturn:
        super().error(scrub_error(message))


def build_parser() -> argparse.ArgumentParser:
    """The parser of every command. A command's module has `add_arguments` and `run`, and its docstring is its help."""
    parser = _RedactingParser(
        prog="etude",
        description="Train small tool-using LLM agents with reinforcement learning.",
        epilog="Start with `etude train sql`.",
    )
    parser.add_argument("--version", action="version", version=f"etude {etude.__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, (summary, modules) in _FAMILIES.items():
        kinds = commands.add_parser(name, help=summary).add_subparsers(metavar="KIND", required=True)
        _add_commands(kinds.add_parser, modules)
    _add_commands(commands.add_parser, _COMMANDS)
    return parser


def _add_commands(add_parser: Callable[..., argparse.ArgumentParser], modules: Mapping[str, ModuleType]) -> None:
    for name, module in modules.items():
        command = add_parser(name, help=module.__doc__, description=module.__doc__, allow_abbrev=False)
        module.add_arguments(command)
        command.add_argument("--json", action="store_true", help="print one JSON object, and nothing else")
        command.set_defaults(command_name=name, command=module.run)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv`, by default that of the process, and return its exit status."""
    remember_secrets(list(sys.argv[1:] if argv is None else argv))
    arguments = build_parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a terminal may lack a character that a mail or a model has
        sys.stdout.reconfigure(errors="backslashreplace")
    failed = False
    try:
        for outcome in _outcomes(arguments):
            if arguments.json and outcome.data is not None:
                print(json.dumps(outcome.data))
            else:
                outcome.show()
            sys.stdout.flush()
            failed = failed or outcome.failed
    except (EtudeError, OSError, Exited) as error:
        if isinstance(error, BrokenPipeError):  # the reader, such as `head`, has seen enough
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 141
        print(f"etude: {scrub_error(str(error))}", file=sys.stderr)
        return 2
    except KeyboardInterrupt as stop:
        advice = " Run the same command to go on." if arguments.command in _RESUMABLE else ""
        print(f"etude: stopped.{advice}", file=sys.stderr)
        return 128 + (signal.SIGTERM if isinstance(stop, _Terminated) else signal.SIGINT)
    return 1 if failed else 0


def _outcomes(arguments: argparse.Namespace) -> Iterator[Outcome]:
    """A command returns its outcome, or an iterator of them if each is to be shown as soon as it is known."""
    with _running_command():
        result = arguments.command(arguments)
    pending = result if isinstance(result, Iterator) else iter([result])
    while True:
        with _running_command():
            outcome = next(pending, None)
        if outcome is None:
            return
        yield outcome


@contextlib.contextmanager
def _running_command() -> Iterator[None]:
    with _messages(), _terminable(), _stdout_to_stderr(), exits_as_errors():
        yield


@contextlib.contextmanager
def _messages() -> Iterator[None]:
    """Print Etude's log on standard error, without secrets."""

    class Handler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            # The stream is looked up each time, since a live bar replaces it.
            print(scrub_error(self.format(record)), file=sys.stderr)

    log = logging.getLogger("etude")
    handler = Handler()
    log.addHandler(handler)
    log.setLevel(logging.DEBUG if os.environ.get("ETUDE_DEBUG") else logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)


@contextlib.contextmanager
def _terminable() -> Iterator[None]:
    """Make SIGTERM stop a command as cleanly as Ctrl-C does."""

    def terminate(*_: object) -> None:
        raise _Terminated

    before = signal.signal(signal.SIGTERM, terminate)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


@contextlib.contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Send standard output to standard error, also that of native code and child processes."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)
