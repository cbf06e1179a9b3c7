"""An `etude.Pattern` as a Lark rule for the JSON text of its values.

A pattern describes a value, and a model writes that value's JSON. So each quote, backslash and control character that
the pattern can match is replaced by its JSON escape. The sampler's mask and the check of a finished call both use the
rule that is made here, so they agree.

llguidance tokenises text that a grammar forces, and would turn a look-alike such as `<|im_end|>` into the control
token. So the first character of a look-alike gets two spellings, itself and its JSON escape, and is never forced.
"""

import json
import re
from collections.abc import Iterable
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

import llguidance

from etude.core.allowed import ArgumentMask, Pattern, PatternKind

_KEPT_PATTERNS = 256
_CONTROL_ESCAPES = {character: json.dumps(character)[1:-1] for character in ("\\", *map(chr, range(0x20)))}
_ESCAPES = {quote: {quote: f"\\{quote}"} | _CONTROL_ESCAPES for quote in "\"'"}
"""By the quote around a text: the characters that it must escape, and how. JSON and Python agree on them."""
_TRANSLATIONS = {quote: str.maketrans(escapes) for quote, escapes in _ESCAPES.items()}
_NUMBERS = {"integer": "/0|-?[1-9][0-9]*/", "number": r"/-?(0|[1-9][0-9]*)(\.[0-9]+)?/"}

_REGEX_PART = re.compile(
    r"""
    (?P<group> \( (?: \? (?P<on>[a-zA-Z]*) (?:-(?P<off>[a-zA-Z]*))? (?P<scope>[:)]) | \?P?<\w+> )? )
    | (?P<close> \) )
    | \\? (?P<character> ["'\x00-\x1F] )
    | (?P<set> \. | \\\\
        | \\ (?: [pPxuU]\{[^}]*\} | [pP]. | x.. | u.{4} | U.{8} | [a-zA-Z0-9] )
        | \[ \^? \]? (?: \\. | \[ (?:\\.|[^\]\\])* \] | [^\[\]\\] )* \] )
    | (?P<opener> < | \\\[ )
    | \\.
    """,
    re.VERBOSE | re.DOTALL,
)
_LARK_PART = re.compile(
    r"""
    (?P<comment> (?://|\#) .* )
    | (?P<low> "(?:\\.|[^"\\])*" ) \s* \.\. \s* (?P<high> "(?:\\.|[^"\\])*" )
    | (?P<text> "(?:\\.|[^"\\])*" ) (?P<any_case> i\b )?
    | / (?P<regex> (?:\\.|[^/\\\n])+ ) / (?P<flags> [imsux]* )
    | (?P<unsupported> %(?!ignore\b)\w+ | <[^<>\s]+> )
    """,
    re.VERBOSE,
)


class Quoting(NamedTuple):
    """How a call format delimits a text."""

    opening: str
    closing: str
    escaped_quote: str | None
    """The quote that is escaped inside it, as the backslash and control characters then are. None if nothing is."""


def escaped(text: str, quote: str | None) -> str:
    """A text as it stands between two of this quote."""
    return text.translate(_TRANSLATIONS[quote]) if quote else text


def quoted_text(quoting: Quoting, mask: ArgumentMask | None, controls: re.Pattern[str] | None) -> str:
    """The body of a terminal or a rule for what stands between the delimiters. Without a `mask`, it is any text.

    A bare text has no second spelling for a look-alike of a control token, so a mask that holds one is not applied.
    """
    quote = quoting.escaped_quote
    pattern = (mask.pattern if mask else None) or Pattern(regex="(?s:.*)")
    source = pattern.grammar or pattern.regex or "(?:)"
    has_look_alike = bool(controls and controls.search(source.replace("\\", "")))
    if mask and mask.pattern is None:
        has_look_alike = any(controls and controls.search(value) for value in mask.values)
        if not has_look_alike:
            return " | ".join(json.dumps(escaped(value, quote)) for value in mask.values)
        source = "|".join(map(re.escape, mask.values))
    if quote and pattern.grammar:
        return nested(_LARK_PART.sub(partial(_lark_part_in_json, has_look_alike=has_look_alike, quote=quote), source))
    if quote:
        return _in_lark(_regex_in_json(source, has_look_alike, quote))
    if has_look_alike:
        return quoted_text(quoting, None, controls)
    if pattern.grammar:
        return nested(source)
    return f"{_in_lark(source)} & {without(quoting.closing.strip())}"


