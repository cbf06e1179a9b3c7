"""Questions whose answer is one row of counts or other aggregates."""

from dataclasses import replace

from etude.envs.sql.questions.plan import ROW_COUNT, Equals, FullName, QueryPlan, Term
from etude.envs.sql.questions.schema.entities import is_to_many, reversed_path
from etude.envs.sql.questions.schema.names import plural
from etude.envs.sql.questions.wording.frames import ask_for
from etude.envs.sql.questions.wording.nouns import (
    circumstances,
    is_clear_name,
    noun_and_predicate,
    noun_phrase,
    one_row,
    proper_name,
)
from etude.envs.sql.questions.wording.relations import active_verb, far_noun, goods, has_roles
from etude.envs.sql.questions.wording.terms import aggregates, reads_as_plural
from etude.envs.sql.questions.wording.voice import Voice

_NUMBER_OF = "(8*the number of|2.5*the total number of|0.8*the count of|~the tally of)"


def word_count(voice: Voice, plan: QueryPlan) -> str:
    """Ask how many rows meet the conditions."""
    subject = plan.subject
    different = voice.say("2*|different|distinct") if plan.counts_once else ""
    if (owner := _owner(voice, plan)) and voice.chance(0.45):
        verb = active_verb(reversed_path(plan.conditions[0].path))
        template = "3*How many {nouns} does {owner} have?"
        if verb and "{s}" not in verb and "wrote" not in verb and "took" not in verb and "gave" not in verb:
            template += f"|2*How many {{nouns}} has {{owner}} {verb.replace('went to', 'been to')}?"
        return voice.say(template, nouns=f"{different} {voice.noun(subject, True)}", owner=owner)
    if plan.conditions and voice.chance(0.5):
        nouns, predicate = noun_and_predicate(voice, subject, plan.conditions)
        template = "How many (12*|of the|of our) {x} {nouns} {predicate}?"
        return voice.say(template, x=different, nouns=nouns, predicate=predicate)
    where = circumstances(voice, subject, plan.conditions) if plan.conditions else None
    if where and voice.chance(0.5):
        template = "How many {x} {nouns} (2*are there|2*do we have|0.5*were there) {where}?"
        return voice.say(template, x=different, nouns=voice.noun(subject, True), where=where)
    rows = f"{different} {noun_phrase(voice, subject, plan.conditions)}"
    if voice.chance(0.35):
        return ask_for(voice, voice.say(_NUMBER_OF + " {rows}", rows=rows), is_plural=False)
    ending = "(6*are there|3*do we have|0.4*exist)"
    if not plan.conditions:
        ending = "(7*are there|3*do we have|(are there|) in total|exist|are (listed|recorded|in the database)|0.4*)"
    template = f"6*How many {{rows}} {ending}?|3*Count (4*the number of|the|0.5*all) {{rows}}."
    template += "|0.3*(Tell me|Find|Show) how many {rows} (there are|we have).|~Tally up the {rows}."
    return voice.say(template, rows=rows)


def _owner(voice: Voice, plan: QueryPlan) -> str:
    """Return the one named row to which the subject's rows belong, if that is all that the conditions say."""
    match plan.conditions:
        case [Equals(values=(_,)) | FullName() as condition] if condition.path and condition.path[-1].is_up:
            path = condition.path
            own = [replace(condition, path=())]
            if proper_name(voice, path[-1].end, own) and not has_roles(path):
                is_clear = is_clear_name(voice, plan.subject, own, len(path))
                return one_row(voice, path[-1].end, own, far_noun(voice, path), is_clear)
    return ""


def word_count_distinct(voice: Voice, plan: QueryPlan) -> str:
    """Ask how many different values an attribute has."""
    attribute = plan.outputs[0].of
    slots = {"names": voice.name(attribute, True), "rows": noun_phrase(voice, plan.subject, plan.conditions)}
    slots["different"] = voice.say("5*different|4*distinct|1.5*unique|~separate")
    is_parent = attribute.kind == "id" and slots["names"].endswith(" ids")
    if is_parent and voice.chance(0.7):
        slots["names"] = plural(slots["names"].removesuffix(" ids"))
        return voice.say("How many {different} {names} (have|are there (among|for)) {rows}?", **slots)
    if voice.chance(0.42):
        thing = voice.say("the number of {different} {names} (4*of|for|among) (3*|the|all) {rows}", **slots)
        return voice.say("Count {x}.", x=thing) if voice.chance(0.45) else ask_for(voice, thing, is_plural=False)
    template = "3*do (2*|the|our) {rows} have|2*are there (for|among) (2*|the|all) {rows}|of {rows} are there"
    if attribute.concept.described.startswith(("(4*in", "(5*in", "from")):
        template += "|4*are (2*|the|our) {rows} from|do we have {rows} in"
    others = (each for entity in voice.profile.entities for each in entity.attributes if each is not attribute)
    nouns = (noun for entity in voice.profile.entities for noun in entity.nouns)
    if not plan.conditions and voice.name(attribute) not in {*nouns, *(name for each in others for name in each.names)}:
        template += "|4*(3*are there|do we have|are listed)"
        if voice.chance(0.25):
            slots["different"] = ""
    return voice.say(f"How many {{different}} {{names}} ({template})?", **slots)


