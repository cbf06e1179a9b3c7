"""Questions whose answer is a list of rows, or a few of them."""

from etude.envs.sql.questions.plan import QueryPlan, Term
from etude.envs.sql.questions.schema.entities import Attribute, Path, is_one_to_one, is_to_many
from etude.envs.sql.questions.wording.frames import ask_for, command, follow_up
from etude.envs.sql.questions.wording.nouns import is_clear_name, noun_and_predicate, noun_phrase, one_row, proper_name
from etude.envs.sql.questions.wording.relations import active_verb, far_noun, has_roles, passive_verb, roles_on_the_way
from etude.envs.sql.questions.wording.terms import columns, extreme, is_label, order, reads_as_plural, superlative
from etude.envs.sql.questions.wording.values import small_number
from etude.envs.sql.questions.wording.voice import Voice

_DIFFERENT = "(4*different|4*distinct|1.5*unique)"
_EVERYTHING = "(all (|the) (information|details|data|info) (about|on|for|of)|everything about|all columns of)"


def word_list(voice: Voice, plan: QueryPlan) -> str:
    """Ask for some attributes of the rows that meet the conditions."""
    subject = plan.subject
    tail = order(voice, plan.ordering, plan.outputs) if plan.ordering else ""
    rows = noun_phrase(voice, subject, plan.conditions)
    the = voice.say("3*|3*the|3*all|all the|0.4*our" if plan.conditions else "3*|5*all|2*all the|the|0.7*(all |)our")
    if not plan.outputs:
        return command(voice, voice.say(_EVERYTHING + " {the} {rows}", the=the, rows=rows) + tail)
    # Which rows these are is asked once of each. Any other DISTINCT changes the answer, and must be said.
    names_rows = is_label(plan.outputs) or plan.outputs == (Term(subject.key),)
    is_implied = names_rows and any(map(is_to_many, plan.paths))
    different = voice.say(_DIFFERENT) if plan.is_distinct and (not is_implied or voice.chance(0.35)) else ""
    has_name = bool(plan.outputs[0].of.entity.label)
    if is_label(plan.outputs) and voice.chance((0.5 if plan.conditions else 0.3) if has_name else 0.2):
        return _ask_for_rows(voice, plan, different, tail)
    is_plural = voice.chance(0.65) or bool(different)
    shown = f"{different} {columns(voice, plan.outputs, is_plural)}"
    way = voice.pick(
        [
            (10, "of"),
            (2 if not different else 0, "each"),
            (1.6 if plan.conditions and not tail else 0, "two sentences"),
            (0.6 if plan.conditions else 0, "fronted"),
            (2 if not plan.conditions and voice.noun(subject) not in shown else 0, "compound"),
            (2.5 if _starts_with_label(plan) and not different else 0, "with their"),
        ]
    )
    if way == "two sentences":
        nouns, predicate = noun_and_predicate(voice, subject, plan.conditions)
        first = voice.say("Which {nouns} {predicate}?", nouns=nouns, predicate=predicate)
        return f"{first} {follow_up(voice, shown, is_plural=True)}"
    if way == "fronted":
        template = (
            "For {the} {rows}, (what are their {shown}{tail}?|(show|list|give|return) (the|their) {shown}{tail}.)"
        )
        return voice.say(template, the=the, rows=rows, shown=shown, tail=tail)
    if way == "compound":
        shown = columns(voice, plan.outputs, is_plural=True)
        thing = voice.say("(2*all|all the|the) {x} {noun} {shown}", x=different, noun=voice.noun(subject), shown=shown)
    elif way == "with their":
        rest = columns(voice, plan.outputs[len(subject.label) :], is_plural)
        template = "(all|the|) {rows}{comma} (3*and|2*with|along with|together with) their {rest}"
        return command(voice, voice.say(template, rows=rows, rest=rest, comma="," if plan.conditions else "") + tail)
    elif way == "each":
        shown = columns(voice, plan.outputs)
        row = noun_phrase(voice, subject, plan.conditions, is_plural=False)
        thing = voice.say("the {shown} (3*of|for) (2*each|every) {row}", shown=shown, row=row)
    else:
        thing = voice.say("the {shown} (5*of|for) {the} {rows}", shown=shown, the=the, rows=rows)
    return ask_for(voice, thing + tail, is_plural=reads_as_plural(shown), is_list=True)


