"""IFEval's 25 kinds of instruction (Zhou et al. 2023), each as a strict test of a reply.

A test's parameters have the names that the benchmark's files use.
"""

import json
import re
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Annotated, Any, Literal

from pydantic import Field, PositiveInt, ValidationError, validate_call

from etude.core.errors import EtudeError, needing, unknown

Relation = Literal["less than", "at least"]
Phrase = Annotated[str, Field(pattern=r"\S")]

KINDS: dict[str, Callable[..., bool]] = {}
"""The test of each kind of instruction, by the benchmark's name for it."""

_SHORT_FORMS = "Mr|Mrs|Ms|Dr|Prof|St|Jr|Sr|Inc|Ltd|Co|vs|[A-Za-z]"


def follows(reply: str, kind: str, arguments: Mapping[str, Any]) -> bool:
    """Whether the reply follows an instruction of this kind, with these arguments. An empty reply follows nothing.

    A wrong kind or argument raises an `EtudeError`, whatever the reply.
    """
    if kind not in KINDS:
        raise unknown("instruction", kind, KINDS)
    given = {name: value for name, value in arguments.items() if value is not None}
    try:
        return KINDS[kind](reply, **given) and bool(reply.strip())
    except ValidationError as error:
        fault = error.errors()[0]
        raise EtudeError(f"{kind}, {'.'.join(map(str, fault['loc']))}: {fault['msg']}.") from None


def _kind(name: str) -> Callable[[Callable[..., bool]], Callable[..., bool]]:
    """A decorator that registers a test under this name, and checks its arguments against their annotations."""
    return lambda test: KINDS.setdefault(name, validate_call(test))


def _holds(count: int, relation: Relation, bound: int) -> bool:
    return count < bound if relation == "less than" else count >= bound


def _parts(reply: str, divider: str) -> list[str]:
    """The texts between the dividers. If two dividers have nothing between them, the reply has no parts at all."""
    parts = [part.strip() for part in reply.split(divider)]
    return [part for part in parts if part] if all(parts[1:-1]) else []


@cache
def _language_detector() -> Callable[[str], str | None]:
    with needing("retention", "Checking a reply's language"):
        from langdetect import PROFILES_DIRECTORY, DetectorFactory, LangDetectException
    factory = DetectorFactory()
    factory.load_profile(PROFILES_DIRECTORY)
    factory.set_seed(0)

    def detect(text: str) -> str | None:
        detector = factory.create()
        detector.append(text)
        try:
            return str(detector.detect()).partition("-")[0]
        except LangDetectException:
            return None

    return detect


@_kind("language:response_language")
def _is_in(reply: str, language: str) -> bool:
    """The benchmark passes a text whose language cannot be told."""
    return _language_detector()(reply) in (language.partition("-")[0], None)


@_kind("change_case:english_capital")
def _capitals(reply: str) -> bool:
    return _is_in(reply, "en") and reply.isupper()


@_kind("change_case:english_lowercase")
def _lower_case(reply: str) -> bool:
    return _is_in(reply, "en") and reply.islower()


@_kind("change_case:capital_word_frequency")
def _capital_words(reply: str, capital_relation: Relation, capital_frequency: int) -> bool:
    words = re.findall(r"\w+(?:[-.'\u2019]\w+)*", reply)
    in_capitals = [word for word in words if re.split(r"['\u2019]", word)[0].isupper()]
    return _holds(len(in_capitals), capital_relation, capital_frequency)


@_kind("combination:repeat_prompt")
def _repeats(reply: str, prompt_to_repeat: Phrase) -> bool:
    return reply.strip().lower().startswith(prompt_to_repeat.strip().lower())


@_kind("combination:two_responses")
def _two_responses(reply: str) -> bool:
    parts = _parts(reply, "******")
    return len(parts) == len(set(parts)) == 2


@_kind("detectable_content:number_placeholders")
def _placeholders(reply: str, num_placeholders: int) -> bool:
    return len(re.findall(r"\[[^\[\]\n]*\]", reply)) >= num_placeholders


@_kind("detectable_content:postscript")
def _postscript(reply: str, postscript_marker: Phrase) -> bool:
    closed_up = partial(re.sub, r"\.\s", ".")
    return closed_up(postscript_marker.strip().lower()) in closed_up(reply.lower())


