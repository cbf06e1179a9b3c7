"""Small mails to import, and a way to play the agent by hand."""

import json
from itertools import count

import etude
from etude.envs.email import import_mail

ANN = "ann@example.com"
_serial = count()


def raw(subject="Hello", body="Hi there.", sender="Bob Ray <bob@example.com>", to=ANN, day=1, **headers):
    fields = {"From": sender, "To": to, "Subject": subject, "Date": f"Mon, {day} Apr 2024 09:00:00 +0000"}
    fields |= {"Message-ID": f"<{next(_serial)}@example.com>"} | {k.replace("_", "-"): v for k, v in headers.items()}
    return ("".join(f"{name}: {value}\n" for name, value in fields.items() if value) + f"\n{body}\n").encode()


def mbox(*messages):
    return b"".join(b"From MAILER-DAEMON Mon Apr  1 09:00:00 2024\n" + message + b"\n" for message in messages)


def store(folder, *messages, owner=ANN):
    (folder / "in.mbox").write_bytes(mbox(*messages))
    import_mail(folder / "in.mbox", folder / "mail.sqlite", owner=owner)
    return folder / "mail.sqlite"


def play(data, *moves, task=(), **settings):
    task = {"question": "When is it?", "answer": "May 3", "inbox_address": ANN} | dict(task)
    return etude.roll_out("email", [task], etude.ScriptedPolicy(moves), data=data, group_size=1, **settings)[0][0]


def result(data, tool, task=(), **arguments):
    return play(data, (tool, arguments), task=task).steps[0].result


def found(data, query, task=(), **filters):
    """The ids that a search lists."""
    lines = result(data, "search", task, query=query, **filters).splitlines()
    assert not lines[0].startswith("Error"), lines
    return [int(line.partition(".")[0]) for line in lines if line[0].isdigit()]


def reply(content=None, **calls):
    """An endpoint's answer."""
    listed = [
        {"id": "1", "type": "function", "function": {"name": n, "arguments": json.dumps(a)}} for n, a in calls.items()
    ]
    message = {"role": "assistant", "content": content, "tool_calls": listed or None}
    return 200, {"choices": [{"index": 0, "finish_reason": "stop", "message": message}]}
