"""Questions for what two queries have in common, for what only one has, and for what either has."""

from etude.envs.sql.questions.plan import QueryPlan
from etude.envs.sql.questions.schema.entities import reversed_path
from etude.envs.sql.questions.wording.frames import ask_for, command
from etude.envs.sql.questions.wording.nouns import noun_phrase, one_row, proper_name
from etude.envs.sql.questions.wording.relations import active_verb, far_noun, roles_on_the_way
from etude.envs.sql.questions.wording.terms import columns, is_label
from etude.envs.sql.questions.wording.voice import Voice

_BOTH = {
    "INTERSECT": "5*both {x} and {y}|{x} and also {y}|0.5*{x} as well as {y}",
    "UNION": "2*{x} or {y}|either {x} or {y}",
}


def word_set_operation(voice: Voice, plan: QueryPlan) -> str:
    """Ask for the values or the entities that have rows of one kind, and do or don't have rows of another."""
    operation = plan.set_operation
    assert operation
    path = plan.outputs[0].path
    first = _rows(voice, plan)
    second = _rows(voice, operation.second)
    is_named = bool(proper_name(voice, operation.second.subject, operation.second.conditions))
    is_from_all = not plan.conditions and operation.second.subject is plan.subject
    verb = active_verb(reversed_path(path)) if path else ""
    have = f"(have|2*{verb})" if verb else "have"
    if operation.operator != "EXCEPT":
        predicate = voice.say(f"{have} ({_BOTH[operation.operator]})", True, x=first, y=second)
    elif is_from_all:
        predicate = voice.say("have no {y}|(do not|don't) have any {y}", y=second)
    else:
        without = "but not" if is_named else "(2*but no|but not any|and no)"
        predicate = voice.say(f"{have} {{x}} {without} {{y}}", True, x=first, y=second)
    predicate += roles_on_the_way(path)
    groups = far_noun(voice, path, is_plural=True) if path else voice.name(plan.outputs[0].of, is_plural=True)
    that = "who" if path and path[-1].end.is_person else "that"
    if path and (not is_label(plan.outputs) or voice.chance(0.5)):
        thing = f"the {columns(voice, plan.outputs, is_plural=True)} of {voice.say('|the')} {groups} {that} {predicate}"
        return ask_for(voice, thing, is_plural=True, is_list=True)
    if voice.chance(0.5):
        return voice.say("(4*Which|What) {groups} {predicate}?", groups=groups, predicate=predicate)
    if not path and operation.operator == "INTERSECT" and voice.chance(0.3):
        thing = voice.say("the {groups} (shared by|common to) {x} and {y}", groups=groups, x=first, y=second)
        return ask_for(voice, thing, is_plural=True, is_list=True)
    return command(voice, f"{voice.say('2*the|all')} {groups} {that} {predicate}")


def _rows(voice: Voice, plan: QueryPlan) -> str:
    if proper_name(voice, plan.subject, plan.conditions):
        return one_row(voice, plan.subject, plan.conditions)
    return noun_phrase(voice, plan.subject, plan.conditions)
