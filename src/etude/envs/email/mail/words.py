"""How text becomes search terms. Whatever a query holds is words to find, and never FTS5's syntax."""

import hashlib
import re
import unicodedata

from etude.envs.email.mail.invisible import visible

MAX_TERMS = 12

STOPWORDS = frozenset(
    """
    a about after again all am an and any are as at be been before being but by can could did do does done for from get
    got had has have he her him his how i if in into is it its me much many must my of on or our said say she should so
    tell than that the their them then there these they this to told us was we were what when where which who whom
    whose why will with would you your
    """.split()
)

# These scripts have no spaces, so each character is indexed as a word, and a query is a phrase of them.
UNSPACED = re.compile(r"[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]")
_EDGES = re.compile(r"^[\W_]+|(?:['\u2019]s)?[\W_]*$")


def indexed(text: str) -> str:
    """Return text as the index stores it, with spaces around the characters of scripts that have none."""
    return text if text.isascii() else UNSPACED.sub(r" \g<0> ", unicodedata.normalize("NFKC", text))


def phrase(text: str) -> str:
    """Quote any text as one FTS5 phrase."""
    return '"' + indexed(text).replace("\0", " ").replace('"', '""').encode(errors="replace").decode() + '"'


def address_term(address: str) -> str:
    """Return one word for a whole address, so that a filter by it is exact."""
    return "x" + hashlib.blake2b(address.encode(errors="replace"), digest_size=6).hexdigest()


def query_terms(query: str) -> list[str]:
    """Return a query's distinct words as they were typed. Stop words count only where there is nothing else."""
    stripped = (_EDGES.sub("", piece) for piece in visible(query[:1000]).split())
    words = {word.lower(): word for word in stripped if word}
    terms = [word for key, word in words.items() if key not in STOPWORDS] or list(words.values())
    return terms[:MAX_TERMS]


def stem(term: str) -> str:
    """Return a prefix that the term's other forms share, for counting and showing the matches that the index found."""
    short = re.sub(r"(?:ing|ed|es|s|e|y)$", "", term.lower())
    return short if len(short) >= 4 else term.lower()
