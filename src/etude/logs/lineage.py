"""Finds the completion that a request goes on from, which its text cannot tell where two chats open alike."""

import threading
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass

_REMEMBERED = 1024


@dataclass
class _Seen:
    message: object
    """Held so that no other object gets its `id`."""
    completion: str | None


class Lineage:
    """An agent keeps a chat as message objects, and sends the same objects again. They are known by their identity."""

    def __init__(self) -> None:
        self._seen: OrderedDict[int, _Seen] = OrderedDict()
        self._lock = threading.Lock()

    def add(self, message: object, completion: str) -> None:
        """Note that `message` ended the completion's request, or is its reply. If chats share it, it tells nothing."""
        with self._lock:
            is_shared = self._seen.pop(id(message), None) is not None
            self._seen[id(message)] = _Seen(message, None if is_shared else completion)
            if len(self._seen) > _REMEMBERED:
                self._seen.popitem(last=False)

    def last_completion(self, messages: Sequence[object]) -> str | None:
        """The id of the completion that a request with these messages goes on from, if that is known."""
        with self._lock:
            known = (self._seen[id(message)] for message in reversed(messages[:-1]) if id(message) in self._seen)
            return next((seen.completion for seen in known), None)
