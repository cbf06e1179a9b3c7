"""Noun phrases for the rows that meet some conditions: "customers in Brazil who bought a Rock track"."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple, get_args

from etude.envs.sql.questions.plan import (
    AgainstAttribute,
    AgainstOthers,
    Bounded,
    Condition,
    Contains,
    Either,
    Equals,
    FullName,
    HasRelated,
    IsMissing,
    MeetsRule,
)
from etude.envs.sql.questions.schema.entities import Entity, Path, is_one_to_one, is_to_many
from etude.envs.sql.questions.schema.lexicon import lexicon
from etude.envs.sql.questions.wording import modifiers
from etude.envs.sql.questions.wording.modifiers import Form, Way, only, speaks_for_itself, ways
from etude.envs.sql.questions.wording.relations import (
    active_verb,
    far_noun,
    has_roles,
    passive_verb,
    preposition,
    roles_on_the_way,
)
from etude.envs.sql.questions.wording.terms import extreme, superlative
from etude.envs.sql.questions.wording.voice import Voice

_ALL_FORMS: tuple[Form, ...] = get_args(Form)
_PREDICATES: tuple[Form, ...] = ("adjective", "complement", "participle", "possession", "verb")
_AS_PREDICATE = {
    "adjective": "{is} {x}",
    "complement": "{is} {x}",
    "participle": "{was} {x}",
    "possession": "{has} {x}",
}
_AFTER_NOUN = {
    "complement": "6*{x}|{that} {is} {x}",
    "participle": "3*{x}|{that} {was} {x}",
    "possession": "7*with {x}|2.5*{that} {has} {x}|0.6*having {x}",
    "verb": "{that} {x}",
    "whose": "7*whose {x}|where the {x}|~for which the {x}",
}
_INVOLVED = "(3*in|involved in|assigned to|taking part in)"


class Modifier(NamedTuple):
    """A condition in words."""

    form: Form
    text: str


def noun_phrase(
    voice: Voice, entity: Entity, conditions: Sequence[Condition], is_plural: bool = True, noun: str = ""
) -> str:
    """Return the entity's noun, or `noun`, with its conditions and without an article."""
    found = [_modifier(voice, entity, each, is_plural, _ALL_FORMS) for each in _by_path(conditions)]
    return _attached(voice, entity, noun or voice.noun(entity, is_plural), found, is_plural)


def noun_and_predicate(
    voice: Voice, entity: Entity, conditions: Sequence[Condition], is_plural: bool = True
) -> tuple[str, str]:
    """Return a noun phrase and a predicate, which share the conditions: "female students" and "are older than 20"."""
    *others, last = _by_path(conditions)
    predicate = _predicate(voice, _modifier(voice, entity, last, is_plural, _PREDICATES), is_plural)
    found = [_modifier(voice, entity, each, is_plural, _ALL_FORMS) for each in others]
    for number, each in enumerate(found):
        if each.form in ("possession", "verb", "participle") and voice.chance(0.7):
            predicate = f"{_predicate(voice, found.pop(number), is_plural)} and {predicate}"
            break
    return _attached(voice, entity, voice.noun(entity, is_plural), found, is_plural), predicate


def circumstances(voice: Voice, entity: Entity, conditions: Sequence[Condition]) -> str | None:
    """Return the conditions as phrases that need no noun, such as "in 2020", or None if one has no such phrase."""
    phrases = []
    for each in _by_path(conditions):
        options = [way for way in _ways(voice, entity, each) if way.form == "complement"]
        text = _picked(voice, options, is_plural=True).text if options else ""
        if not text.lstrip().startswith(("in ", "from ", "for ", "during ", "after ", "before ", "since ", "between ")):
            return None
        phrases.append(text)
    return " ".join(phrases)


def one_row(
    voice: Voice, entity: Entity, conditions: Sequence[Condition], noun: str = "", is_clear: bool = False
) -> str:
    """Return a phrase for one row: "the artist Queen". With `is_clear`, its name alone may do."""
    noun = noun or voice.noun(entity)
    name = proper_name(voice, entity, conditions)
    if name and voice.chance(0.85):
        alone = f"{7 if entity.is_person else 3}*{{name}}|" if is_clear else ""
        after = "" if entity.is_person or noun in name.lower() else "|1.2*the {name} {noun}"
        return voice.say(alone + "3*the {noun} {name}|1.2*{noun} {name}" + after, name=name, noun=noun)
    match conditions:
        case [Equals(attribute, (value,), False, "")] if attribute is entity.key and attribute.kind == "id":
            if voice.chance(0.5):
                return voice.say("{noun} (5*|number |#){id}", noun=noun, id=str(value))
    return f"the {noun_phrase(voice, entity, conditions, False, noun)}"


