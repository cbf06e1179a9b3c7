"""An email task's fields, as people write them in JSON or a spreadsheet."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

import etude
from etude.envs.email.mail.importer import owner_name

_NO_ANSWER = ("", "null")


def tidy(task: Any) -> dict[str, Any]:
    """Return the task with its known fields in one form. Other fields stay as they are."""
    given = task if isinstance(task, Mapping) else vars(task)
    fields = {re.sub(r"\s+", "_", str(name).strip().lower()): value for name, value in given.items()}
    question = fields.get("question")
    answer = fields.get("answer")
    if not (isinstance(question, str) and question.strip()):
        raise etude.EtudeError(f"the task has no text in 'question'. Its fields are: {', '.join(fields)}.")
    if isinstance(answer, list | dict):
        raise etude.EtudeError("the task needs an 'answer': a text, or null if the mailbox has none.")
    if "answer" in fields:
        fields["answer"] = None if answer is None or str(answer).strip() in _NO_ANSWER else str(answer).strip()
    message_ids = _ids(fields.pop("message_ids", None))
    withheld = _ids(fields.pop("withheld", None))
    inbox_address = owner_name(str(fields.pop("inbox_address", None) or ""))
    query_date = str(fields.pop("query_date", None) or "").strip()
    try:
        last_moment(query_date)
    except ValueError:
        raise etude.EtudeError(f"the query_date {query_date!r} is not a date like 2024-05-31.") from None
    optional = {
        "message_ids": message_ids,
        "withheld": withheld,
        "inbox_address": inbox_address,
        "query_date": query_date,
    }
    return fields | {"question": question.strip()} | {name: value for name, value in optional.items() if value}


def moment(text: str) -> str:
    """Return an ISO date or time as the store writes it, in UTC. Raises `ValueError` if it is neither."""
    when = datetime.fromisoformat(text.strip().replace("/", "-"))
    try:
        if when.tzinfo:
            when = when.astimezone(UTC).replace(tzinfo=None)
    except OverflowError as error:
        raise ValueError(error) from None
    return when.isoformat(" ", "seconds")


def last_moment(query_date: str) -> str:
    """Return the last moment whose mail a task sees. A day counts to its end, and without a date all mail is seen."""
    if not query_date:
        return "9999"
    return moment(query_date) if len(query_date.strip()) > 10 else f"{moment(query_date)[:10]} 23:59:59"


def _ids(value: Any) -> list[str]:
    if isinstance(value, list | tuple):
        return [str(id) for id in value]
    return re.findall(r"<[^<>]+>|[^\s,;\[\]\"'<>]+", "" if value is None else str(value))