def without(text: str) -> str:
    """Lark for any text that doesn't hold this one."""
    return f"~{_in_lark(f'(?s:.*){re.escape(text)}(?s:.*)')}"


def values_rule(values: Iterable[Any], controls: re.Pattern[str] | None) -> str:
    """The body of a terminal for these JSON values. `controls` finds look-alikes of the tokenizer's control tokens."""
    ways = []
    for value in values:
        text = json.dumps(value, ensure_ascii=False)
        pieces = []
        while controls and (found := controls.search(text)):
            pieces += [json.dumps(text[: found.start()]), _in_lark(_two_spellings(found[0][0]))]
            text = text[found.start() + 1 :]
        ways.append(" ".join([*pieces, json.dumps(text)]))
    return " | ".join(ways)


@lru_cache(_KEPT_PATTERNS)
def pattern_rule(pattern: Pattern, kind: PatternKind, controls: re.Pattern[str] | None = None) -> str:
    """The body of a terminal for a regular expression, or of a rule for a grammar. Lines after the first are indented.

    A pattern that cannot be rewritten raises `ValueError`.
    """
    source = pattern.grammar or pattern.regex or ""
    has_look_alike = bool(controls and controls.search(source.replace("\\", "")))
    if kind == "object":
        return nested(_LARK_PART.sub(partial(_lark_part_as_it_is, controls=controls), source))
    if pattern.grammar is not None:
        in_json = _LARK_PART.sub(partial(_lark_part_in_json, has_look_alike=has_look_alike), source)
        return f'"\\"" {nested(in_json)} "\\""'
    regex = source or "(?:)"
    if kind == "string":
        return f'"\\"" {_in_lark(_regex_in_json(regex, has_look_alike))} "\\""'
    return f"{_in_lark(regex)} & {_NUMBERS[kind]}"


def reply_rule(mask: ArgumentMask, controls: re.Pattern[str] | None) -> str:
    """The body of a terminal for a plain reply, which has no quotes or escapes. Control look-alikes are left out."""
    if mask.pattern is None:
        texts = [json.dumps(text) for text in mask.values if not (controls and controls.search(text))]
        return " | ".join(texts) or _in_lark(".+")
    return _in_lark(mask.pattern.regex or "(?:)")


def check_pattern(pattern: Pattern, kind: PatternKind) -> None:
    """Raise a `ValueError` that says why, unless the pattern compiles and some value can begin under it."""
    _matcher(pattern, kind)


def matches(pattern: Pattern, kind: PatternKind, text: str) -> bool:
    """Whether a model could write this JSON text under the pattern."""
    matcher = _matcher(pattern, kind).deep_copy()
    return matcher.consume_tokens(list(text.encode())) and matcher.is_accepting()


@lru_cache(_KEPT_PATTERNS)
def _matcher(pattern: Pattern, kind: PatternKind) -> llguidance.LLMatcher:
    name = "VALUE" if pattern.grammar is None else "value"
    matcher = _compiled(f"start: {name}\n{name}: {pattern_rule(pattern, kind)}")
    begun = matcher.deep_copy()
    if kind == "string":
        begun.consume_token(ord('"'))
    if not _next_bytes(begun):
        raise ValueError(f"it matches no {kind}")
    return matcher


def can_begin(grammar: str, start: str = "") -> bool:
    """Whether the grammar compiles, and some text under it goes on from `start`."""
    try:
        matcher = _compiled(grammar)
    except ValueError:
        return False
    return matcher.consume_tokens(list(start.encode())) and bool(_next_bytes(matcher)) and not matcher.is_error()


@cache
def _byte_tokenizer() -> llguidance.LLTokenizer:
    return llguidance.LLTokenizer("byte")


def _compiled(grammar: str) -> llguidance.LLMatcher:
    matcher = llguidance.LLMatcher(_byte_tokenizer(), grammar, log_level=0)
    if matcher.is_error():
        lines = matcher.get_error().splitlines()
        # The rest of the message quotes the rewritten pattern, and counts places in that.
        cause = next((line for line in lines if line.startswith("error: ")), lines[0])
        raise ValueError(re.sub(r"^(error: |(at )?\d+\(\d+\): |at EOF: )+", "", cause)[:200])
    return matcher