def proper_name(voice: Voice, entity: Entity, conditions: Sequence[Condition]) -> str:
    """Return the name that the conditions give a row, or nothing if they say something else."""
    match conditions:
        case [FullName(path=()) as condition]:
            return modifiers.full_name(voice, entity, condition)
        case [Equals(attribute, _, False, path=()) as condition] if entity.label[:1] == (attribute,):
            return modifiers.typed_values(voice, condition)
    return ""


def is_clear_name(voice: Voice, subject: Entity, conditions: Sequence[Condition], distance: int = 0) -> bool:
    """Return whether the name that the conditions give could be of nothing else that is as near."""
    match conditions:
        case [Equals(attribute, values)]:
            return all(speaks_for_itself(voice, subject, attribute, value, distance) for value in values)
    return True


def _by_path(conditions: Sequence[Condition]) -> list[list[Condition]]:
    """The entity's own conditions come first, so that none is read as a condition of the noun before it."""
    own = [[each] for each in conditions if not each.path]
    far: defaultdict[Path, list[Condition]] = defaultdict(list)
    for each in conditions:
        if each.path:
            far[each.path].append(each)
    own.sort(key=lambda group: isinstance(group[0], AgainstOthers | HasRelated | Either))
    return [*own, *(far[path] for path in sorted(far, key=is_to_many))]


def _attached(voice: Voice, entity: Entity, noun: str, found: list[Modifier], is_plural: bool) -> str:
    before = [each.text for each in found if each.form in ("prefix", "adjective")]
    text = " ".join([*before, noun])
    that = voice.say("3*who|that" if entity.is_person else "4*that|which")
    earlier: Modifier | None = None
    for each in found:
        if each.form in ("prefix", "adjective"):
            continue
        phrase = voice.say(_AFTER_NOUN[each.form], is_plural, x=each.text, that=that)
        if each.form == "whose" and not phrase.startswith("whose") and each.text.split()[0].endswith("'s"):
            phrase = f"whose {each.text}"
        is_short = earlier is not None and earlier.form == "complement" and text.endswith(earlier.text)
        needs_and = earlier is not None and not (is_short and len(earlier.text.split()) <= 3)
        text += f" and {phrase}" if needs_and else f" {phrase}"
        earlier = each
    return text


def _predicate(voice: Voice, modifier: Modifier, is_plural: bool) -> str:
    return voice.say(_AS_PREDICATE.get(modifier.form, "{x}"), is_plural, x=modifier.text)


def _modifier(
    voice: Voice, entity: Entity, conditions: list[Condition], is_plural: bool, forms: Collection[Form]
) -> Modifier:
    options = _ways(voice, entity, conditions, is_plural)
    return _picked(voice, [way for way in options if way.form in forms], is_plural)


def _picked(voice: Voice, options: list[Way], is_plural: bool) -> Modifier:
    way = voice.pick([(way.weight, way) for way in options])
    return Modifier(way.form, voice.say(way.template, is_plural, **way.slots).strip())


def _ways(voice: Voice, entity: Entity, conditions: list[Condition], is_plural: bool = True) -> list[Way]:
    condition = conditions[0]
    if condition.path:
        return _far_ways(voice, entity, condition.path, [replace(each, path=()) for each in conditions], is_plural)
    match condition:
        case Equals():
            return modifiers.equal_ways(voice, condition)
        case FullName():
            return modifiers.named_ways(voice, entity, condition)
        case Bounded():
            return modifiers.bounded_ways(voice, condition)
        case Contains():
            return modifiers.containing_ways(voice, condition)
        case IsMissing():
            return modifiers.missing_ways(voice, condition)
        case AgainstAttribute():
            return modifiers.against_attribute_ways(voice, condition)
        case MeetsRule():
            return modifiers.rule_ways(condition)
        case AgainstOthers():
            return _against_others_ways(voice, entity, condition)
        case HasRelated():
            return _related_ways(voice, entity, condition)
        case Either(first, second):
            both = [_modifier(voice, entity, [each], is_plural, _PREDICATES) for each in (first, second)]
            if both[0].form == both[1].form:
                return ways({"x": both[0].text, "y": both[1].text}, (1, both[0].form, "(4*|either) {x} or {y}"))
            slots = {"x": _predicate(voice, both[0], is_plural), "y": _predicate(voice, both[1], is_plural)}
            return ways(slots, (1, "verb", "(3*|either) {x} or {y}"))
    raise TypeError(condition)


