"""Words a condition on an entity's own attribute, as a phrase that can modify the entity's noun."""

from typing import Literal, NamedTuple

from etude.envs.sql.questions.plan import AgainstAttribute, Bounded, Contains, Equals, FullName, IsMissing, MeetsRule
from etude.envs.sql.questions.schema.attributes import TRUTHS
from etude.envs.sql.questions.schema.entities import Attribute, Entity
from etude.envs.sql.questions.schema.lexicon import lexicon
from etude.envs.sql.questions.wording.values import level, quantity, typed_number, typed_text, when
from etude.envs.sql.questions.wording.voice import Voice, listed

Form = Literal["prefix", "adjective", "complement", "participle", "possession", "verb", "whose"]
"""How a phrase joins its noun.

| Form | Example | As a predicate |
|---|---|---|
| prefix | *Rock* tracks | none |
| adjective | *female* students | are female |
| complement | customers *in Brazil* | are in Brazil |
| participle | employees *hired in 2020* | were hired in 2020 |
| possession | tracks with *a price above 1* | have a price above 1 |
| verb | tracks that *cost over 1* | cost over 1 |
| whose | tracks whose *price is above 1* | none |
"""

_SEXES = {"m": "male", "male": "male", "man": "male", "f": "female", "female": "female", "woman": "female"}


class Way(NamedTuple):
    """One way to word a condition. Only the way that is picked has its template filled."""

    weight: float
    form: Form
    template: str
    slots: dict[str, str]


def ways(slots: dict[str, str], *options: tuple[float, Form, str]) -> list[Way]:
    """Return the options that have a weight and a template."""
    return [Way(weight, form, template, slots) for weight, form, template in options if weight and template]


def only(is_possible: object, weight: float) -> float:
    """Return the weight of a way that is possible, and else 0."""
    return weight if is_possible else 0


def speaks_for_itself(voice: Voice, subject: Entity, attribute: Attribute, value: object, distance: int = 0) -> bool:
    """Return whether a value needs no column's name: nothing else that is as near to the subject holds it."""
    if not isinstance(value, str) or len(value) < 2 or not any(map(str.isalpha, value)):
        return False
    near = {subject, *(path[-1].end for path in subject.paths if len(path) <= distance)}
    rivals = [each for each in voice.profile.holders.get(value.lower(), ()) if each.entity in near]
    is_named_otherwise = subject.label if attribute.entity is not subject else ()
    return all(each is attribute or each in is_named_otherwise for each in rivals)


def typed_values(voice: Voice, condition: Equals, *, may_quote: bool = True) -> str:
    """Return "Brazil", or "Brazil or Chile"."""
    typed = [typed_text(voice, condition.attribute, value, may_quote=may_quote) for value in condition.values]
    return condition.hint or listed(typed, "or")


def full_name(voice: Voice, entity: Entity, condition: FullName) -> str:
    """Return "Ada Chen"."""
    return typed_text(voice, entity.label[0], f"{condition.first} {condition.last}")


def named_ways(voice: Voice, entity: Entity, condition: FullName) -> list[Way]:
    """Word a person's first and last name."""
    first = typed_text(voice, entity.label[0], condition.first)
    last = typed_text(voice, entity.label[1], condition.last)
    return ways(
        {"name": full_name(voice, entity, condition), "first": first, "last": last},
        (5, "complement", "(3*named|called) {name}"),
        (1, "possession", "the name {name}"),
        (2, "possession", "(the |)first name {first} and last name {last}"),
        (1, "whose", "first name is {first} and last name is {last}"),
    )


