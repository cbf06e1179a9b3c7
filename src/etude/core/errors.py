"""The errors that callers, environments and tools raise or catch."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from etude.core.redaction import scrub_error


class EtudeError(Exception):
    """Raised for bad input. The message names the place and the cause, and the command exits with status 2."""

    def __str__(self) -> str:
        return scrub_error(super().__str__())


class ToolError(Exception):
    """Raised by a tool to show the model exactly this message. The episode goes on."""


class SkipTask(Exception):
    """Raised by `Env.prepare` for a task that cannot be scored. The task is reported and left out.

    `success`, a reward, `constraints` or `metrics` may raise it too. That episode is then unscored, and is neither a
    success nor a failure.

    `reason` is shown to the user. A `broken` task also fails `etude check`.
    """

    def __init__(self, reason: str, *, broken: bool = False) -> None:
        super().__init__(reason)
        self.broken = broken


def unknown(kind: str, name: str, known: Iterable[str]) -> EtudeError:
    """The error for a name that doesn't exist, with the nearest one that does."""
    names = sorted(known)
    nearest = difflib.get_close_matches(name, names, n=1, cutoff=0.5)
    if nearest:
        return EtudeError(f"Unknown {kind} {name!r}. Did you mean {nearest[0]!r}?")
    return EtudeError(f"Unknown {kind} {name!r}. Choose from: {', '.join(names) or '(none)'}.")


def describe(error: BaseException) -> str:
    """An exception as one short text, for a message or an episode. It holds no secret."""
    return scrub_error(f"{type(error).__name__}: {error}") if str(error) else type(error).__name__


@contextmanager
def needing(extra: str, purpose: str) -> Iterator[None]:
    """Put this around the imports of an optional extra. A missing one becomes an error that says how to install it."""
    try:
        yield
    except ImportError as error:
        advice = f"Where Etude is installed, run: pip install 'etude[{extra}]'"
        raise EtudeError(f"{purpose} needs the extra `{extra}` ({error}). {advice}") from None