def _far_ways(voice: Voice, entity: Entity, path: Path, conditions: list[Condition], is_plural: bool) -> list[Way]:
    """Word conditions on the entity at the end of a path, as a modifier of the entity at its start."""
    far = path[-1].end
    if path == entity.person and len(conditions) == 1:
        return _ways(voice, far, conditions, is_plural)
    noun = far_noun(voice, path)
    roles = roles_on_the_way(path)
    is_many = is_to_many(path)
    name = proper_name(voice, far, conditions)
    is_clear = not has_roles(path) and is_clear_name(voice, entity, conditions, len(path))
    is_extreme = any(isinstance(each, AgainstOthers) and each.operator == "=" for each in conditions)
    if name or (is_extreme and len(conditions) == 1):
        rows = one_row(voice, far, conditions, noun, is_clear)
    elif voice.chance(0.35):
        rows = voice.say("{a} {x}", x=noun_phrase(voice, far, conditions, False, noun))
    else:
        rows = noun_phrase(voice, far, conditions, True, far_noun(voice, path, is_plural=True))
    is_inside = not is_many or (path[-1].is_up and far.role in ("place", "container"))
    active = active_verb(path)
    passive = passive_verb(path)
    slots = {"rows": rows + roles, "name": name, "noun": noun}
    found = ways(
        slots,
        (only(is_inside, 8), "complement", preposition(path) + " {rows}"),
        (only(not is_inside, 2), "complement", "(associated with|linked to|related to|for|of) {rows}"),
        (only(not name or noun in rows, 6 if is_many else 1), "possession", "{rows}"),
        (only(is_many and path[-1].is_up and not active and not far.is_person, 2), "complement", _INVOLVED + " {rows}"),
        (only(active, 14), "verb", active + " {rows}"),
        (only(passive, 8), "participle", passive + " {rows}"),
        (only(not is_many and not path[-1].link.role, 0.8), "verb", "belong{s} to {rows}"),
        (only(name and not is_many and not roles, 1.5), "whose", "{noun} (3*|name) is {name}"),
    )
    if name and is_clear and far.role in ("kind", "maker", "creator") and not is_many:
        found += ways(slots, (8 if far.role == "kind" else 1, "prefix", "{name}"))
    if len(conditions) == 1 and not name and not roles and not isinstance(conditions[0], Either | AgainstOthers):
        own = _ways(voice, far, conditions)
        if not is_many:
            for way in own:
                if way.form == "whose":
                    found.append(Way(0.6, "whose", "{far}'s " + way.template, way.slots | {"far": noun}))
        if _is_as_if_its_own(entity, path, conditions[0]):
            is_twin = is_one_to_one(path) or far.is_junction
            found += [way._replace(weight=way.weight * (1.5 if is_twin else 0.25)) for way in own]
    return found


def _is_as_if_its_own(entity: Entity, path: Path, condition: Condition) -> bool:
    """Return whether people speak of a far attribute as the entity's own: an order line is "in 2020" by its order."""
    attribute = getattr(condition, "attribute", None)
    far = path[-1].end
    if attribute is None or has_roles(path) or attribute in far.label or attribute.kind == "id":
        return False
    nearer = [entity, *(each[-1].end for each in entity.paths if len(each) <= len(path) and each[-1].end is not far)]
    for other in (each for near in nearer for each in near.attributes):
        is_alike = other.concept.words[:1] == attribute.concept.words[:1] != () or other.names[0] == attribute.names[0]
        if is_alike or (other.is_main_date and attribute.is_main_date):
            return False
    is_twin = is_one_to_one(path)
    is_line = not is_to_many(path) and far.role == "sale"
    is_place = not is_to_many(path) and far.noun in ("address", "location", *lexicon().texts)
    return is_twin or is_line or is_place or (len(path) == 1 and far.is_junction)


def _related_ways(voice: Voice, entity: Entity, condition: HasRelated) -> list[Way]:
    route = condition.route
    far = route[-1].end
    if far is entity:
        return _hierarchy_ways(voice, condition)
    conditions = [replace(each, path=()) for each in condition.conditions]
    roles = roles_on_the_way(route)
    slots = {"rows": noun_phrase(voice, far, conditions, True, far_noun(voice, route, True)) + roles}
    slots["row"] = noun_phrase(voice, far, conditions, False, far_noun(voice, route)) + roles
    active = active_verb(route)
    is_past = "{s}" not in active
    passive = passive_verb(route)
    if not condition.is_negated:
        return ways(
            slots,
            (6, "possession", "2*{rows}|2*at least one {row}|(any|some) {rows}|{a} {row}|0.5*one or more {rows}"),
            (only(active, 5), "verb", active + " (at least one {row}|{a} {row}|any {rows})"),
            (only(passive, 5), "participle", passive + " (at least one|some|{a}) {row}"),
        )
    if proper_name(voice, far, conditions):
        return ways(
            {"row": one_row(voice, far, conditions, far_noun(voice, route)) + roles},
            (4, "verb", "({does} not|{does}n't) have {row}"),
            (1, "complement", "without {row}|not (associated with|linked to) {row}"),
            (only(active and is_past, 5), "verb", f"never {active} {{row}}"),
            (only(passive, 5), "participle", f"(not|never) {passive} {{row}}"),
        )
    is_sold = far.role == "sale" or any(hop.is_up and hop.end.role == "sale" for hop in far.hops)
    is_goods = not conditions and is_sold and not entity.role and not route[0].link.role
    return ways(
        slots,
        (5, "possession", "4*no {rows}|no {row}|~zero {rows}"),
        (
            5,
            "verb",
            "(2*{does} not|{does}n't) have (3*any {rows}|any {row}|{a} {row}|{rows})|0.3*{has} never had {a} {row}",
        ),
        (2, "complement", "without (2*any {rows}|{a} {row}|{rows})"),
        (only(route[-1].is_up, 2), "complement", f"not (associated with|linked to|{_INVOLVED}) any {{row}}"),
        (only(not entity.is_person and not far.is_person, 1), "verb", "({does} not appear|{is} not used) in any {row}"),
        (only(active and is_past, 6), "verb", f"never {active} ({{a}} {{row}}|any {{rows}})"),
        (only(passive, 5), "participle", f"(not|never) {passive} any {{row}}"),
        (only(is_goods, 12), "verb", "({has} never been|{was} never|{has} not been) (sold|ordered|purchased|bought)"),
    )


