"""Finds an environment class from its name, and gives a class the name that finds it again."""

import hashlib
import importlib
import importlib.util
import inspect
import logging
import os
import sys
import traceback
from collections.abc import Mapping
from contextvars import ContextVar
from pathlib import Path
from types import ModuleType

from etude.core.env import Env
from etude.core.errors import EtudeError, describe, unknown
from etude.policies.calling.exits import Exited, exits_as_errors
from etude.rollout.own_agent.env import AgentFunction, as_env

BUILT_IN = {
    "sql": "etude.envs.sql:SqlEnv",
    "email": "etude.envs.email:EmailEnv",
    "travel": "etude.envs.travel:TravelEnv",
    "booking": "etude.envs.travel:BookingEnv",
    "mcp": "etude.envs.mcp:McpEnv",
    "lockers": "etude.envs.lockers:LockersEnv",
}

log = logging.getLogger("etude")

SUITES = {
    "reasoning-gym": "etude.envs.suites.reasoning_gym:reasoning_gym_env",
    "textarena": "etude.envs.suites.textarena:textarena_env",
    "tau-bench": "etude.envs.suites.tau_bench:tau_bench_env",
}
"""By outside suite, the function that makes the environment `SUITE:MEMBER` from the member's name."""

_FILE_MODULE = "etude_env_"
_GUARD = 'Put the code of a script under `if __name__ == "__main__":`.'
_importing: ContextVar[str | None] = ContextVar("importing", default=None)

EnvLike = str | type[Env] | AgentFunction


class _TrainsOnImport(EtudeError):
    """A file called `etude.train` while Etude imported it."""


def find_env(env: EnvLike) -> type[Env]:
    """The class that a built-in name, `SUITE:MEMBER`, `FILE.py:NAME` or `module:NAME` names. A function gets one."""
    found = find_class(env, "environment", BUILT_IN, (Env,)) if isinstance(env, str) else env
    if callable(found) and not isinstance(found, type):
        return as_env(found)
    if not (isinstance(found, type) and issubclass(found, Env)):
        raise EtudeError(f"{env} is not a subclass of etude.Env, or an agent's function.")
    return found


def find_class(given: str, kind: str, built_in: Mapping[str, str], bases: tuple[type, ...]) -> object:
    """Whatever the name leads to. `bases` only choose the classes that an error suggests."""
    suite, _, member = given.partition(":")
    if suite in SUITES and Env in bases:
        if not member:
            raise EtudeError(f"{suite} is a suite. Name one of its members, as {suite}:NAME.")
        place, _, name = SUITES[suite].partition(":")
        return getattr(importlib.import_module(place), name)(member)
    place, _, name = built_in.get(given, given).rpartition(":")
    if not place:
        raise EtudeError(f"{unknown(kind, given, built_in)} Name your own as FILE.py:Class.")
    module = _import(place, name)
    if not hasattr(module, name):
        classes = (n for n, value in vars(module).items() if isinstance(value, type) and issubclass(value, bases))
        raise EtudeError(f"{place}: {unknown('class', name, classes)}")
    return getattr(module, name)


def names_env(name: str) -> bool:
    """Whether the name is that of an environment, and not of a folder."""
    return name in BUILT_IN or ":" in name or not (os.sep in name or os.path.exists(name))  # noqa: PTH110


def env_name(env: type[Env]) -> str:
    """The name by which `find_env` finds this class again."""
    if "etude_name" in vars(env):  # a member of a suite, and not a user's subclass of one
        return str(vars(env)["etude_name"])
    dotted = f"{env.__module__}:{env.__name__}"
    for name, target in BUILT_IN.items():
        if dotted.startswith(target.partition(":")[0]) and env is find_env(target):
            return name
    try:
        return dotted if "." in env.__module__ else f"{Path(inspect.getfile(env)).resolve()}:{env.__name__}"
    except (TypeError, OSError):  # a class from a notebook has no file
        return dotted


def portable(env: EnvLike) -> EnvLike:
    """What another process needs to find the environment.

    That process cannot import a module that was read from `FILE.py`, so a class from such a file goes by its name.
    So does a member of a suite, whose class no module holds.
    """
    if isinstance(env, str):
        place, _, name = env.rpartition(":")
        return f"{Path(place).resolve()}:{name}" if place.endswith(".py") else env
    from_file = str(getattr(env, "__module__", "")).startswith(_FILE_MODULE)
    from_suite = isinstance(env, type) and "etude_name" in vars(env)
    return env_name(find_env(env)) if from_file or from_suite else env


def refuse_training_on_import() -> None:
    """A script that is imported for one of its classes must not start its training again."""
    if place := _importing.get():
        raise _TrainsOnImport(f"{place} calls `etude.train` when it is imported. {_GUARD}")


def _import(place: str, wanted: str) -> ModuleType:
    outer = _importing.set(place)
    try:
        with exits_as_errors():
            if place.endswith(".py"):
                return _import_file(Path(place).resolve(), wanted)
            return importlib.import_module(place)
    except EtudeError:
        raise
    except Exception as error:
        raised: BaseException = error
        advice = ""
        if isinstance(error, Exited):
            raised = error.__cause__ or error
            advice = f". {_GUARD}"
        frames = [frame for frame in traceback.extract_tb(raised.__traceback__) if frame.filename.endswith(place)]
        line = f", line {frames[-1].lineno}" if frames else ""
        raise EtudeError(f"{place}{line}: cannot be imported. {describe(error)}{advice}") from error
    finally:
        _importing.reset(outer)


def _import_file(path: Path, wanted: str) -> ModuleType:
    """A script that trains is run up to that call, which is enough if it has defined the name `wanted` by then."""
    name = f"{_FILE_MODULE}{hashlib.sha256(bytes(path)).hexdigest()[:12]}"
    if name in sys.modules:
        return sys.modules[name]
    spec = importlib.util.spec_from_file_location(name, path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise EtudeError(f"{path}: no such file.")
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # so that it can import its neighbours, as a script can
    module = importlib.util.module_from_spec(spec)
    sys.modules[name] = module
    try:
        spec.loader.exec_module(module)
    except _TrainsOnImport as error:
        if not hasattr(module, wanted):
            del sys.modules[name]
            raise
        log.warning("%s It was run only up to that call.", error)
    except BaseException:
        del sys.modules[name]
        raise
    return module
