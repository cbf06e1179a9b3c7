"""Optional dependencies. One that is missing becomes an error that gives the command to install it."""

from collections.abc import Iterator
from contextlib import contextmanager

from etude.core.errors import EtudeError


@contextmanager
def needing(extra: str, purpose: str) -> Iterator[None]:
    """Around the imports of an extra."""
    try:
        yield
    except ImportError as error:
        advice = f"Where Etude is installed, run: pip install 'etude[{extra}]'"
        raise EtudeError(f"{purpose} needs the extra `{extra}` ({error}). {advice}") from None
