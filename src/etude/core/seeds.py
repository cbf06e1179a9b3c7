"""Random streams by name, so that none depends on how much another was used."""

import hashlib


def derive_seed(*parts: object) -> int:
    """A seed of 63 bits that depends only on the `repr` of the parts."""
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:8]) >> 1
