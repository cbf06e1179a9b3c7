"""Draws whole plans. The shares of their shapes follow Spider's training questions, with more of money and dates."""

import random

from etude.envs.sql.questions.plan import (
    ROW_COUNT,
    Equals,
    QueryPlan,
)
from etude.envs.sql.questions.sampling.choices import (
    NoFit,
    choose,
)
from etude.envs.sql.questions.sampling.group_plans import GroupPlans
from etude.envs.sql.questions.sampling.row_plans import RowPlans
from etude.envs.sql.questions.schema.entities import (
    Attribute,
    Entity,
    Path,
    SchemaProfile,
    is_to_many,
)
from etude.envs.sql.questions.schema.names import plural

SHARES = {
    "list": 5,
    "sorted list": 5.5,
    "distinct": 3,
    "pairs": 4,
    "filter": 16,
    "lookup": 5.5,
    "related": 5,
    "hierarchy": 1,
    "count": 10.5,
    "count distinct": 3.2,
    "aggregate": 9,
    "top rows": 7.5,
    "group": 9.5,
    "top groups": 9.5,
    "having": 5,
    "set operation": 4,
    "sales": 9,
}
"""By shape, about its percentage of the questions. Each composes outputs, conditions and joins in its own way."""


def draw_plan(stream: random.Random, profile: SchemaProfile, shape: str) -> QueryPlan:
    """Return a plan of a shape, about an entity that is drawn too. Raises `NoFit` if that entity has none."""

    def weight(entity: Entity) -> float:
        if shape == "sales":
            return 1 if any(each.totals for each in entity.attributes) else 0
        return entity.weight

    subject = choose(stream, profile.entities, weight)
    draws = RowPlans(stream, profile, subject, shape).draws() | GroupPlans(stream, profile, subject, shape).draws()
    plan = draws[shape]()
    _require_clear(plan)
    return plan


def _require_clear(plan: QueryPlan) -> None:
    """Refuse a plan that needs an alias, or whose question could be read in two ways."""
    if not plan.outputs and (plan.subject.has_unread_columns or any(plan.paths)):
        raise NoFit
    hops = {hop for path in plan.paths for hop in path}
    if len({hop.end for hop in hops} - {plan.subject}) < len(hops):
        raise NoFit
    # Two tests of "its orders" may be of one order or of two, unless they are worded together.
    if len({_without_person(path) for path in plan.paths if is_to_many(path)}) > 1:
        raise NoFit
    if any(map(is_to_many, plan.paths)) and plan.subject.key is None:
        raise NoFit
    stated = {each.attribute for each in plan.conditions if isinstance(each, Equals) and not each.is_negated}
    is_sorted_by_one = plan.ordering and plan.ordering.term.attribute in stated
    if is_sorted_by_one or (plan.outputs and {term.attribute for term in plan.outputs} <= stated):
        raise NoFit
    # A party's "number of guests" would be its own column, and not a count.
    of_groups = plan.entity_at(plan.grouping.path).attributes if plan.grouping else []
    if ROW_COUNT in plan.terms and any(each.counted == plural(plan.subject.noun) for each in of_groups):
        raise NoFit
    for term in plan.terms:
        if term.attribute and term.attribute.is_takings and _are_others_takings(plan, term.attribute):
            raise NoFit


def _without_person(path: Path) -> Path:
    """Return the path without a last step to the same person."""
    return path[:-1] if path[-1:] == path[-1].here.entity.person else path


def _are_others_takings(plan: QueryPlan, takings: Attribute) -> bool:
    """Revenue is the sum of the invoices' totals, unless the question is about something that only their lines have."""
    if plan.subject is takings.entity and any(map(is_to_many, plan.paths)):
        return True
    for hop in takings.entity.hops:
        if hop.is_up and any(each.is_takings for each in hop.end.attributes):
            return all(path[0] == hop for path in plan.paths if path)
    return False