def _hierarchy_ways(voice: Voice, condition: HasRelated) -> list[Way]:
    [hop] = condition.route
    role = hop.link.role
    slots = {"role": role, "name": proper_name(voice, hop.end, condition.conditions)}
    slots["name"] = slots["name"] or one_row(voice, hop.end, condition.conditions)
    is_boss = role in ("manager", "supervisor", "boss")
    if hop.is_up:
        return ways(
            slots,
            (1, "whose", "{role} is {name}"),
            (1, "possession", "{name} as {its} {role}"),
            (only(is_boss, 5), "verb", "(4*report{s} to|work{s} (for|under)) {name}"),
            (only(is_boss, 1), "complement", "managed by {name}"),
        )
    return ways(slots, (1, "verb", "{is} the {role} of {name}"), (only(is_boss, 2), "verb", "manage{s} {name}"))


def _against_others_ways(voice: Voice, entity: Entity, condition: AgainstOthers) -> list[Way]:
    attribute = condition.attribute
    concept = attribute.concept
    slots = {"name": voice.name(attribute), "noun": voice.noun(entity), "nouns": voice.noun(entity, True)}
    if condition.operator == "=":
        is_most = condition.function == "MAX"
        slots |= {"extreme": extreme(voice, attribute, is_most), "most": superlative(voice, attribute, is_most)}
        return ways(slots, (1, "possession", "the {extreme}"), (only(slots["most"], 2), "adjective", "{most}"))
    is_more = condition.operator == ">"
    comparative = concept.more if is_more else concept.less
    higher = "(3*higher|2*greater|larger|more)" if is_more else "(3*lower|2*less|smaller)"
    if attribute.kind != "number":
        higher = "later" if is_more else "earlier"
    slots["rows"] = noun_phrase(voice, entity, condition.among) if condition.function else ""
    slots["row"] = noun_phrase(voice, entity, condition.among, False) if condition.function else ""
    slots["things"] = attribute.counted
    if not condition.function:
        slots["row"] = one_row(voice, entity, condition.among, is_clear=True)
        other = "{row}"
        figure = "(that of {row}|the {name} of {row})"
    elif condition.function == "AVG":
        other = (
            "(the average {row}|the average (of|for) {rows})"
            if condition.among
            else "(2*average|the average (|{noun}))"
        )
        figure = (
            "the average {name} of {rows}" if condition.among else "the average (2*|2*{name}|{name} of all {nouns})"
        )
    else:
        is_beyond_all = is_more == (condition.function == "MAX")
        other = "(all {rows}|every {row})" if is_beyond_all else "(some|at least one) {row}"
        slots["extreme"] = extreme(voice, attribute, condition.function == "MAX", is_figure=True)
        figure = "the {extreme} (of|among) {rows}" if condition.among else "the {extreme}"
    beyond = "above" if is_more else "below"
    more = "more" if is_more else "(fewer|less)"
    is_number = attribute.kind == "number"
    is_plain_average = condition.function == "AVG" and not condition.among
    return ways(
        slots,
        (3, "whose", f"{{name}} is ({higher} than|{beyond if is_number else higher + ' than'}) {figure}"),
        (3, "possession", f"{{a}} {{name}} {higher} than {figure}"),
        (only(is_plain_average, 3), "possession", f"{{a}} {{name}} {beyond} (the |)average|{beyond}-average {{name}}"),
        (only(comparative, 6), "complement", f"{comparative} than {other}"),
        (only(concept.verb, 4), "verb", f"{concept.verb} {'more' if is_more else 'less'} than {other}"),
        (only(attribute.counted, 6), "possession", f"{more} {{things}} than {other}"),
    )