def equal_ways(voice: Voice, condition: Equals) -> list[Way]:
    """Word the condition that an attribute has one of some values, or none of them."""
    attribute = condition.attribute
    concept = attribute.concept
    value = condition.values[0]
    is_single = len(condition.values) == 1
    slots = {"name": voice.name(attribute), "value": typed_values(voice, condition)}
    if condition.hint:
        return ways(slots, (1, "complement", "(known as|called) {value}"))
    is_clear = all(speaks_for_itself(voice, attribute.entity, attribute, each) for each in condition.values)
    has_own_preposition = "by" in concept.described or "origin" in concept.words or "destination" in concept.words
    described = concept.described if is_clear or has_own_preposition else ""
    if condition.is_negated:
        return ways(
            slots,
            (3, "whose", "{name} (4*is not|isn't|~is anything but) {value}"),
            (1.5, "possession", "{a} {name} other than {value}"),
            (1.5, "verb", "({does} not|{does}n't) have (the |){name} {value}"),
            (only(described, 7), "complement", f"not ({described})"),
            (only(concept.is_adjective and is_clear, 2), "verb", "{is} not {value}"),
        )
    is_a_group = attribute.kind == "text" and attribute.is_category and not has_own_preposition
    found = ways(
        slots,
        (3, "whose", "{name} (8*is|equals|0.3*=) {value}" if is_single else "{name} is (2*|either) {value}"),
        (3, "possession", "(3*{name} {value}|2*the {name} {value}|{a} {name} of {value}|0.7*{value} as {its} {name})"),
        (only(attribute.kind == "text" and is_single, 1), "possession", "(the|{a}|) {value} {name}"),
        (only(is_a_group, 0.8), "complement", "(in|of) (the |){name} {value}"),
    )
    if attribute in attribute.entity.label:
        called = "(3*titled|called|named)" if attribute.names[0] == "title" else "(3*named|called)"
        is_whole_name = len(attribute.entity.label) == 1 or attribute is attribute.entity.label[0]
        return found[:2] + ways(slots, (only(is_whole_name, 7), "complement", called + " {value}"))
    if attribute.kind == "flag":
        return _flag_ways(attribute, value) or found[:2]
    if attribute.kind == "id":
        return found[:2] + _id_ways(voice, slots, attribute)
    if attribute.kind == "number":
        counted = slots | {"things": attribute.counted}
        return found[:2] + ways(
            counted,
            (only(attribute.counted, 12), "possession", "(3*|exactly) {value} {things}"),
            (only(concept.compared, 8), "complement", concept.compared.replace("{amount}", "{value}")),
        )
    if attribute.kind != "text":
        return found[:2]
    if "sex" in concept.words and is_single and value.lower() in _SEXES:
        return found[:2] + ways({"sex": _SEXES[value.lower()]}, (22, "adjective", "{sex}"))
    bare = slots | {"value": typed_values(voice, condition, may_quote=voice.chance(0.4))}
    may_precede = is_clear and attribute.entity.noun not in value.lower()
    is_kind = may_precede and attribute.is_category and len(value.split()) <= 3 and not concept.described
    nationality = lexicon().country_adjectives.get(value.lower(), "") if concept.is_country and is_single else ""
    is_nationality = value.title() in lexicon().country_adjectives.values()
    if is_nationality and concept.is_country:
        return found[:2] + ways(bare, (8, "adjective", "{value}"))
    return [
        *found,
        *ways(slots, (only(described, 13 if is_clear and not concept.is_adjective else 4), "complement", described)),
        *ways(bare, (only(may_precede and concept.is_adjective, 6), "adjective", "{value}")),
        *ways(bare, (only(is_kind, 1.5), "prefix", "{value}")),
        *ways({"value": nationality}, (only(nationality and is_clear, 2), "adjective", "{value}")),
    ]


def _flag_ways(attribute: Attribute, value: object) -> list[Way]:
    is_true = TRUTHS[str(value).lower()]
    name = attribute.names[0]
    verb, _, rest = name.partition(" ")
    if verb == "has" and rest:
        return ways({"thing": rest}, (1, "possession", "{thing}" if is_true else "no {thing}"))
    if (verb == "is" and rest) or verb.endswith(("ed", "active", "able")):
        trait = {"trait": rest if verb == "is" else name}
        if is_true:
            return ways(trait, (1, "adjective", "{trait}"))
        return ways(trait, (1, "verb", "({is} not|{is}n't) {trait}"))
    return []


def _id_ways(voice: Voice, slots: dict[str, str], attribute: Attribute) -> list[Way]:
    """Word a foreign key's value, as in "in department 80"."""
    for hop in attribute.entity.hops:
        if hop.is_up and hop.here is attribute:
            parent = hop.link.role or voice.noun(hop.end)
            preposition = "in" if hop.end.role in ("place", "container") else "(of|for|with)"
            return ways(slots | {"parent": parent}, (6, "complement", preposition + " {parent} {value}"))
    return []


def bounded_ways(voice: Voice, condition: Bounded) -> list[Way]:
    """Word a comparison of a number or a date."""
    attribute = condition.attribute
    operator = condition.operator
    if attribute.kind != "number":
        return _dated_ways(voice, condition)
    concept = attribute.concept
    bounds = [typed_number(voice, attribute, bound, with_unit=True) for bound in condition.bounds]
    things = attribute.counted or voice.say(concept.counted)
    state = level(voice, operator, bounds)
    slots = {"name": voice.name(attribute), "level": state, "bound": bounds[0], "things": things}
    slots["amount"] = quantity(voice, operator, bounds, is_count=bool(things))
    slots["of"] = "of" if operator in (">=", "<=") and not state.startswith(("greater", "less")) else ""
    comparative = {">": concept.more, "<": concept.less}.get(operator, "")
    return ways(
        slots,
        (3, "whose", "{name} is {level}"),
        (only(operator == ">", 0.4), "whose", "{name} exceeds {bound}"),
        (only(not attribute.counted, 5), "possession", "(2*{a}|) {name} {of} {level}|0.2*{a} {name} of {amount}"),
        (only(operator in "<>", 0.15), "possession", "{name} " + operator + " {bound}"),
        (only(things, 12 if attribute.counted else 5), "possession", "{amount} {things}"),
        (only(comparative, 8), "complement", comparative + " than {bound}"),
        (only(concept.verb, 5), "verb", concept.verb + " {amount}"),
        (only(concept.compared, 3), "complement", concept.compared),
        (
            only(concept.compared and operator in "<>", 2),
            "complement",
            ("(over|above)" if operator == ">" else "(under|below)") + " (|the age of|age) {bound}",
        ),
    )


