"""Words for what a query shows and sorts by: columns, aggregates, superlatives and orders."""

from collections.abc import Sequence
from itertools import groupby

from etude.envs.sql.questions.plan import Ordering, Term
from etude.envs.sql.questions.schema.entities import Attribute
from etude.envs.sql.questions.schema.names import is_plural as is_in_plural
from etude.envs.sql.questions.schema.names import plural
from etude.envs.sql.questions.wording.voice import Voice, listed

_FUNCTIONS = {
    "AVG": "12*average|1.5*mean|0.4*avg",
    "SUM": "12*total|0.8*combined|0.5*overall|~aggregate",
    "MAX": "7*maximum|3*highest|1.5*largest|1.2*max|0.6*greatest|~peak",
    "MIN": "7*minimum|3*lowest|1.5*smallest|1.2*min",
}
_BEGINNINGS = ("created", "built", "founded", "established", "opened", "released", "launched", "published", "produced")


def is_label(terms: Sequence[Term]) -> bool:
    """Return whether the terms are what names a row, which a question need not ask for in so many words."""
    if not terms or terms[0].attribute is None or any(term.function for term in terms):
        return False
    entity = terms[0].of.entity
    return tuple(term.attribute for term in terms) == (entity.label or (None if entity.person else entity.key,))


def columns(voice: Voice, terms: Sequence[Term], is_plural: bool = False) -> str:
    """Return "name, country and age"."""
    attributes = [term.of for term in terms]
    label = attributes[0].entity.label
    names = []
    for number, attribute in enumerate(attributes):
        if len(label) == 2 and tuple(attributes[number : number + 2]) == label:
            template = "3*first and last name{x}|2*full name{x}|3*name{x}|2*first name{x} and last name{x}"
            names.append(voice.say(template, x="s" if is_plural else ""))
        elif len(label) < 2 or tuple(attributes[max(number - 1, 0) : number + 1]) != label:
            names.append(_column(voice, attribute, is_plural))
    if len(names) > 2 and voice.chance(0.5):
        return f"{', '.join(names[:-1])}, and {names[-1]}"
    return listed(names)


def _column(voice: Voice, attribute: Attribute, is_plural: bool) -> str:
    if attribute.counted and voice.chance(0.4):
        return f"number of {attribute.counted}"
    name = voice.name(attribute, is_plural and not attribute.counted)
    if attribute is attribute.entity.key and name in ("id", "ids") and voice.chance(0.15):
        return name.replace("id", "ID")
    return name


def amount_name(voice: Voice, attribute: Attribute) -> str:
    """Return a number's name as it follows "average" or "total"."""
    things = attribute.counted or (voice.say(attribute.concept.counted) if voice.chance(0.2) else "")
    if things and voice.chance(0.7):
        return f"number of {things}"
    return voice.name(attribute)


def aggregates(voice: Voice, terms: Sequence[Term]) -> str:
    """Return "average and maximum price", with no article. None of the terms counts rows."""
    parts = []
    for attribute, same in groupby(terms, key=lambda term: term.of):
        functions = [term.function for term in same]
        if functions == ["COUNT"]:
            parts.append(voice.say("number of (different|distinct|unique) {x}", x=voice.name(attribute, True)))
        elif attribute.kind != "number":
            parts.append(extreme(voice, attribute, functions == ["MAX"], is_figure=True))
        elif functions == ["SUM"]:
            parts.append(_total(voice, attribute))
        else:
            name = amount_name(voice, attribute)
            if name == "total":
                name = f"{voice.noun(attribute.entity)} total"
            parts.append(f"{listed([voice.say(_FUNCTIONS[function]) for function in functions])} {name}")
    return listed(parts, voice.say("and|and the"))


def _total(voice: Voice, attribute: Attribute) -> str:
    if attribute.totals and (attribute.position is None or voice.chance(0.88)):
        return voice.say("(2*total|) {x}", x=voice.one_of(attribute.totals)).strip()
    name = amount_name(voice, attribute)
    if name.startswith("total") or voice.chance(0.15):
        return voice.say("sum of (|the) {x}", x=name if name.startswith("number") else plural(name))
    return f"{voice.say(_FUNCTIONS['SUM'])} {name}"


def superlative(voice: Voice, attribute: Attribute, is_most: bool) -> str:
    """Return an adjective for the row that has the most or the least of an attribute, if English has one."""
    if attribute.kind == "number":
        return voice.say(attribute.concept.most if is_most else attribute.concept.least)
    if attribute.event == "born":
        return "youngest" if is_most else "oldest"
    if attribute.is_main_date and not attribute.entity.is_person and voice.chance(0.8):
        has_age = attribute.event in _BEGINNINGS
        if is_most:
            return voice.say("3*newest|most recent|latest" if has_age else "3*most recent|3*latest|newest|last")
        return voice.say("3*oldest|earliest|first" if has_age else "3*earliest|2*first|oldest")
    if attribute.event and not attribute.is_act:
        return voice.say("most recently {x}" if is_most else "(earliest|first) {x}", x=attribute.event)
    return ""