def _starts_with_label(plan: QueryPlan) -> bool:
    size = len(plan.subject.label)
    return not plan.outputs[0].path and len(plan.outputs) > size and is_label(plan.outputs[:size])


def _ask_for_rows(voice: Voice, plan: QueryPlan, different: str, tail: str) -> str:
    """Ask for the rows themselves, which means their names."""
    subject = plan.subject
    if plan.conditions and not tail and voice.chance(0.6):
        if subject.is_person and plan.shape == "hierarchy" and voice.chance(0.6):
            return voice.say("Who {x}?", x=noun_and_predicate(voice, subject, plan.conditions, is_plural=False)[1])
        nouns, predicate = noun_and_predicate(voice, subject, plan.conditions)
        template = "(10*Which|2*What|0.5*Which of (the|our)|~Do you know which) {x} {nouns} {predicate}?"
        return voice.say(template, x=different, nouns=nouns, predicate=predicate)
    rows = f"{different} {noun_phrase(voice, subject, plan.conditions)}"
    if not plan.conditions and not tail and voice.chance(0.35):
        return voice.say("(What|Which) {rows} (are there|do we have|exist)?", rows=rows)
    thing = voice.say("(3*the|3*all|all the|1.5*|0.5*our) {rows}{tail}", rows=rows, tail=tail)
    if voice.chance(0.25):
        what = "Who" if subject.is_person else "What"
        return voice.say("3*{what} are the {rows}{tail}?|Name the {rows}{tail}.", what=what, rows=rows, tail=tail)
    return command(voice, thing)


def word_distinct(voice: Voice, plan: QueryPlan) -> str:
    """Ask for the different values of an attribute."""
    shown = columns(voice, plan.outputs, is_plural=True)
    rows = noun_phrase(voice, plan.subject, plan.conditions)
    tail = order(voice, plan.ordering, plan.outputs) if plan.ordering else ""
    slots = {"shown": shown, "rows": rows, "noun": voice.noun(plan.subject)}
    if len(plan.outputs) == 1 and not tail and voice.chance(0.25):
        template = "(What|Which) {shown} do (|the|our) {rows} have?|(What|Which) {shown} are there (among|for) {rows}?"
        if _is_place(plan.outputs[0].of):
            template += "|3*(Which|What) {shown} (are (|the|our) {rows} (from|in)|have {rows}|do we have {rows} in)?"
        return voice.say(template, **slots)
    template = f"6*(3*the|all|all the) {_DIFFERENT} {{shown}} (4*of|for|among) (3*|the|all) {{rows}}"
    template += "|0.5*the {shown} of {rows}, without (duplicates|repeats)|0.5*all (the |)possible {shown} of {rows}"
    if not plan.conditions and _is_only_one_so_named(voice, plan.outputs[0].of):
        template += f"|2*(the|all|all the) {_DIFFERENT} {{shown}}"
    if not plan.conditions and slots["noun"] not in shown:
        template += f"|1.5*(the|all) {_DIFFERENT} {{noun}} {{shown}}"
    return ask_for(voice, voice.say(template, **slots) + tail, is_plural=True, is_list=True)


def _is_place(attribute: Attribute) -> bool:
    return attribute.names[0] in ("country", "city", "state", "region", "continent", "town", "county", "province")


def _is_only_one_so_named(voice: Voice, attribute: Attribute) -> bool:
    name = voice.name(attribute)
    entities = voice.profile.entities
    is_a_noun = any(name in entity.nouns for entity in entities)
    return not is_a_noun and sum(name in each.names for entity in entities for each in entity.attributes) == 1