@_kind("detectable_format:constrained_response")
def _one_of_three(reply: str) -> bool:
    return any(f"My answer is {word}." in reply for word in ("yes", "no", "maybe"))


@_kind("detectable_format:json_format")
def _is_json(reply: str) -> bool:
    try:
        json.loads(re.sub(r"^```(?i:json)?|```$", "", reply.strip()))
    except (ValueError, RecursionError):
        return False
    return True


@_kind("detectable_format:multiple_sections")
def _sections(reply: str, section_spliter: Phrase, num_sections: int) -> bool:
    return len(re.findall(rf"{re.escape(section_spliter.strip())}\s?\d+", reply)) >= num_sections


@_kind("detectable_format:number_bullet_lists")
def _bullets(reply: str, num_bullets: int) -> bool:
    bullets = [line for line in reply.split("\n") if re.match(r"-|\*(?!\*)", line.lstrip())]
    return len(bullets) == num_bullets


@_kind("detectable_format:number_highlighted_sections")
def _highlights(reply: str, num_highlights: int) -> bool:
    texts = (text for stars in (r"\*", r"\*\*") for text in re.findall(rf"{stars}([^\n*]*){stars}", reply))
    return sum(1 for text in texts if text.strip()) >= num_highlights


@_kind("detectable_format:title")
def _has_title(reply: str) -> bool:
    return any(line.partition("<<")[2].rpartition(">>")[0].strip("<> \t") for line in reply.split("\n"))


@_kind("keywords:existence")
def _has_keywords(reply: str, keywords: list[Phrase]) -> bool:
    return all(keyword.lower() in reply.lower() for keyword in keywords)


@_kind("keywords:forbidden_words")
def _avoids(reply: str, forbidden_words: list[Phrase]) -> bool:
    return not any(re.search(rf"\b{re.escape(word)}\b", reply, re.IGNORECASE) for word in forbidden_words)


@_kind("keywords:frequency")
def _keyword_count(reply: str, keyword: Phrase, relation: Relation, frequency: int) -> bool:
    return _holds(reply.lower().count(keyword.strip().lower()), relation, frequency)


@_kind("keywords:letter_frequency")
def _letter_count(reply: str, letter: Phrase, let_relation: Relation, let_frequency: int) -> bool:
    return _holds(reply.lower().count(letter.strip().lower()), let_relation, let_frequency)


@_kind("length_constraints:nth_paragraph_first_word")
def _first_word(reply: str, num_paragraphs: int, nth_paragraph: PositiveInt, first_word: Phrase) -> bool:
    paragraphs = [part.split() for part in reply.split("\n\n")]
    count = sum(1 for words in paragraphs if words)
    if count != num_paragraphs or nth_paragraph > count:
        return False
    words = paragraphs[nth_paragraph - 1]
    if not words:
        return False
    without_punctuation = re.split(r"""[.,?!'"]""", words[0].lstrip("'\""))[0]
    return without_punctuation.lower() == first_word.lower()


@_kind("length_constraints:number_paragraphs")
def _paragraphs(reply: str, num_paragraphs: PositiveInt) -> bool:
    return len(_parts(reply, "***")) == num_paragraphs


@_kind("length_constraints:number_sentences")
def _sentences(reply: str, relation: Relation, num_sentences: int) -> bool:
    """The benchmark splits with a trained model. This splits at a stop that ends no abbreviation."""
    sentences = re.split(r"""[.?!]["')\]\u201d]*\s""", re.sub(rf"(?<![\w'\u2019])(?:{_SHORT_FORMS})\.", "x", reply))
    return _holds(sum(1 for sentence in sentences if sentence.strip()), relation, num_sentences)


@_kind("length_constraints:number_words")
def _words(reply: str, relation: Relation, num_words: int) -> bool:
    return _holds(len(re.findall(r"\w+", reply)), relation, num_words)


@_kind("punctuation:no_comma")
def _no_comma(reply: str) -> bool:
    return "," not in reply


@_kind("startend:end_checker")
def _ends_with(reply: str, end_phrase: Phrase) -> bool:
    return reply.strip().strip('"').lower().endswith(end_phrase.strip().lower())


@_kind("startend:quotation")
def _quoted(reply: str) -> bool:
    return bool(re.fullmatch(r'".*"', reply.strip(), re.DOTALL))
