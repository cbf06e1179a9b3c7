"""The words between two entities: what one calls the other, and the verbs and prepositions that join them."""

from etude.envs.sql.questions.schema.entities import Entity, Path, reversed_path
from etude.envs.sql.questions.schema.lexicon import Relation, lexicon
from etude.envs.sql.questions.schema.names import plural, singular, split_words
from etude.envs.sql.questions.wording.voice import Voice

_PREPOSITIONS = {
    "creator": "(5*by|of|from)",
    "maker": "(2*by|2*from|of)",
    "place": "(6*in|2*from|at|of)",
    "container": "(3*in|2*on|2*from|of)",
    "kind": "(3*in|of)",
    "event": "(3*in|at|of|for)",
    "sale": "(2*in|2*on|of|for)",
}
_ANY_PREPOSITION = "(4*of|3*for|2*from|belonging to|associated with|0.5*linked to|0.5*related to|~tied to)"


def far_noun(voice: Voice, path: Path, is_plural: bool = False) -> str:
    """Return what the start of a path calls its end: a customer's employee may be a support rep."""
    if len(path) > 1 and path[-1:] == path[-2].end.person:
        return far_noun(voice, path[:-1], is_plural)
    hop = path[-1]
    if hop.is_up and hop.link.role and (hop.link.is_parallel or voice.chance(0.75)):
        return plural(hop.link.role) if is_plural else hop.link.role
    return voice.noun(hop.end, is_plural)


def roles_on_the_way(path: Path) -> str:
    """Return " as buyer" for each of two links between the same tables that `far_noun` doesn't tell apart."""
    unsaid = path[:-1] if path and path[-1].is_up else path
    return "".join(f" as {hop.link.role}" for hop in unsaid if hop.link.is_parallel and hop.link.role)


def has_roles(path: Path) -> bool:
    """Return whether a path's end cannot be given by its name alone."""
    return any(hop.link.is_parallel or (hop.is_up and hop.link.role and hop.end.role == "place") for hop in path)


def preposition(path: Path) -> str:
    """Return a template for the word before a path's end: an album is *by* an artist."""
    if path[-1].is_up and path[-1].link.role:
        return "(with|2*assigned to|handled by|of)" if path[-1].end.is_person else "(with|of)"
    return _PREPOSITIONS.get(path[-1].end.role, _ANY_PREPOSITION)


def goods(voice: Voice, lines: Entity) -> str:
    """Return what the lines of a sale count: "units", or such as "books"."""
    sold = [hop.end for hop in lines.hops if hop.is_up and hop.end.label and not hop.end.role]
    return voice.noun(sold[0], True) if len(sold) == 1 and voice.chance(0.5) else voice.say("2*units|items")


def active_verb(path: Path) -> str:
    """Return a template for what the start of a path does to its end, if English has a verb for it."""
    found = _relation(path)
    if found is None:
        return ""
    relation, is_direct = found
    return relation.direct if is_direct else relation.did


def passive_verb(path: Path) -> str:
    """Return a template for what the end of a path has done to its start: "bought by"."""
    found = _relation(reversed_path(path))
    if found is None:
        return ""
    relation, is_direct = found
    return (relation.direct_done or f"{relation.direct} by") if is_direct else relation.done


def _relation(path: Path) -> tuple[Relation, bool] | None:
    """Return the relation from a path's start to its end, and whether its end is the very thing that it names."""
    agent = path[0].here.entity
    if path[0].is_up or any(hop.link.role for hop in path):
        return None
    end = path[-1].end
    between = {singular(word) for word in split_words(path[0].end.table)}
    for relation in lexicon().relations:
        if not _may_act(agent, relation):
            continue
        is_all_down = not any(hop.is_up for hop in path)
        if relation.direct and is_all_down and _head(end) in relation.words:
            return relation, True
        if relation.did and path[-1].is_up and not end.is_person and between & set(relation.words):
            return relation, False
    return None


def _may_act(agent: Entity, relation: Relation) -> bool:
    if relation.roles or relation.nouns:
        return agent.role in relation.roles or _head(agent) in relation.nouns
    return agent.is_person


def _head(entity: Entity) -> str:
    return entity.noun.rpartition(" ")[2]
