"""Holds a log's records on disk while they are merged and grouped, so that memory doesn't grow with the log."""

import hashlib
import json
import sqlite3
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

from etude.core.episode import Episode
from etude.core.tools import as_text
from etude.logs.chat import Chat, as_episode, rate
from etude.logs.otel import Span
from etude.storage.atomic import json_line
from etude.storage.episodes import parse_episode

_SCHEMA = """
PRAGMA journal_mode = OFF;
PRAGMA synchronous = OFF;
PRAGMA cache_size = -32000;
CREATE TABLE records (number INTEGER PRIMARY KEY, size, digest, prefixes, task, id, place, is_last DEFAULT 1);
CREATE INDEX by_digest ON records (digest) WHERE is_last;
CREATE INDEX by_size ON records (size);
CREATE TABLE bodies (number INTEGER PRIMARY KEY, body);
CREATE TABLE facts (number INTEGER PRIMARY KEY, facts);
CREATE TABLE tasks (number INTEGER PRIMARY KEY, id UNIQUE);
CREATE INDEX by_task ON records (task) WHERE is_last;
CREATE INDEX by_episode ON records (id, size) WHERE is_last;
CREATE TABLE spans (trace, start, place, span);
CREATE INDEX by_trace ON spans (trace, start);
CREATE TABLE feedback (number INTEGER PRIMARY KEY, id, place, given, is_used DEFAULT 0);
CREATE INDEX by_id ON feedback (id);
CREATE TABLE ids (id PRIMARY KEY, uses) WITHOUT ROWID;
"""
_EXTENDED = """
SELECT number, size FROM records INDEXED BY by_digest WHERE digest = ? AND is_last AND (size, number) < (?, ?) LIMIT 1
"""
_SAME_TASK = "UPDATE records SET task = (SELECT task FROM records WHERE number = ?) WHERE number = ?"
_LONGEST = "SELECT number FROM records WHERE id = ? AND is_last ORDER BY size DESC, number DESC LIMIT 1"
_DIGEST_BYTES = 12


