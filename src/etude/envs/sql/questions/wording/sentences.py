"""Words a whole plan."""

import random

from etude.envs.sql.questions.plan import ROW_COUNT, QueryPlan
from etude.envs.sql.questions.schema.entities import SchemaProfile
from etude.envs.sql.questions.wording import figures, rows
from etude.envs.sql.questions.wording.groups import GroupWording
from etude.envs.sql.questions.wording.sets import word_set_operation
from etude.envs.sql.questions.wording.voice import Voice

_TRIES = 10


def word_question(profile: SchemaProfile, plan: QueryPlan, stream: random.Random, *, is_held_out: bool) -> str | None:
    """Return a question that means the plan's query. With `is_held_out` it has a phrase that training never sees.

    It is None if no such phrase was found for the plan.
    """
    for _ in range(_TRIES):
        voice = Voice(profile, stream, is_held_out=is_held_out)
        if question := voice.finish(_sentence(voice, plan)):
            return question
    return None


def _sentence(voice: Voice, plan: QueryPlan) -> str:
    if plan.set_operation:
        return word_set_operation(voice, plan)
    if plan.grouping:
        groups = GroupWording(voice, plan)
        if plan.having:
            return groups.passing()
        is_ranking = plan.ordering and (plan.ordering.limit or plan.ordering.term not in plan.outputs)
        return groups.top() if is_ranking else groups.for_each()
    if plan.outputs == (ROW_COUNT,):
        return figures.word_count(voice, plan)
    if plan.shape == "count distinct":
        return figures.word_count_distinct(voice, plan)
    if any(term.is_aggregate for term in plan.outputs):
        return figures.word_aggregates(voice, plan)
    by_shape = {
        "distinct": rows.word_distinct,
        "pairs": rows.word_pairs,
        "lookup": rows.word_lookup,
        "top rows": rows.word_top_rows,
    }
    return by_shape.get(plan.shape, rows.word_list)(voice, plan)