def word_pairs(voice: Voice, plan: QueryPlan) -> str:
    """Ask for each row with something of its related rows."""
    own = [term for term in plan.outputs if not term.path]
    far = [term for term in plan.outputs if term.path]
    path = far[0].path
    is_many = is_to_many(path)
    slots = {
        "own": columns(voice, own),
        "owns": columns(voice, own, is_plural=True),
        "far": columns(voice, far),
        "fars": columns(voice, far, is_plural=True),
        "row": noun_phrase(voice, plan.subject, plan.conditions, is_plural=False),
        "rows": noun_phrase(voice, plan.subject, plan.conditions),
        "other": far_noun(voice, path, is_many) + roles_on_the_way(path),
        "others": far_noun(voice, path, is_plural=True) + roles_on_the_way(path),
        "one": far_noun(voice, path),
        "his": "their" if plan.subject.is_person else "its",
    }
    tail = order(voice, plan.ordering, plan.outputs) if plan.ordering else ""
    joined = "(4*and|along with|together with|as well as)"
    if voice.chance(0.15) and not tail:
        template = "For (each|every) {row}, (show|list|give) (the|{his}) {own} and the {far} of {his} {other}."
        return voice.say(template, **slots)
    template = f"4*the {{owns}} of (|all|the) {{rows}} {joined} the {{fars}} of (4*their|the corresponding) {{others}}"
    template += f"|3*the {{own}} of each {{row}} {joined} the {{far}} of {{his}} {{other}}"
    if not is_many and not roles_on_the_way(path) and slots["one"] not in slots["far"]:
        template += "|3*the {own} and {one} {far} (of|for) (each {row}|every {row}|all {rows})"
    if verb := active_verb(path):
        template += f"|4*the {{owns}} of {{rows}} and the {{fars}} of the {{others}} they {verb.replace('{s}', '')}"
    if is_label(far):
        template += f"|3*the {{owns}} of (|all|the) {{rows}} {joined} their {{others}}"
    if is_label(far) and is_label(own) and voice.chance(0.5):
        template = f"(all|the|) {{rows}} (with|{joined}) their {{others}}|each {{row}} (with|and) {{his}} {{other}}"
        return command(voice, voice.say(template, **slots) + tail)
    return ask_for(voice, voice.say(template, **slots) + tail, is_plural=True, is_list=True)


def word_lookup(voice: Voice, plan: QueryPlan) -> str:
    """Ask for a fact about one row."""
    subject = plan.subject
    distance = 1 if plan.outputs and not plan.outputs[0].path else 2
    row = one_row(voice, subject, plan.conditions, is_clear=is_clear_name(voice, subject, plan.conditions, distance))
    if not plan.outputs:
        return command(voice, voice.say(_EVERYTHING + " {row}", row=row))
    name = proper_name(voice, subject, plan.conditions)
    if name and subject.is_person and not plan.outputs[0].path and voice.chance(0.2):
        shown = columns(voice, plan.outputs)
        return ask_for(voice, f"{name}'s {shown}", is_plural=reads_as_plural(shown))
    return _ask_about(voice, plan, row)


def _beyond_subject(plan: QueryPlan) -> Path:
    """Return the path to the outputs. A pilot's name is the pilot's own, also if a table of people holds it."""
    path = plan.outputs[0].path
    return () if path == plan.subject.person else path


def _ask_about(voice: Voice, plan: QueryPlan, row: str) -> str:
    """Ask for the outputs of one row, which may be those of a row that it refers to."""
    path = _beyond_subject(plan)
    shown = columns(voice, plan.outputs)
    is_twin = is_one_to_one(path) and not has_roles(path)
    if path and not (is_twin and not is_label(plan.outputs) and voice.chance(0.5)):
        far = path[-1].end
        slots = {"noun": far_noun(voice, path) + roles_on_the_way(path), "row": row, "shown": shown}
        if not is_label(plan.outputs) or voice.chance(0.35):
            thing = voice.say("the {shown} of the {noun} (3*of|for) {row}", **slots)
            return ask_for(voice, thing, is_plural=reads_as_plural(shown))
        template = "2*Who is the {noun} (of|for) {row}?" if far.is_person else "2*What is the {noun} (of|for) {row}?"
        template += "|(Which|What) {noun} does {row} (belong to|have)?"
        if far.role in ("place", "container", "kind"):
            template += "|3*(Which|What) {noun} is {row} in?|In which {noun} is {row}?"
        if passive := passive_verb(path):
            template += f"|2*(Which|What) {{noun}} was {{row}} {passive}?"
        return voice.say(template, **slots)
    if len(plan.outputs) == 1 and (template := _own_question(plan.outputs[0].of)) and voice.chance(0.55):
        attribute = plan.outputs[0].of
        things = attribute.counted or voice.say(attribute.concept.counted)
        return voice.say(template + "?", thing=row, things=things, event=attribute.event, name=voice.name(attribute))
    thing = voice.say("the {shown} (5*of|for) {row}", shown=shown, row=row)
    return ask_for(voice, thing, is_plural=reads_as_plural(shown))


