"""Holds a log's records on disk while they are merged and grouped, so that memory doesn't grow with the log."""

import hashlib
import json
import math
import sqlite3
from collections.abc import Iterator
from typing import Any, NamedTuple

from etude.core.episode import Episode, Message
from etude.core.task import fingerprint
from etude.core.tools import as_text
from etude.logs.chat import OPENS_ALIKE, LoggedChat
from etude.logs.database import as_json
from etude.logs.episodes import as_episode, rate
from etude.logs.examples import mark_given, questions
from etude.storage.atomic import json_line
from etude.storage.episodes import parse_episode

_SCHEMA = """
CREATE TABLE records (
    number INTEGER PRIMARY KEY, first, task_id, id, place, size DEFAULT 0, time DEFAULT 0, digest, prefixes DEFAULT x'',
    link, follows, task, is_last DEFAULT 1
);
CREATE INDEX by_digest ON records (digest, time) WHERE is_last;
CREATE INDEX by_link ON records (digest, link) WHERE link != '';
CREATE INDEX by_size ON records (size, time);
CREATE TABLE doubts (digest PRIMARY KEY, until) WITHOUT ROWID;
CREATE TABLE doubted_ids (id PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE questions (history, text, task, PRIMARY KEY (history, text, task)) WITHOUT ROWID;
CREATE TABLE histories (history PRIMARY KEY, questions) WITHOUT ROWID;
CREATE TABLE bodies (number INTEGER PRIMARY KEY, body);
CREATE TABLE facts (number INTEGER PRIMARY KEY, facts);
CREATE TABLE tasks (number INTEGER PRIMARY KEY, id UNIQUE);
CREATE INDEX by_task ON records (task) WHERE is_last;
CREATE INDEX by_episode ON records (id, size) WHERE is_last;
CREATE TABLE feedback (number INTEGER PRIMARY KEY, id, place, given, is_used DEFAULT 0);
CREATE INDEX by_id ON feedback (id);
CREATE TABLE ids (id PRIMARY KEY, uses) WITHOUT ROWID;
"""
_LINKED = "SELECT number, is_last FROM records WHERE digest = ? AND link = ? AND link != '' AND size < ? LIMIT 2"
_EXTENDED = """
SELECT number, time FROM records INDEXED BY by_digest
WHERE digest = :digest AND is_last AND time <= :until AND (size, time, number) < (:size, :time, :number)
ORDER BY time DESC LIMIT 2
"""
_DOUBT = "INSERT INTO doubts VALUES (?, ?) ON CONFLICT DO UPDATE SET until = max(until, excluded.until)"
_SAME_START = "UPDATE records SET first = min(first, (SELECT first FROM records WHERE number = ?)) WHERE number = ?"
_COUNT_QUESTIONS = """
INSERT INTO histories SELECT history, min(count(DISTINCT text), count(DISTINCT task)) FROM questions GROUP BY history
"""
_LONGEST = "SELECT number FROM records WHERE id = ? AND is_last ORDER BY size DESC, number DESC LIMIT 1"
_DIGEST_BYTES = 12


class _Record(NamedTuple):
    """`prefixes` joins the digests of its first message, its first two, and so on."""

    number: int
    size: int
    time: float
    prefixes: bytes
    id: str
    follows: str


