"""Holds spans on disk until their traces are whole, and finds the calls that two tracers recorded side by side."""

import hashlib
import json
import sqlite3
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter

from etude.logs.database import as_json
from etude.logs.messages import call_of
from etude.logs.records import Record
from etude.logs.traces.spans import Span

_SCHEMA = """
CREATE TABLE spans (trace, start, place, span);
CREATE INDEX by_trace ON spans (trace, start);
CREATE TABLE traced (number INTEGER PRIMARY KEY, turn, id, name, start, end, trace_size, place, record);
CREATE INDEX by_turn ON traced (turn, start);
"""
# Two samples of one prompt may agree too. Those have ids that differ, or else spans of the same name.
_TWINS = """
SELECT trace_size, -number, record FROM traced
WHERE turn = :turn AND start > :start - 600 AND start < :end AND end > :start AND number != :number
AND iif(id != '' AND :id != '', id = :id, name != :name)
"""


class TraceStore:
    """Add all spans, then the records of each of the `traces`, and then read the `distinct_records`."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._db = database
        self._db.executescript(_SCHEMA)

    def add_span(self, span: Span, place: str) -> None:
        self._db.execute(
            "INSERT INTO spans VALUES (?, ?, ?, ?)", (span.trace, span.start, as_json(place), as_json(span))
        )

    def traces(self) -> Iterator[tuple[str, list[Span]]]:
        """Each trace's place, and its spans by their start. A trace that has nothing on models or tools is left out."""
        rows = self._db.execute("SELECT trace, place, span FROM spans ORDER BY trace, start, rowid")
        for trace, members in groupby(rows, itemgetter(0)):
            _, places, stored = zip(*members, strict=True)
            spans = [Span(*json.loads(span)) for span in stored]
            if any(name.startswith(("gen_ai.", "llm.")) for span in spans for name in span.attributes):
                yield f"{json.loads(places[0])}, trace {trace}", spans

    def add_records(self, records: Iterable[tuple[Span, Record]], trace_size: int, place: str) -> None:
        """Add the records of a trace that has so many spans, each with the span of its call."""
        for span, record in records:
            call = _last_turn(record), record.fields.get("id", ""), span.name, span.start, span.start + span.seconds
            row = *call, trace_size, as_json(place), as_json(vars(record))
            self._db.execute("INSERT INTO traced VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)", row)

    def distinct_records(self) -> Iterator[tuple[str, Record]]:
        """Each call once. Of a call's two records, that of the larger trace stays, with any tools of the other."""
        rows = self._db.cursor()
        rows.row_factory = sqlite3.Row
        for row in rows.execute("SELECT * FROM traced"):
            twins = self._db.execute(_TWINS, dict(row)).fetchall()
            if any(twin[:2] > (row["trace_size"], -row["number"]) for twin in twins):
                continue
            record = Record(**json.loads(row["record"]))
            for twin in (Record(**json.loads(stored)) for _, _, stored in twins):
                if twin.tools and (not record.tools or "tools" in record.gaps):
                    record.tools = twin.tools
                    record.gaps = [gap for gap in record.gaps if gap != "tools" or gap in twin.gaps]
            yield json.loads(row["place"]), record


def _last_turn(record: Record) -> bytes:
    """A digest of its reply and the message before that."""
    said = [
        (message["content"], [(call["id"], str(call_of(call))) for call in message.get("tool_calls", ())])
        for message in record.messages[-2:]
    ]
    return hashlib.blake2b(as_json(said).encode(), digest_size=12).digest()