def _own_question(attribute: Attribute) -> str:
    """Return a template that asks for an attribute with a question word of its own, if there is one."""
    concept = attribute.concept
    if attribute.counted or concept.counted:
        return "How many {things} does {thing} have|How many {things} are (there |)in {thing}"
    if concept.verb in ("cost{s}", "weigh{s}"):
        return f"How much does {{thing}} {concept.verb.removesuffix('{s}')}"
    if "salary" in concept.words and concept.verb:
        return "How much does {thing} (earn|make)"
    if concept.how:
        return f"How {concept.how} is {{thing}}"
    if attribute.event and not attribute.is_act:
        when = "(When|In (what|which) year|What year)" if attribute.kind == "year" else "(4*When|On what date)"
        return when + " was {thing} {event}"
    if attribute.is_main_date and not attribute.event:
        return "When was {thing}"
    if _is_place(attribute):
        return "(Which|What) {name} is {thing} (from|in)|0.5*In which {name} is {thing}"
    if concept.is_adjective:
        return "(What|Which) {name} (is {thing}|does {thing} have)"
    return f"({concept.where})" if concept.where else ""


def word_top_rows(voice: Voice, plan: QueryPlan) -> str:
    """Ask for the rows that have the most or the least of something."""
    ordering = plan.ordering
    assert ordering and ordering.limit
    subject = plan.subject
    ranked = ordering.term.of
    is_most = ordering.is_descending
    is_plural = ordering.limit > 1
    slots = {
        "n": small_number(voice, ordering.limit) if is_plural else "",
        "rows": noun_phrase(voice, subject, plan.conditions, is_plural),
        "most": superlative(voice, ranked, is_most),
        "extreme": extreme(voice, ranked, is_most),
        "name": voice.name(ranked),
        "who": "Who" if subject.is_person else "What",
    }
    if ordering.term.path and any(each.names[0] == ranked.names[0] for each in subject.attributes):
        slots |= {"most": "", "name": f"{far_noun(voice, ordering.term.path)} {slots['name']}"}
        slots["extreme"] = f"{'highest' if is_most else 'lowest'} {slots['name']}"
    top = "(4*{n}|top {n})" if is_plural and is_most else "{n}"
    template = f"4*the {top} {{rows}} (6*with|that {{has}}|having) the {{extreme}}"
    if plan.conditions:
        template = f"2*the {top} {{rows}} (with|that {{has}}) the {{extreme}}"
    if slots["most"]:
        template += f"|8*the {top} {{most}} {{rows}}"
    if is_plural and ranked.kind == "number" and "rank" not in slots["name"]:
        template += (
            f"|3*(3*the|our) {'top' if is_most else 'bottom'} {{n}} {{rows}} (5*by|in terms of|ranked by) {{name}}"
        )
    rows = voice.say(template, is_plural, **slots)
    which = "(5*Which|What) {n} {rows} {has} the {extreme}?"
    if slots["most"]:
        which += "|Which {n} {rows} {is} (3*the|) {most}?"
    if ranked.concept.verb and ranked.concept.how != "long" and not ordering.term.path:
        which += f"|0.5*Which {{n}} {{rows}} {ranked.concept.verb} the {'most' if is_most else 'least'}?"
    if ranked.event and not ranked.is_act:
        slots["event"] = ranked.event
        which += (
            f"|2*Which {{n}} {{rows}} {{was}} {{event}} {'(last|most recently)' if is_most else '(first|earliest)'}?"
        )
    path = _beyond_subject(plan)
    if is_label(plan.outputs) and not path and voice.chance(0.62):
        if voice.chance(0.5):
            return voice.say(which, is_plural, **slots)
        if voice.chance(0.65):
            return voice.say("{who} {is} {x}?", is_plural, who=slots["who"], x=rows)
        return command(voice, rows)
    if not path and voice.chance(0.15):
        shown = columns(voice, plan.outputs, is_plural)
        return f"{voice.say(which, is_plural, **slots)} {follow_up(voice, shown, is_plural=is_plural)}"
    if not is_plural:
        return _ask_about(voice, plan, rows)
    shown = columns(voice, plan.outputs, is_plural=True)
    if path:
        shown += f" of the {far_noun(voice, path, is_plural=True)}{roles_on_the_way(path)}"
    return ask_for(voice, f"the {shown} of {rows}", is_plural=True, is_list=True)