def _next_bytes(matcher: llguidance.LLMatcher) -> set[int]:
    bits = int.from_bytes(matcher.compute_bitmask(), "little")
    return {byte for byte in range(256) if (bits >> byte) & 1}


def _in_lark(regex: str) -> str:
    return f"/{llguidance.regex_to_lark(regex, 'd')}/"


def _regex_in_json(regex: str, has_look_alike: bool, quote: str = '"') -> str:
    """A regular expression for the JSON form, without its quotes, of each text that `regex` matches."""
    dot_is_all = [False]  # the flag `s` in each open group

    def rewritten(part: re.Match[str]) -> str:
        if part["group"]:
            if "x" in (part["on"] or ""):
                raise ValueError("the flag x is not supported")
            if part["scope"] != ")":
                dot_is_all.append(dot_is_all[-1])
            if "s" in (part["on"] or ""):
                dot_is_all[-1] = True
            if "s" in (part["off"] or ""):
                dot_is_all[-1] = False
        elif part["close"] and len(dot_is_all) > 1:
            dot_is_all.pop()
        elif part["character"] in _ESCAPES[quote]:
            return _escapes_of([part["character"]], quote)
        elif part["set"] == ".":
            return _set_in_json(r"[\s\S]" if dot_is_all[-1] else r"[^\n]", quote)
        elif part["set"]:
            return _set_in_json(part["set"], quote)
        elif part["opener"] and has_look_alike:
            return _two_spellings(part["opener"][-1])
        return part[0]

    return _REGEX_PART.sub(rewritten, regex)


@lru_cache(_KEPT_PATTERNS)
def _set_in_json(characters: str, quote: str) -> str:
    """Rewrite a regular expression for one character. llguidance says which of the escaped ones it matches."""
    first_bytes = _next_bytes(_compiled(f"start: {_in_lark(characters)}"))
    to_escape = [character for character in _ESCAPES[quote] if ord(character) in first_bytes]
    if not to_escape:
        return characters
    return rf"(?:[{characters}&&[^{quote}\\\x00-\x1F]]|{_escapes_of(to_escape, quote)})"


def _escapes_of(characters: list[str], quote: str) -> str:
    """An escape has one spelling, also where the pattern ignores case."""
    return f"(?-i:{'|'.join(re.escape(_ESCAPES[quote][character]) for character in characters)})"


def _two_spellings(character: str) -> str:
    return f"(?:{re.escape(character)}|(?-i:\\\\u{ord(character):04x}))"


def nested(grammar: str) -> str:
    """A whole grammar as the body of one rule. Its names are its own."""
    indented = "".join(f" {line.strip()}\n" for line in grammar.split("\n") if line.strip())
    return f"%lark {{\n{indented} }}"


def _lark_part_as_it_is(part: re.Match[str], controls: re.Pattern[str] | None) -> str:
    """In a grammar of JSON text, only the first character of a look-alike is changed, into its escape."""
    if part["unsupported"]:
        raise ValueError(f"{part[0]} is not supported. Write it with strings and regular expressions")
    if part["comment"]:
        return ""
    if part["text"] and controls and not part["any_case"]:
        return json.dumps(controls.sub(lambda found: f"\\u{ord(found[0][0]):04x}{found[0][1:]}", _string(part["text"])))
    return part[0]


def _lark_part_in_json(part: re.Match[str], has_look_alike: bool, quote: str = '"') -> str:
    if part["unsupported"]:
        raise ValueError(f"{part[0]} is not supported. Write it with strings and regular expressions")
    if part["comment"]:
        return ""
    if part["low"]:
        regex = f"[{re.escape(_string(part['low']))}-{re.escape(_string(part['high']))}]"
    elif part["any_case"]:
        regex = f"(?i){re.escape(_string(part['text']))}"
    elif part["text"] and has_look_alike:
        regex = re.escape(_string(part["text"])) or "(?:)"
    elif part["text"]:
        return json.dumps(escaped(_string(part["text"]), quote))
    elif part["flags"]:
        regex = f"(?{part['flags']}){part['regex']}"
    else:
        regex = part["regex"]
    return _in_lark(_regex_in_json(regex, has_look_alike, quote))


def _string(literal: str) -> str:
    try:
        return str(json.loads(literal, strict=False))
    except ValueError:
        raise ValueError(f"the string {literal:.80} has an escape that JSON lacks") from None
