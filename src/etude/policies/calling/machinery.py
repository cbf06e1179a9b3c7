"""Tells a fault of the machinery from an error that the model's call caused. The model never sees the first kind."""

from collections.abc import Iterator

_OTHER_LOOP = "An async client or lock was first used outside Etude's event loop. Use it in tools and hooks alone."
_NESTED_LOOP = "Make the method an `async def`, and use `await`."
_OTHER_THREAD = "In a notebook, on a thread or with deterministic=false, each episode's sync code has its own thread."
_ADVICE = {
    "Event loop is closed": _OTHER_LOOP,
    "is bound to a different event loop": _OTHER_LOOP,
    "attached to a different loop": _OTHER_LOOP,
    "cannot be called from a running event loop": _NESTED_LOOP,
    "event loop is already running": _NESTED_LOOP,
    "while another loop is running": _NESTED_LOOP,
    "SQLite objects created in a thread": _OTHER_THREAD,
    "signal only works in main thread": _OTHER_THREAD,
    "There is no current event loop in thread": _OTHER_THREAD,
    "can't start new thread": "Lower concurrency.",
}
"""The advice for each fault, by the words of Python's own errors, which have no classes of their own."""


class MachineryFault(Exception):
    """A call failed for a reason that no action of the model caused. Its episode is unscored."""


def machinery_fault(error: BaseException) -> MachineryFault | None:
    """The fault behind an error, if there is one. Clients wrap the errors of their event loop in their own."""
    for cause in _causes(error):
        if isinstance(cause, MachineryFault):
            return cause
        # Other errors may quote the model's arguments, with which it could otherwise escape its score.
        if type(cause).__name__ in ("RuntimeError", "ProgrammingError") or str(cause).startswith("signal only"):
            for words, advice in _ADVICE.items():
                if words in str(cause):
                    return MachineryFault(f"{str(cause).rstrip('.')}. {advice}")
    return None


def _causes(error: BaseException) -> Iterator[BaseException]:
    waiting = [error]
    seen: set[int] = set()
    while waiting:
        cause = waiting.pop()
        if id(cause) not in seen:
            seen.add(id(cause))
            yield cause
            waiting += [link for link in (cause.__cause__, cause.__context__) if link is not None]
            if isinstance(cause, BaseExceptionGroup):
                waiting += cause.exceptions
