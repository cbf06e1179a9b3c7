"""Gives a Responses request the history that the server held for it, from the log's other records in any order."""

import itertools
import json
import sqlite3
from collections.abc import Iterator

from etude.logs.chat import as_id, read_chat, time_of
from etude.logs.database import as_json
from etude.logs.messages import role_of
from etude.logs.records import Record
from etude.logs.spool import Spool
from etude.logs.values import UnreadableRecord

_SCHEMA = """
CREATE TABLE responses (id UNIQUE, record, instructions);
CREATE TABLE waiting (number INTEGER PRIMARY KEY, id, previous, conversation, place, record);
CREATE TABLE turns (number INTEGER PRIMARY KEY, conversation, id, time, UNIQUE (conversation, id));
CREATE INDEX by_response ON waiting (conversation, id);
CREATE INDEX by_previous ON waiting (previous);
"""
_ORDER_CONVERSATIONS = """
UPDATE waiting SET previous = ordered.earlier FROM (
    SELECT conversation, id, lag(id, 1, '') OVER (PARTITION BY conversation ORDER BY time, number) AS earlier FROM turns
) AS ordered WHERE (waiting.conversation, waiting.id) = (ordered.conversation, ordered.id) AND previous = ''
"""
_NEXT_RESPONSE = """
SELECT rowid, id, record, instructions FROM responses
WHERE rowid > ? AND EXISTS (SELECT 1 FROM waiting WHERE previous = responses.id) ORDER BY rowid LIMIT 1
"""
_TAKE = (
    "DELETE FROM waiting WHERE number = (SELECT min(number) FROM waiting WHERE previous = ?) RETURNING place, record"
)


class Chains:
    """Passes records on to the spool. One with a `previous_response_id` or a `conversation` waits for its history."""

    def __init__(self, database: sqlite3.Connection, spool: Spool) -> None:
        self._db = database
        self._spool = spool
        self._db.executescript(_SCHEMA)
        self._unnamed = itertools.count(1)

    def add(self, record: Record, place: str) -> None:
        if not (record.previous or record.conversation):
            self.add_whole(record, place)
            return
        if not record.previous:
            self._add_turn(record)
        links = as_id(record.fields.get("id")), as_id(record.previous), as_id(record.conversation)
        row = *links, as_json(place), as_json(vars(record))
        self._db.execute("INSERT INTO waiting VALUES (NULL, ?, ?, ?, ?, ?)", row)

    def _add_turn(self, record: Record) -> None:
        """Give the response its place in its conversation. It has one place, however many records show it."""
        conversation = as_id(record.conversation)
        is_answered = any(role_of(message) == "assistant" for message in record.messages[-1:])
        if not as_id(record.fields.get("id")):
            if not is_answered:  # such as a request that met a rate limit, and so added nothing to the conversation
                raise UnreadableRecord("its request got no response")
            record.fields["id"] = f"{conversation}-{next(self._unnamed)}"
        row = conversation, as_id(record.fields["id"]), time_of(record.fields)
        self._db.execute("INSERT OR IGNORE INTO turns VALUES (NULL, ?, ?, ?)", row)

    def add_whole(self, record: Record, place: str) -> None:
        """Add a record that has its history. Others may go on from it."""
        chat = read_chat(record)
        number = self._spool.add_chat(chat, place)
        id = as_id(record.fields.get("id"))
        if id and chat.messages[-1]["role"] == "assistant":
            self._db.execute("INSERT OR IGNORE INTO responses VALUES (?, ?, ?)", (id, number, record.instructions))

    def completed(self) -> Iterator[tuple[str, Record]]:
        """Each waiting record with its history. Pass it to `add_whole` at once, so that those after it can follow."""
        self._db.execute(_ORDER_CONVERSATIONS)
        yield from self._following("")  # the first of each conversation
        done = 0
        while found := self._db.execute(_NEXT_RESPONSE, [done]).fetchone():
            done, id, number, instructions = found
            history = self._spool.messages(number)[instructions:]
            for place, record in self._following(id):
                yield place, record.after(history)

    def broken(self) -> Iterator[str]:
        """A fault for each record whose history never came. Without it, a model would learn to answer from nothing."""
        for place, previous in self._db.execute("SELECT place, previous FROM waiting"):
            yield f"{json.loads(place)}: it goes on from the response {previous!r:.80}, whose history is not in the log"

    def _following(self, id: str) -> Iterator[tuple[str, Record]]:
        while taken := self._db.execute(_TAKE, [id]).fetchall():
            [(place, record)] = taken
            yield json.loads(place), Record(**json.loads(record) | {"previous": id})
