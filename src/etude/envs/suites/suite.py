"""What the adapters to outside suites share: a name, the suite's own options, and a split that follows from a task."""

import difflib
import functools
import hashlib
import importlib
from collections.abc import Callable, Iterable, Mapping
from types import ModuleType
from typing import Any, ClassVar, TypeVar

import etude

Value = TypeVar("Value")

_TEST_SHARE = 0.1


class SuiteEnv(etude.Env):
    """One member of an outside suite, such as one game. Its class is made when the member is named."""

    etude_base_class = True

    etude_name: ClassVar[str]
    """The name that finds this class again, as `SUITE:MEMBER`."""
    etude_option_types: ClassVar[Mapping[str, Any]] = {}
    """The type of each of the suite's own options."""
    suite_options: ClassVar[Mapping[str, Any]] = {}
    """The values that the user gave for those options."""

    presets: ClassVar[Mapping[str, Mapping[str, float]]] = {"partial": {"score": 1.0}}


def cached_for_class(function: Callable[[Any], Value]) -> Callable[[Any], Value]:
    """Keep what a function gives for the latest environment classes. Each set of options has a class of its own."""
    return functools.lru_cache(maxsize=4)(function)


def import_extra(module: str, extra: str) -> ModuleType:
    """Import a suite's package. If it is missing, the error gives the command that installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        advice = f"Where Etude is installed, run: pip install 'etude[{extra}]'"
        raise etude.EtudeError(f"This environment needs the extra `{extra}` ({error}). {advice}") from None


def require_member(kind: str, name: str, known: Iterable[str]) -> None:
    """Refuse a name that the suite doesn't have, and suggest the nearest ones."""
    names = sorted(known)
    if name not in names:
        nearest = difflib.get_close_matches(name, names, n=3, cutoff=0)
        raise etude.EtudeError(f"Unknown {kind} {name!r}. The nearest are: {', '.join(nearest)}.")


def text_digest(text: str) -> str:
    """A digest that ignores letter case and spacing, as Etude does when it compares tasks."""
    return hashlib.sha256(" ".join(text.casefold().split()).encode(errors="replace")).hexdigest()[:16]


def split_of(digest: str) -> str:
    """The split of the task that has this digest. No seed or option can move a task to the other one."""
    return "test" if int(digest, 16) / 16 ** len(digest) < _TEST_SHARE else "train"