class Spool:
    def __init__(self, file: Path) -> None:
        self._db = sqlite3.connect(file)
        self._db.executescript(_SCHEMA)

    def close(self) -> None:
        self._db.close()

    def add_chat(self, chat: Chat, place: str) -> None:
        chain, digests = hashlib.blake2b(_json([chat.id, chat.task_id]).encode(), digest_size=_DIGEST_BYTES), []
        for message in chat.messages:
            calls = [(call["id"], *call["function"].values()) for call in message.get("tool_calls", ())]
            chain.update(_json([message["role"], message["content"], calls]).encode())
            digests.append(chain.digest())
        # Under one id, an equal record is the same episode again. Without one, it is another try at the task.
        prefixes = digests if chat.id else digests[:-1]
        body, facts = _json(chat.messages), _json(vars(chat) | {"messages": []})
        number = self._add(chat.group, chat.id, place, body, len(digests), digests[-1], b"".join(prefixes))
        self._db.execute("INSERT INTO facts VALUES (?, ?)", (number, facts))

    def add_episode(self, record: dict[str, Any], place: str) -> None:
        """One of Etude's own, which is checked as it leaves."""
        self._add(as_text(record["task_id"]), as_text(record.get("id", "")), place, json_line(record), 0, None, b"")

    def add_span(self, span: Span, place: str) -> None:
        self._db.execute("INSERT INTO spans VALUES (?, ?, ?, ?)", (span.trace, span.start, _json(place), _json(span)))

    def add_feedback(self, id: str, given: dict[str, Any], place: str) -> None:
        self._db.execute("INSERT INTO feedback (id, place, given) VALUES (?, ?, ?)", (id, _json(place), _json(given)))

    def traces(self) -> Iterator[tuple[str, list[Span]]]:
        """Each trace's place, and its spans by their start."""
        rows = self._db.execute("SELECT trace, place, span FROM spans ORDER BY trace, start, rowid")
        for trace, members in groupby(rows, lambda row: row[0]):
            own = list(members)
            yield f"{json.loads(own[0][1])}, trace {trace}", [Span(*json.loads(row[2])) for row in own]

    def merge(self) -> int:
        """Shortest first, each record takes in the longest one that it extends. Returns how many were taken in."""
        merged = 0
        for number, size, joined in self._db.execute(
            "SELECT number, size, prefixes FROM records ORDER BY size, number"
        ):
            for end in range(len(joined), 0, -_DIGEST_BYTES):
                if found := self._db.execute(_EXTENDED, (joined[end - _DIGEST_BYTES : end], size, number)).fetchone():
                    chat, earlier = self._facts(number), self._facts(found[0])
                    if earlier and chat:
                        earlier.spent = earlier.spent if found[1] < size or earlier.aliases != chat.aliases else {}
                        chat.absorb(earlier)
                        self._db.execute("UPDATE facts SET facts = ? WHERE number = ?", (_json(vars(chat)), number))
                    self._db.execute(_SAME_TASK, (found[0], number))
                    self._db.execute("UPDATE records SET is_last = 0 WHERE number = ?", found[:1])
                    merged += 1
                    break
        return merged

    def kept(self) -> Iterator[tuple[int, str]]:
        """Each episode's number and place. Those of a task are together, and tasks come as they first appeared."""
        rows = self._db.execute("SELECT number, place FROM records WHERE is_last ORDER BY task, number")
        return ((number, json.loads(place)) for number, place in rows)

    def episode(self, number: int, place: str) -> tuple[Episode, list[str]]:
        """With its faults."""
        [(body,)] = self._db.execute("SELECT body FROM bodies WHERE number = ?", [number])
        if not (chat := self._facts(number)):
            episode = parse_episode(body, place)
            return rate(episode, **given) if (given := self._feedback({episode.id})) else episode, []
        chat.messages = json.loads(body)
        # A discarded try or a side call shares its episode's id, and not its reward.
        is_main = chat.id and self._db.execute(_LONGEST, [chat.id]).fetchone() == (number,)
        vars(chat).update(self._feedback({*chat.aliases, *[chat.id] * bool(is_main)}))
        id = chat.id or next(iter(chat.aliases), f"log-{number}")
        counting = "INSERT INTO ids VALUES (?, 1) ON CONFLICT DO UPDATE SET uses = uses + 1 RETURNING uses"
        [(uses,)] = self._db.execute(counting, [id])
        return as_episode(chat, id if uses == 1 else f"{id}-{uses}"), [f"{place}: {fault}" for fault in chat.faults]

    def unused_feedback(self) -> Iterator[tuple[str, str]]:
        rows = self._db.execute("SELECT place, id FROM feedback WHERE NOT is_used")
        return ((json.loads(place), id) for place, id in rows)

    def _add(
        self, task: str, id: str, place: str, body: str | bytes, size: int, digest: bytes | None, prefixes: bytes
    ) -> int | None:
        self._db.execute("INSERT OR IGNORE INTO tasks (id) VALUES (?)", [task])
        number = self._db.execute("INSERT INTO bodies (body) VALUES (?)", [body]).lastrowid
        self._db.execute(
            "INSERT INTO records VALUES (?, ?, ?, ?, (SELECT number FROM tasks WHERE id = ?), ?, ?, 1)",
            (number, size, digest, prefixes, task, id, _json(place)),
        )
        return number

    def _facts(self, number: int) -> Chat | None:
        found = self._db.execute("SELECT facts FROM facts WHERE number = ?", [number]).fetchone()
        return Chat(**json.loads(found[0])) if found else None

    def _feedback(self, ids: set[str]) -> dict[str, Any]:
        """Later feedback wins."""
        query = "UPDATE feedback SET is_used = 1 WHERE id = ? RETURNING number, given"
        rows = sorted(row for id in ids for row in self._db.execute(query, [id]))
        return {name: value for _, given in rows for name, value in json.loads(given).items()}


def _json(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))