class Spool:
    """A log's records in a database. Add them all, then `merge` and `group`, and then read each `episode`."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._db = database
        self._db.executescript(_SCHEMA)

    def add_chat(self, chat: LoggedChat, place: str) -> int:
        """Add a chat, and return its number. By digests of its prefixes, `merge` finds the records that it extends."""
        chain = hashlib.blake2b(as_json([chat.id, chat.task_id, chat.user]).encode(), digest_size=_DIGEST_BYTES)
        digests = []
        for message in chat.messages:
            calls = [(call["id"], *call["function"].values()) for call in message.get("tool_calls", ())]
            chain.update(as_json([message["role"], message["content"], calls]).encode())
            digests.append(chain.digest())
        # Under one id, an equal record is the same episode again. Without one, it is another try at the task.
        prefixes = digests if chat.id else digests[:-1]
        number = self._add(chat.task_id, chat.id, place, as_json(chat.messages))
        self._db.execute(
            "UPDATE records SET size = ?, time = ?, digest = ?, prefixes = ?, link = ?, follows = ? WHERE number = ?",
            (len(digests), chat.time, digests[-1], b"".join(prefixes), chat.link, chat.follows, number),
        )
        self._keep_facts(number, chat)
        for question in questions(chat.messages):
            if question.end < len(chat.messages):  # a closing "Thanks" is no task
                task = chat.task_id or (fingerprint(chat.task) if chat.task else question.text)
                row = question.history, question.text, task
                self._db.execute("INSERT OR IGNORE INTO questions VALUES (?, ?, ?)", row)
        return number

    def messages(self, number: int) -> list[Message]:
        """The messages of a chat that was added."""
        messages: list[Message] = json.loads(self._body(number))
        return messages

    def add_episode(self, record: dict[str, Any], place: str) -> None:
        """Add one of Etude's own episodes. It is checked only when `episode` reads it."""
        self._add(as_text(record["task_id"]), as_text(record.get("id", "")), place, json_line(record))

    def add_feedback(self, id: str, given: dict[str, Any], place: str) -> None:
        """Add a reward or a success for the episode or completion with this id."""
        self._db.execute(
            "INSERT INTO feedback (id, place, given) VALUES (?, ?, ?)", (id, as_json(place), as_json(given))
        )

    def merge(self) -> int:
        """Shortest first, each record takes in the longest one that it extends. Returns how many were taken in."""
        merged = 0
        query = "SELECT number, size, time, prefixes, id, follows FROM records ORDER BY size, time, number"
        for record in map(_Record._make, self._db.execute(query)):
            if found := self._extended_by(record):
                self._join(record, *found)
                merged += 1
        return merged

    def _extended_by(self, record: _Record) -> tuple[int, bool] | None:
        """The number of the record that it goes on from, and whether that is certain.

        Two chats that open alike leave equal records. Links and times tell them apart, where the log has those.
        """
        for end in range(len(record.prefixes), 0, -_DIGEST_BYTES):
            digest = record.prefixes[end - _DIGEST_BYTES : end]
            if record.follows and not record.id:
                linked = self._db.execute(_LINKED, (digest, record.follows, record.size)).fetchall()
                if len(linked) == 1:
                    [(number, is_free)] = linked
                    return (number, True) if is_free else None
            for until in (record.time, math.inf):  # clocks may be off, or missing
                found = self._db.execute(_EXTENDED, record._asdict() | {"digest": digest, "until": until}).fetchall()
                if not found:
                    continue
                number, time = found[0]
                if len(found) > 1:
                    self._db.execute(_DOUBT, (digest, time))
                return number, bool(record.id) or not self._is_in_doubt(record, end // _DIGEST_BYTES, digest, time)
        return None

    def _is_in_doubt(self, record: _Record, size: int, digest: bytes, time: float) -> bool:
        """Whether a shorter record of this size, digest and time could be of another chat than `record`."""
        if self._db.execute("SELECT 1 FROM doubts WHERE digest = ? AND until >= ?", (digest, time)).fetchone():
            return True
        chat = self._facts(record.number)
        return chat is not None and size in chat.resumed_at

    def _join(self, record: _Record, number: int, is_certain: bool) -> None:
        chat = self._facts(record.number)
        earlier = self._facts(number)
        if chat and earlier:
            [(size,)] = self._db.execute("SELECT size FROM records WHERE number = ?", [number])
            if size == record.size and earlier.aliases == chat.aliases:  # the same record again cost nothing more
                earlier.spent = {}
            if not is_certain:
                self._db.executemany("INSERT OR IGNORE INTO doubted_ids VALUES (?)", zip(earlier.aliases))
            chat.absorb(earlier, is_certain)
            self._keep_facts(record.number, chat)
        self._db.execute(_SAME_START, (number, record.number))
        self._db.execute("UPDATE records SET is_last = 0 WHERE number = ?", [number])

    def group(self) -> None:
        """Give each merged conversation its task, and mark its examples."""
        self._db.execute(_COUNT_QUESTIONS)
        for number, task_id in self._db.execute("SELECT number, task_id FROM records WHERE is_last ORDER BY first"):
            group = task_id
            if chat := self._facts(number):
                messages = self.messages(number)
                prompt = mark_given(messages, chat.given, self._count_questions)
                group = task_id or fingerprint([chat.task, prompt])
                chat.group = group
                self._keep_facts(number, chat)
                if any(message.get("given") for message in messages):
                    self._db.execute("UPDATE bodies SET body = ? WHERE number = ?", (as_json(messages), number))
            self._db.execute("INSERT OR IGNORE INTO tasks (id) VALUES (?)", [group])
            self._db.execute(
                "UPDATE records SET task = (SELECT number FROM tasks WHERE id = ?) WHERE number = ?", (group, number)
            )

    def kept(self) -> Iterator[tuple[int, str]]:
        """Each episode's number and place. Those of a task are together, and tasks come as they first appeared."""
        rows = self._db.execute("SELECT number, place FROM records WHERE is_last ORDER BY task, number")
        return ((number, json.loads(place)) for number, place in rows)

    def episode(self, number: int, place: str) -> tuple[Episode, list[str]]:
        """The episode of a record that was `kept`, with any feedback applied, and the faults of its records."""
        body = self._body(number)
        chat = self._facts(number)
        if chat is None:  # one of Etude's own episodes
            episode = parse_episode(body, place)
            if feedback := self._feedback({episode.id}):
                rate(episode, **feedback)
            return episode, []
        chat.messages = json.loads(body)
        # A discarded try or a side call shares its episode's id, and not its reward.
        is_main = chat.id and self._db.execute(_LONGEST, [chat.id]).fetchone() == (number,)
        feedback = self._feedback({*chat.aliases, chat.id} if is_main else set(chat.aliases))
        chat.reward = feedback.get("reward", chat.reward)
        chat.success = feedback.get("success", chat.success)
        id = chat.id or next(iter(chat.aliases), f"log-{number}")
        counting = "INSERT INTO ids VALUES (?, 1) ON CONFLICT DO UPDATE SET uses = uses + 1 RETURNING uses"
        [(uses,)] = self._db.execute(counting, [id])
        if uses > 1:
            id = f"{id}-{uses}"
        return as_episode(chat, id), [f"{place}: {fault}" for fault in chat.faults]

    def unused_feedback(self) -> Iterator[str]:
        """A fault for each piece of feedback that reached no episode."""
        query = "SELECT place, id, id IN doubted_ids FROM feedback WHERE NOT is_used"
        for place, id, is_doubted in self._db.execute(query):
            cause = OPENS_ALIKE if is_doubted else "is no episode here"
            yield f"{json.loads(place)}: feedback on {id!r:.80}, which {cause}"

    def _add(self, task_id: str, id: str, place: str, body: str | bytes) -> int:
        [(number,)] = self._db.execute("INSERT INTO bodies (body) VALUES (?) RETURNING number", [body])
        self._db.execute(
            "INSERT INTO records (number, first, task_id, id, place) VALUES (?, ?, ?, ?, ?)",
            (number, number, task_id, id, as_json(place)),
        )
        return int(number)

    def _body(self, number: int) -> Any:
        return self._db.execute("SELECT body FROM bodies WHERE number = ?", [number]).fetchone()[0]

    def _count_questions(self, history: bytes) -> int:
        found = self._db.execute("SELECT questions FROM histories WHERE history = ?", [history]).fetchone()
        return int(found[0]) if found else 0

    def _keep_facts(self, number: int, chat: LoggedChat) -> None:
        self._db.execute("INSERT OR REPLACE INTO facts VALUES (?, ?)", (number, as_json(vars(chat) | {"messages": []})))

    def _facts(self, number: int) -> LoggedChat | None:
        found = self._db.execute("SELECT facts FROM facts WHERE number = ?", [number]).fetchone()
        return LoggedChat(**json.loads(found[0])) if found else None

    def _feedback(self, ids: set[str]) -> dict[str, Any]:
        """The feedback on any of these ids, which is marked as used. Later feedback wins."""
        query = "UPDATE feedback SET is_used = 1 WHERE id = ? RETURNING number, given"
        rows = sorted(row for id in ids for row in self._db.execute(query, [id]))
        return {name: value for _, given in rows for name, value in json.loads(given).items()}
