"""Guesses whose mail a source holds: the address that its messages name most."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable

from etude.envs.email.mail.message import addresses, split_head
from etude.envs.email.mail.sources import Found

UNKNOWN = "me"

_FIELD = re.compile(rb"(?im)^(from|to|cc|delivered-to|x-original-to|x-gmail-labels|x-folder)[ \t]*:(.*(?:\n[ \t].*)*)")
_RECEIVED = {b"from": 0.5, b"to": 1.0, b"cc": 1.0, b"delivered-to": 3.0, b"x-original-to": 3.0}
_SENT = {b"from": 1.2}
_SENT_FOLDER = re.compile(r"(?i)(?<![a-z])sent(?![a-z])")
_ENOUGH = 20_000
_MOST_ADDRESSES = 20


def guess_owners(found: Iterable[Found], known: Collection[str]) -> dict[str, str]:
    """Return the owner of each user's mail. No two users get the same, and a `known` owner wins a tie."""
    votes: defaultdict[str, defaultdict[str, float]] = defaultdict(lambda: defaultdict(float))
    seen = Counter[str]()
    for message in found:
        seen[message.user] += 1
        if seen[message.user] > _ENOUGH:
            continue
        head = split_head(message.raw[:20_000])[0]
        fields = {name.lower(): value.decode(errors="replace") for name, value in _FIELD.findall(head)}
        folder = fields.get(b"x-gmail-labels") or fields.get(b"x-folder") or "/".join(message.origin.split("/")[-3:])
        weights = _SENT if _SENT_FOLDER.search(folder) else _RECEIVED
        for name, weight in weights.items():
            for address in addresses(fields.get(name, ""))[:_MOST_ADDRESSES]:
                votes[message.user][address] += weight
    owners: dict[str, str] = {}
    for user in sorted(seen, key=lambda user: -max(votes[user].values(), default=0)):
        free = [address for address in votes[user] if address not in owners.values()]
        ranks = {address: (votes[user][address], address in known) for address in free}
        owners[user] = max(free, key=ranks.__getitem__, default=user or UNKNOWN)
    return owners
