"""An email task's fields, as people write them in JSON or a spreadsheet."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

import etude
from etude.envs.email.mail.importer import owner_name

_NO_ANSWER = ("", "null")


def tidy(task: Any) -> dict[str, Any]:
    """The task with its known fields in one form. Others stay as they are."""
    given = task if isinstance(task, Mapping) else vars(task)
    fields = {re.sub(r"\s+", "_", str(name).strip().lower()): value for name, value in given.items()}
    question, answer = fields.get("question"), fields.get("answer")
    if not (isinstance(question, str) and question.strip()):
        raise etude.EtudeError(f"the task has no text in 'question'. Its fields are: {', '.join(fields)}.")
    if isinstance(answer, list | dict):
        raise etude.EtudeError("the task needs an 'answer': a text, or null if the mailbox has none.")
    if "answer" in fields:
        fields["answer"] = None if answer is None or str(answer).strip() in _NO_ANSWER else str(answer).strip()
    optional = {
        "message_ids": _ids(fields.pop("message_ids", None)),
        "inbox_address": owner_name(str(fields.pop("inbox_address", None) or "")),
        "query_date": str(fields.pop("query_date", None) or "").strip(),
    }
    try:
        last_moment(optional["query_date"])  # type: ignore[arg-type]
    except ValueError:
        raise etude.EtudeError(f"the query_date {optional['query_date']!r} is not a date like 2024-05-31.") from None
    return fields | {"question": question.strip()} | {k: v for k, v in optional.items() if v}


def moment(text: str) -> str:
    """An ISO date or time as the store writes it. Raises `ValueError`."""
    when = datetime.fromisoformat(text.strip().replace("/", "-"))
    try:
        return (when.astimezone(UTC).replace(tzinfo=None) if when.tzinfo else when).isoformat(" ", "seconds")
    except OverflowError as error:
        raise ValueError(error) from None


def last_moment(query_date: str) -> str:
    """A day counts to its end, and without one all mail is past."""
    if not query_date:
        return "9999"
    return moment(query_date) if len(query_date.strip()) > 10 else f"{moment(query_date)[:10]} 23:59:59"


def _ids(value: Any) -> list[str]:
    if isinstance(value, list | tuple):
        return [str(id) for id in value]
    return re.findall(r"<[^<>]+>|[^\s,;\[\]\"'<>]+", "" if value is None else str(value))