def _dated_ways(voice: Voice, condition: Bounded) -> list[Way]:
    attribute = condition.attribute
    time = when(voice, condition.operator, condition.bounds)
    slots = {"name": voice.name(attribute), "time": time, "event": attribute.event, "year": str(condition.bounds[0])}
    is_one_year = condition.operator == "=" and len(slots["year"]) == len("2020")
    is_undescribed = attribute.is_main_date and not attribute.event and not attribute.entity.is_person
    is_event = attribute.entity.role == "event"
    is_plain_year = is_one_year and attribute.kind == "year"
    return ways(
        slots,
        (1.2, "whose", "{name} is {year}" if is_plain_year else "{name} is {time}"),
        (1.2, "possession", "{name} {year}" if is_plain_year else "{a} {name} {time}"),
        (only(attribute.event, 9), "verb" if attribute.is_act else "participle", "{event} {time}"),
        (only(attribute.is_main_date and not attribute.entity.is_person, 9), "complement", "{time}"),
        (only(is_undescribed and not is_event, 2), "participle", "(2*made|dated|recorded) {time}"),
        (only(is_undescribed and is_event, 3), "participle", "held {time}"),
        (only(is_undescribed and is_event, 4), "verb", "(took place|happened|occurred) {time}"),
        (only(attribute.is_main_date and is_one_year, 2), "complement", "from {year}"),
        (only(attribute.is_main_date and is_one_year, 0.5), "prefix", "{year}"),
    )


def containing_ways(voice: Voice, condition: Contains) -> list[Way]:
    """Word a `LIKE`."""
    part = condition.part
    mark = voice.quote_mark or ("'" if len(part) <= 3 and voice.chance(0.6) else "")
    if len(part) > 1 and voice.chance(0.2):
        part = part.lower()
    is_word = any(condition.part in value.split() for value in condition.attribute.values) and len(part) > 2
    kind = "the letter" if len(part) == 1 else "the word" if is_word else "the substring"
    text = voice.say("2*{part}|1.5*{kind} {part}|0.3*the string {part}", part=f"{mark}{part}{mark}", kind=kind)
    slots = {"name": voice.name(condition.attribute), "text": text}
    if condition.place == "anywhere":
        return ways(
            slots,
            (5, "whose", "{name} (5*contains|2*includes|has|mentions|~features) {text}"),
            (3, "possession", "{text} in (2*{its}|the) {name}"),
            (3, "possession", "{a} {name} (3*containing|that contains|including|like) {text}"),
            (1, "verb", "contain{s} {text} in {its} {name}"),
        )
    verb = "(3*start|begin)" if condition.place == "start" else "end"
    doing = "(3*starting|beginning)" if condition.place == "start" else "ending"
    preposition = "with" if condition.place == "start" else "(with|in)"
    return ways(
        slots,
        (5, "whose", f"{{name}} {verb}s {preposition} {{text}}"),
        (4, "possession", f"{{a}} {{name}} (2*{doing}|that {verb}s) {preposition} {{text}}"),
    )


def missing_ways(voice: Voice, condition: IsMissing) -> list[Way]:
    """Word `IS NULL` or `IS NOT NULL`."""
    attribute = condition.attribute
    slots = {"name": voice.name(attribute), "event": attribute.event}
    if attribute.kind == "id" and voice.chance(0.7):
        slots["name"] = slots["name"].removesuffix(" id")
    is_event = attribute.event not in ("", "born") and not attribute.is_act
    if condition.is_negated:
        return ways(
            slots,
            (4, "possession", "{a} {name} (3*|listed|recorded|on file)|0.3*{a} known {name}"),
            (1.5, "whose", "{name} is (not null|known|not missing|~filled in)"),
            (only(is_event, 3), "verb", "{has} been {event}"),
        )
    return ways(
        slots,
        (4, "possession", "no {name} (4*|listed|recorded|on file)"),
        (2, "verb", "({does} not|{does}n't) have {a} {name}|0.4*{is} missing {a} {name}"),
        (2, "complement", "without {a} {name}"),
        (2, "whose", "{name} is (null|missing|unknown|not recorded|~left blank)"),
        (only(is_event, 4), "verb", "{has} not been {event} (yet|)"),
    )


def against_attribute_ways(voice: Voice, condition: AgainstAttribute) -> list[Way]:
    """Word a comparison of two attributes of one row."""
    higher = "(higher|greater|larger)" if condition.operator == ">" else "(lower|smaller)"
    return ways(
        {"name": voice.name(condition.attribute), "other": voice.name(condition.other)},
        (1, "whose", f"{{name}} is {higher} than {{its}} {{other}}"),
        (1, "possession", f"{{a}} {higher} {{name}} than {{other}}"),
    )


def rule_ways(condition: MeetsRule) -> list[Way]:
    """Word a condition to which the user has given a name."""
    return ways({"term": condition.rule.name}, (3, "adjective", "{term}"), (0.5, "verb", "count{s} as {term}"))