def word_aggregates(voice: Voice, plan: QueryPlan) -> str:
    """Ask for averages, totals and extremes."""
    subject = plan.subject
    if len(plan.outputs) == 1 and voice.chance(0.45) and (question := _in_its_own_words(voice, plan)):
        return question
    rows = noun_phrase(voice, subject, plan.conditions)
    terms = [term for term in plan.outputs if term != ROW_COUNT]
    figures = aggregates(voice, terms)
    if ROW_COUNT in plan.outputs:
        template = (
            "How many {rows} are there, and what is their {x}?|(Show|Find|Give) the number of {rows} and their {x}."
        )
        return voice.say(template, rows=rows, x=figures)
    attribute = terms[0].of
    noun = voice.noun(subject)
    is_own_name = any(total in figures for total in attribute.totals)
    where = circumstances(voice, subject, plan.conditions) if is_own_name else None
    if where is not None and (attribute.position is None or voice.chance(0.8)):
        return ask_for(voice, voice.say("(2*the|our) {x} {where}", x=figures, where=where).strip(), is_plural=False)
    the = voice.say("3*|2*the|2*all|0.7*all the|0.3*our" if plan.conditions else "2*|5*all|1.5*the|all the|0.5*our")
    thing = voice.say("the {x} (7*of|2*for|0.7*across|0.5*among) {the} {rows}", x=figures, the=the, rows=rows)
    name = voice.name(attribute)
    if not plan.conditions and figures.endswith(name) and len({term.of for term in terms}) == 1 and voice.chance(0.3):
        is_named_alone = sum(name in each.names for entity in voice.profile.entities for each in entity.attributes) == 1
        if noun in figures or (is_named_alone and voice.chance(0.5)):
            thing = f"the {figures}"
        elif "number of" not in figures:
            thing = f"the {figures.removesuffix(name)} {noun} {name}"
    if plan.conditions and voice.chance(0.06):
        return voice.say("(For|Among) {rows}, what is the {x}?", rows=rows, x=figures)
    if voice.chance(0.05):
        return voice.say("(Compute|Calculate) {x}.", x=thing)
    return ask_for(voice, thing, is_plural=len(terms) > 1 and reads_as_plural(figures) and voice.chance(0.6))


def _in_its_own_words(voice: Voice, plan: QueryPlan) -> str:
    """Ask with a question word that suits the aggregate, as in "How much did she spend?", if there is one."""
    [term] = plan.outputs
    attribute = term.of
    concept = attribute.concept
    subject = plan.subject
    rows = noun_phrase(voice, subject, plan.conditions)
    slots = {"rows": rows, "row": noun_phrase(voice, subject, plan.conditions, False), "event": attribute.event}
    slots["things"] = attribute.counted or voice.say(concept.counted)
    if attribute.kind != "number":
        first = "(first|earliest)" if term.function == "MIN" else "(last|latest|most recent)"
        if attribute.is_main_date and not subject.is_person:
            return voice.say(f"When was the {first} {{row}}?", **slots)
        return ""
    if term.function == "SUM" and attribute.totals:
        return _takings(voice, plan, term)
    if term.function == "SUM" and slots["things"]:
        return voice.say(
            "How many {things} (do (|the|all) {rows} have|are there (in|across) (|all) {rows}) (in total|altogether)?",
            **slots,
        )
    if term.function != "AVG":
        return ""
    if slots["things"]:
        return voice.say(
            "On average, how many {things} do {rows} have?|How many {things} does {a} {row} have on average?", **slots
        )
    if concept.how:
        return voice.say(
            f"On average, how {concept.how} are (|the) {{rows}}?|How {concept.how} is the average {{row}}?", **slots
        )
    return ""


def _takings(voice: Voice, plan: QueryPlan, term: Term) -> str:
    conditions = plan.conditions
    of_buyer = [each for each in conditions if each.path and each.path[-1].end.role == "buyer"]
    where = circumstances(voice, plan.subject, [each for each in conditions if each not in of_buyer])
    if where is None or any(is_to_many(each.path) for each in conditions):
        return ""
    where = f" {where}" if where else ""
    if not term.of.is_takings:
        template = "How many {things} (did we sell|were sold|have we sold){x}?"
        is_quantity = "quantity" in term.of.concept.words and not of_buyer
        return voice.say(template, things=goods(voice, plan.subject), x=where) if is_quantity else ""
    if not of_buyer:
        template = "How much (revenue did we (make|get|earn)|money did we (make|take in)|did we (make|sell|earn)){x}?"
        return voice.say(template + "|What were (our|the) (total |)sales{x}?", x=where)
    buyer = of_buyer[0].path[-1].end
    own = [replace(each, path=()) for each in of_buyer]
    if proper_name(voice, buyer, own):
        slots = {"who": one_row(voice, buyer, own, is_clear=True), "x": where}
        return voice.say(
            "How much (|money) (did {who} (3*spend|pay)|has {who} (3*spent|paid))( in total|){x}?", **slots
        )
    template = "How much (|money) (did {who} spend|have {who} spent)( in total|){x}?"
    return voice.say(template, who=noun_phrase(voice, buyer, own), x=where)
