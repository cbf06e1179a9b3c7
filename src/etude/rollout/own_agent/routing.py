"""Sends each call of a shared client to the episode that made it.

A client that a module holds has one address for all episodes, and a request says nothing of its task. Only the caller's
context knows that. So importing this module wraps the method with which every client of the `openai` package makes a
request's URL. It changes a URL only if that is on loopback and has the path `POLICY_PATH`, and only during a batch.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from openai._base_client import BaseClient

from etude.core.errors import EtudeError
from etude.policies.openai_api.addresses import POLICY_PATH, POLICY_URL, is_loopback

_ROUTED_PATH = re.compile(rf"(?P<secret>/[\w-]+)?{POLICY_PATH}(?P<route>/.*)")

_in_play: set[str] = set()
"""The base URL of each episode that is being played."""
_own_url: ContextVar[str] = ContextVar("own_url")
_is_policys_call: ContextVar[bool] = ContextVar("is_policys_call", default=False)


@contextmanager
def routed_to(url: str) -> Iterator[None]:
    """Give the episode at `url` the calls of this task, and of the tasks and threads that inherit its context."""
    outer = _own_url.set(url)
    _in_play.add(url)
    try:
        yield
    finally:
        _in_play.discard(url)
        _own_url.reset(outer)


def leave_unrouted() -> None:
    """The policy may itself be an endpoint at such an address, so the calls that it makes go where they say."""
    _is_policys_call.set(True)


def _routed_url(client: BaseClient[Any, Any], path: str) -> Any:
    url = _plain_url(client, path)
    found = _ROUTED_PATH.fullmatch(url.raw_path.decode())
    if not (found and is_loopback(url.host)) or _is_policys_call.get():
        return url
    own = _own_url.get(None)
    if own is not None and own in _in_play:
        return type(url)(own + found["route"])
    if found["secret"] or (own is None and not _in_play):
        return url
    # Sent as it is, the call might be answered by a running `etude serve`, and so would never be trained.
    raise EtudeError(
        f"A call to {POLICY_URL} came from no episode that is in play. Make it in the agent's own task, "
        "or on a thread that inherits its context, as with `asyncio.to_thread`."
    )


_plain_url = BaseClient._prepare_url  # noqa: SLF001
BaseClient._prepare_url = _routed_url  # type: ignore[method-assign, assignment]  # noqa: SLF001
