"""The import of a large generated mbox, and the time of a search in it.

Words follow Zipf's law over a vocabulary of 100,000, as in real text. A query is 1 to 5 words of a random mail, so
common words are common in queries too. A third of the queries have a filter.
"""

import argparse
import json
import random
import tempfile
import time
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from itertools import accumulate, product
from pathlib import Path
from statistics import quantiles

from benchmarks.process import Figures, apart
from etude.envs.email import EmailEnv, import_mail

_OWNER = "owner@example.com"
_SYLLABLES = [a + b for a in "bdfgklmnprstvz" for b in "aiou"]
_WORDS = random.Random(0).sample(list(map("".join, product(_SYLLABLES, repeat=3))), 100_000)
_ZIPF = list(accumulate(1 / rank for rank in range(1, len(_WORDS) + 1)))
_START = datetime(2015, 1, 1, tzinfo=UTC)
_QUERIES = 1000


def write_mbox(path: Path, count: int) -> None:
    """Bodies have 20 to 200 words, and one in ten is HTML."""
    stream = random.Random(0)
    with path.open("w") as file:
        for number in range(count):
            words = stream.choices(_WORDS, cum_weights=_ZIPF, k=stream.randint(24, 204))
            lines = [" ".join(words[start : start + 10]) for start in range(4, len(words), 10)]
            kind = "html" if number % 10 == 0 else "plain"
            body = "<br>\n".join(lines) if kind == "html" else "\n".join(lines)
            person = int(2000 ** stream.random())
            file.write(
                f"From x Thu Jan  1 00:00:00 2015\nMessage-ID: <{number}.{stream.getrandbits(32)}@example.com>\n"
                f"Date: {format_datetime(_START + timedelta(minutes=10 * number))}\n"
                f"From: Person{person} <p{person}@example.com>\nTo: {_OWNER}\nSubject: {' '.join(words[:4])}\n"
                f"Content-Type: text/{kind}; charset=utf-8\n\n{body}\n\n"
            )


def importing(source: Path, store: Path) -> Figures:
    started = time.perf_counter()
    imported = import_mail(source, store).imported
    return {"mails": imported, "seconds": time.perf_counter() - started, "store_gb": store.stat().st_size / 1e9}


def searching(store: Path, count: int) -> Figures:
    """Through the agent's own tool, with its listing."""
    stream = random.Random(0)
    times = []
    for _ in range(_QUERIES):
        env = EmailEnv({"question": "?"}, store)
        mail = env.mailbox.store.mail(stream.randint(1, count))
        query = " ".join(stream.sample(mail.body.split(), stream.randint(1, 5)))
        filters = stream.choice([{}] * 6 + [{"sender": mail.sender}, {"after": mail.date[:10]}, {"before": mail.date}])
        started = time.perf_counter()
        env.search(query, **filters)
        times.append(1000 * (time.perf_counter() - started))
    cuts = quantiles(times, n=100)
    return {"p50_ms": cuts[49], "p95_ms": cuts[94], "p99_ms": cuts[98]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mails", type=int, default=500_000)
    count = parser.parse_args().mails
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder) / "all.mbox"
        store = Path(folder) / "mail.sqlite"
        write_mbox(source, count)
        print(json.dumps({"import": apart(importing, source, store)}), flush=True)
        print(json.dumps({"search": apart(searching, store, count)}))


if __name__ == "__main__":
    main()
