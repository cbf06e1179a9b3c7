"""Links a database's entities: by its foreign keys, and where it declares none, by names and values that agree."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from etude.envs.sql.backends.key_names import Match, is_generic, is_key_name, is_same_name, match
from etude.envs.sql.database import Column
from etude.envs.sql.questions.schema.entities import Attribute, Entity, Hop, KeyLink, SchemaProfile, key_text
from etude.envs.sql.questions.schema.lexicon import Thing, lexicon
from etude.envs.sql.questions.schema.names import singular

_LEAST_FOUND = 0.9
"""The share of a column's values that an undeclared key's target must hold."""
_GENERAL = ("employee", "user", "member", "staff")
_KEY_WORDS = ("id", "key", "code", "number")


def link_entities(profile: SchemaProfile) -> None:
    """Give each entity its hops. A key of several columns is left out, since none of them finds one row alone."""
    links = [link for entity in profile.entities for link in _links_from(profile, entity)]
    pairs = Counter(frozenset((link.source.entity, link.target.entity)) for link in links)
    for link in links:
        source = link.source
        target = link.target
        link.is_parallel = pairs[frozenset((source.entity, target.entity))] > 1
        link.role = _role(link)
        is_by_design = source is source.entity.key or not source.entity.has_few_rows or _is_a_kind_of_person(link)
        link.is_one_to_one = source.is_unique and is_by_design
        if link.is_one_to_one and _is_a_kind_of_person(link):
            source.entity.person = (Hop(link, is_up=True),)
        are_complete = source.entity.is_complete and target.entity.is_complete
        link.is_total = not source.has_nulls and (not target.entity.is_complete or _keys(source) <= _keys(target))
        link.covers_target = are_complete and _keys(target) <= _keys(source)
        if source.kind in ("number", "year") and target.kind == "id":
            source.kind = "id"
        if source.kind == "id" and not source.is_unique:
            if len(_stem(source)) <= 2:
                source.names = [f"{target.entity.noun} id"]
            # "The manager" is a person, and not this number.
            source.names = [name if name.endswith(_KEY_WORDS) else f"{name} id" for name in source.names]
            source.weight = 0.35 * (0.35 if target.entity.label else 0.8)
        source.entity.hops.append(Hop(link, is_up=True))
        target.entity.hops.append(Hop(link, is_up=False))


def _is_a_kind_of_person(link: KeyLink) -> bool:
    """Whether the source's rows are people, whose names are in a general table of them."""
    source = link.source.entity
    target = link.target.entity
    is_general = target.noun in ("person", "individual") or (
        target.noun in _GENERAL and source.noun in lexicon().things
    )
    is_role = lexicon().things.get(source.noun, Thing(role="person")).role in ("person", "buyer", "creator")
    return is_general and is_role and bool(target.label) and not source.label and not link.is_parallel


def _links_from(profile: SchemaProfile, entity: Entity) -> Iterator[KeyLink]:
    for column in profile.database.tables[entity.table]:
        source = entity.attribute(column.name)
        if source is None:
            continue
        target = _declared_target(profile, column) if column.references else _likely_target(profile, source)
        if target and target.is_unique and target is not source:
            yield KeyLink(source, target)


def _declared_target(profile: SchemaProfile, column: Column) -> Attribute | None:
    assert column.references
    entity = profile.entity(column.references.table)
    if entity is None:
        return None
    return entity.attribute(column.references.column) if column.references.column else entity.key


def _likely_target(profile: SchemaProfile, source: Attribute) -> Attribute | None:
    """Return the key of the one table that the column is named after, if that holds its values."""
    column = source.columns[0]
    if source is source.entity.key or is_generic(column) or not (source.kind == "id" or is_key_name(column)):
        return None
    found = defaultdict(list)
    values = _keys(source)
    for entity in profile.entities:
        key = entity.key
        if key is None or key.kind != source.kind:
            continue
        named = match(column, entity.table, is_own_table=entity is source.entity)
        if is_same_name(column, key.columns[0]):
            named = max(named, Match.LAST_WORD)
        if named and values and (not entity.is_complete or len(values & _keys(key)) >= _LEAST_FOUND * len(values)):
            found[named].append(key)
    best = found[max(found)] if found else []
    return best[0] if len(best) == 1 else None


def _stem(attribute: Attribute) -> str:
    """`customer_id` refers to a customer."""
    return singular(" ".join(word for word in attribute.names[0].split() if word not in _KEY_WORDS))


def _role(link: KeyLink) -> str:
    stem = _stem(link.source)
    noun = link.target.entity.noun
    if link.is_parallel or link.source.entity is link.target.entity:
        return "" if stem == noun else stem
    has_its_name = link.source.columns[0].lower() == link.target.columns[0].lower()
    says_no_more = noun.startswith(stem) or set(stem.split()) & set(noun.split())
    return "" if has_its_name or says_no_more or len(stem) <= 2 or stem.endswith(" by") else stem


def _keys(attribute: Attribute) -> set[str]:
    position = attribute.position
    assert position is not None
    return {key_text(row[position]) for row in attribute.entity.rows if row[position] is not None}