def extreme(voice: Voice, attribute: Attribute, is_most: bool, is_figure: bool = False) -> str:
    """Return "highest price" or "most points". With `is_figure` it names the value, and not what a row has."""
    name = voice.name(attribute)
    if attribute.kind != "number":
        return voice.say("(2*latest|2*most recent) {x}" if is_most else "(4*earliest|first) {x}", x=name)
    things = attribute.counted or (voice.say(attribute.concept.counted) if voice.chance(0.4) else "")
    if things and not is_figure and voice.chance(0.6):
        return voice.say("most {x}" if is_most else "(fewest|least) {x}", x=things)
    if things:
        name = f"number of {things}"
    if "rank" in name:  # the highest rank may be the first
        return voice.say("largest {x} number" if is_most else "smallest {x} number", x=name)
    if attribute.concept.how == "long" and voice.chance(0.5):
        return f"{'longest' if is_most else 'shortest'} {name}"
    template = (
        "(6*highest|3*largest|greatest|maximum|0.5*biggest|0.5*most)"
        if is_most
        else "(6*lowest|3*smallest|least|minimum)"
    )
    return f"{voice.say(template)} {name}"


def order_by_figure(voice: Voice, name: str, is_descending: bool) -> str:
    """Return a phrase for an order by a number, to end a sentence with. It begins with a space or a comma."""
    high, low = voice.one_of([("highest", "lowest"), ("high", "low"), ("largest", "smallest"), ("most", "least")])
    slots = {"x": name, "way": "descending" if is_descending else "ascending", "first": high, "last": low}
    slots["trend"] = "decreasing" if is_descending else "increasing"
    if not is_descending:
        slots |= {"first": low, "last": high}
    template = (
        "5*(|,) in {way} order of (3*|the) {x}"
        "|3*(|,) (ordered|sorted) by (3*|the) {x} (3*in {way} order|2*{way}|2*from {first} to {last})"
        "|(|,) (ordered|sorted) by ({way}|{trend}) {x}"
        "|0.6* in {trend} order of {x}"
        "|0.6* by {x}, from {first} to {last}"
        "|~, arranged by {x} going from {first} to {last}"
    )
    if not is_descending:
        template += "|3*(|,) (2*ordered by|2*sorted by|in order of) {x}"
    return voice.say(template, **slots)


def order(voice: Voice, ordering: Ordering, outputs: Sequence[Term]) -> str:
    """Return a phrase for an order of rows, to end a sentence with. It begins with a space or a comma."""
    attribute = ordering.term.of
    is_descending = ordering.is_descending
    name = voice.name(attribute)
    is_only_output = list(outputs) == [ordering.term]
    if attribute.kind == "text":
        way = "(reverse|descending) alphabetical" if is_descending else "(6*|ascending) alphabetical"
        if is_only_output and voice.chance(0.85):
            plain = "from Z to A" if is_descending else "2*alphabetically|sorted alphabetically|from A to Z"
            return voice.say(f" (4*in {way} order|{plain})")
        if voice.chance(0.6):
            return voice.say(f"(|,) (in {way} order (of|by) {{x}}|(sorted|ordered) by {{x}} in {way} order)", x=name)
        by = (
            " (sorted|ordered) by {x} (descending|in descending order)" if is_descending else " (sorted|ordered) by {x}"
        )
        return voice.say("(|,)" + by, x=name)
    first = superlative(voice, attribute, is_descending)
    last = superlative(voice, attribute, not is_descending)
    if first and last and voice.chance(0.35):
        return voice.say(
            "(|,) (|ordered|sorted) from (3*|the) {x} to {y}|, {x} first|0.4*, starting with the {x}", x=first, y=last
        )
    if attribute.kind != "number" and voice.chance(0.3):
        return voice.say(
            " in reverse chronological order of {x}" if is_descending else " in chronological order of {x}", x=name
        )
    if attribute.kind != "number":
        way = "descending" if is_descending else "ascending"
        return voice.say("(|,) (in {way} order of {x}|(sorted|ordered) by {x} in {way} order)", x=name, way=way)
    if is_only_output and voice.chance(0.6):
        return " in descending order" if is_descending else " in ascending order"
    return order_by_figure(voice, name, is_descending)


def reads_as_plural(phrase: str) -> bool:
    """Return whether a list of columns takes "are"."""
    return " and " in phrase or is_in_plural(phrase)
