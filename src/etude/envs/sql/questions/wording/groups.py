"""Questions about groups of rows: a figure for each, the top ones, or those that pass a test."""

import re
from dataclasses import replace

from etude.envs.sql.questions.plan import ROW_COUNT, QueryPlan, Term
from etude.envs.sql.questions.schema.entities import is_to_many, reversed_path
from etude.envs.sql.questions.schema.names import plural, singular
from etude.envs.sql.questions.wording.frames import ask_for, command, follow_up
from etude.envs.sql.questions.wording.nouns import circumstances, noun_phrase
from etude.envs.sql.questions.wording.relations import active_verb, far_noun, goods, passive_verb, roles_on_the_way
from etude.envs.sql.questions.wording.terms import aggregates, columns, is_label, order_by_figure, reads_as_plural
from etude.envs.sql.questions.wording.values import level, quantity, small_number, typed_number
from etude.envs.sql.questions.wording.voice import Voice, listed

_MOST = "(9*most|2*largest number of|1.5*highest number of|greatest number of|0.6*most number of|~biggest count of)"
_FEWEST = "(5*fewest|2*least|2*least number of|smallest number of|lowest number of)"


class GroupWording:
    """The phrases of one question about groups."""

    def __init__(self, voice: Voice, plan: QueryPlan) -> None:
        assert plan.grouping
        self._voice = voice
        self._plan = plan
        self._grouping = plan.grouping
        self._path = plan.grouping.path
        is_by_entity = plan.grouping.is_by_entity
        on_groups = [each for each in plan.conditions if is_by_entity and each.path == self._path]
        self._on_groups = [replace(each, path=()) for each in on_groups]
        self._on_rows = [each for each in plan.conditions if each not in on_groups]
        self._shown = [term for term in plan.outputs if not term.is_aggregate]
        self._figures = [term for term in plan.outputs if term.is_aggregate]
        self._is_plain = not is_by_entity or is_label(self._shown)
        """Whether to name the groups is to say what is shown of them."""
        self._noun = self._group_noun()
        self._entity = plan.entity_at(self._path)
        self._back = reversed_path(self._path) if is_by_entity else ()
        self._rows = noun_phrase(voice, plan.subject, self._on_rows) + roles_on_the_way(self._path)

    def for_each(self) -> str:
        """Ask for figures of every group."""
        voice = self._voice
        plan = self._plan
        slots = {"group": self._group(), "groups": self._group(True), "rows": self._rows}
        slots["figure"] = self._figure(self._figures)
        slots["tail"] = ""
        if plan.ordering:
            name = voice.say("count|number of {x}", x=voice.noun(plan.subject, True))
            if plan.ordering.term != ROW_COUNT:
                name = slots["figure"].removesuffix(f" of {self._rows}")
            slots["tail"] = order_by_figure(voice, name, plan.ordering.is_descending)
        is_count = self._figures == [ROW_COUNT]
        is_by_entity = self._grouping.is_by_entity
        if not self._is_plain or (is_by_entity and voice.chance(0.45)):
            slots |= {"shown": columns(voice, self._shown), "showns": columns(voice, self._shown, is_plural=True)}
            template = (
                "3*the {shown} (of|for) each {group} (3*and|along with|together with) (the|its) {figure}"
                "|2*the {showns} of (|all|the) {groups} and the {figure} (for each|of each|in each|they have)"
                "|1.5*the {shown} and (|the) {figure} for each {group}"
            )
            if voice.chance(0.2):
                return voice.say(
                    "For each {group}, (show|list|return|give) (the|its) {shown} and the {figure}{tail}.",
                    **slots,
                )
            if is_count and not plan.ordering and voice.chance(0.2):
                return voice.say(
                    "How many {rows} does each {group} have? (List|Show|Give) the {shown} and the (count|number).",
                    **slots,
                )
            return ask_for(voice, voice.say(template, **slots) + slots["tail"], is_plural=True, is_list=True)
        key = self._grouping.keys[0]
        if key.function and key.of.is_main_date and self._figures[0].function == "SUM" and voice.chance(0.2):
            slots["period"] = "monthly" if key.function == "MONTH" else voice.say("yearly|annual")
            return ask_for(voice, voice.say("(the|our) {period} {figure}{tail}", **slots), is_plural=False)
        is_period = self._grouping.keys[0].of.kind in ("date", "year")
        if is_count and voice.chance(0.4):
            template = "3*How many {rows} are there (3*in each|2*for each|2*per|of each) {group}{tail}?"
            template += "|How many {rows} do we have (in each|per|by) {group}{tail}?"
            template += "|1.5*Count (the|the number of) {rows} (by|per|for each|in each) {group}{tail}."
            template += "|For each {group}, how many {rows} are there{tail}?"
            template += "|~Break down the {rows} by {group}, with counts{tail}."
            if not is_period:
                template += (
                    "|3*How many {rows} does each {group} have{tail}?|How many {rows} are (in|from) each {group}{tail}?"
                )
            return voice.say(template, **slots)
        if self._is_spending(self._figures[0]) and len(self._figures) == 1 and not self._on_rows and voice.chance(0.3):
            return voice.say("How much (has each {group} spent|did each {group} spend)(| in total){tail}?", **slots)
        if voice.chance(0.15):
            return voice.say(
                "For each {group}, (2*what is the {figure}{tail}?|(show|find|give|return) the {figure}{tail}.)", **slots
            )
        if voice.chance(0.28):
            template = (
                "2*each {group} (and|with|along with) (the|its) {figure}"
                "|2*(the|all|the different) {groups} (and|with|along with) the (3*|corresponding) {figure} "
                "(in|for|of) each"
                "|the {group} and the {figure} (in|for) each {noun}"
            )
            return command(voice, voice.say(template, noun=self._noun, **slots) + slots["tail"])
        template = (
            "the {figure} (5*for each|2*in each|3*per|3*by|0.7*for every|0.6*grouped by|0.4*broken down by) {group}"
        )
        template += "|0.1*the {figure} for (|the) different {groups}"
        return ask_for(voice, voice.say(template, **slots) + slots["tail"], is_plural=len(self._figures) > 1)

    def top(self) -> str:
        """Ask for the groups with the most or the least, or for all in that order."""
        voice = self._voice
        ordering = self._plan.ordering
        assert ordering
        term = ordering.term
        is_most = ordering.is_descending
        if not ordering.limit:
            groups = self._group(True) if self._is_plain else self._shown_of(f"the {self._group(True)}", True)
            tail = order_by_figure(voice, self._figure([term]), is_most)
            return command(voice, f"the {groups.removeprefix('the ')}{tail}")
        is_plural = ordering.limit > 1
        slots = {"n": small_number(voice, ordering.limit) if is_plural else "", "group": self._group(is_plural)}
        slots |= {"rows": self._rows, "figure": self._figure([term], is_rank=True)}
        slots["who"] = "Who" if self._grouping.is_by_entity and self._entity.is_person else "What"
        if term == ROW_COUNT:
            slots["most"] = voice.say(f"{_MOST if is_most else _FEWEST} {{rows}}", **slots)
        else:
            most = "(5*highest|2*largest|greatest|0.5*biggest)" if is_most else "(5*lowest|2*smallest)"
            if slots["figure"].startswith(("revenue", "sales", "units", "spend")) and is_most:
                most = "(most|highest)"
            slots["most"] = voice.say(most + " {figure}", **slots)
        slots["goods"] = goods(voice, self._plan.subject)
        if slots["goods"] == plural(self._noun):
            slots["goods"] = voice.say("|units|copies")
        predicates = self._top_predicates(term, is_most)
        predicate = voice.say(predicates, is_plural, **slots)
        phrases = "4*the {n} {group} with the {most}|2*the {n} {group} {that} {predicate}"
        if is_plural:
            end = "top" if is_most else "bottom"
            weight = 12 if term.function == "SUM" else 5
            phrases += f"|{weight}*(2*the|our) {end} {{n}} {{group}} (6*by|ranked by|in terms of) {{figure}}"
            phrases += "|2*the top {n} {group} with the {most}" if is_most else ""
        phrases += self._adjectives(term, is_most)
        that = "who" if slots["who"] == "Who" else "that"
        groups = voice.say(phrases, is_plural, that=that, predicate=predicate, **slots)
        among = "" if is_most else self._among_those_with_any()
        which = voice.say("(6*Which|What) {n} {group} {predicate}{among}", predicate=predicate, among=among, **slots)
        return self._ask(groups + among, which, is_plural, term)

    def passing(self) -> str:
        """Ask for the groups that pass a test."""
        voice = self._voice
        plan = self._plan
        having = plan.having
        assert having
        term = having.term
        slots = {"groups": self._group(True), "rows": self._rows}
        if term == ROW_COUNT:
            amount = quantity(voice, having.operator, [small_number(voice, having.bound)], is_count=True)
            if having.bound == 1 and " or " not in amount:
                slots["rows"] = noun_phrase(voice, plan.subject, self._on_rows, False) + roles_on_the_way(self._path)
            elif (having.operator, having.bound) in ((">", 1), (">=", 2)) and voice.chance(0.15):
                amount = "multiple"
            slots["test"] = f"{amount} {slots['rows']}"
            predicates = "8*have {test}"
            if self._back and (verb := active_verb(self._back)):
                predicates += f"|6*{verb} {{test}}"
            if not self._grouping.is_by_entity:
                predicates += "|2*are shared by {test}|appear in {test}"
        else:
            bound = typed_number(
                voice, term.attribute if term.function != "COUNT" else None, having.bound, with_unit=True
            )
            slots |= {"figure": self._figure([term], is_rank=True), "level": level(voice, having.operator, [bound])}
            slots["amount"] = quantity(voice, having.operator, [bound])
            slots["test"] = voice.say("{a} {figure} (3*{level}|of {amount})", **slots)
            predicates = "have {test}"
            if self._is_spending(term) and not self._on_rows:
                predicates += "|3*(have |)spent {amount}(| in total)"
        among = self._among_those_with_any() if having.operator in ("<", "<=") else ""
        slots["predicate"] = voice.say(predicates, True, **slots) + among
        slots["that"] = "who" if self._grouping.is_by_entity and self._entity.is_person else voice.say("4*that|which")
        tail = ""
        if plan.ordering:
            tail = voice.say(", (sorted|ordered) by that (number|figure) (in descending order|from high to low)")
        groups = voice.say("(2*the|all|) {groups} (3*{that} {predicate}|2*with {test}{among})", among=among, **slots)
        return self._ask(groups + tail, voice.say("(6*Which|What) {groups} {predicate}", **slots) + tail, True, term)

    def _ask(self, groups: str, which: str, is_plural: bool, term: Term) -> str:
        """Ask for some groups, given as a noun phrase and as a question, and for their figure if it is shown."""
        voice = self._voice
        figure = ""
        if self._figures:
            figure = self._figure([term], is_rank=True)
            if term == ROW_COUNT:
                figure = voice.say("2*number of {x}|count", x=voice.noun(self._plan.subject, True))
        shown = columns(voice, self._shown, is_plural) if self._grouping.is_by_entity else self._noun
        if (figure and voice.chance(0.5)) or (not self._is_plain and voice.chance(0.25)):
            both = f"{shown} and {figure}" if figure else shown
            return f"{which}? {follow_up(voice, both, is_plural=is_plural)}"
        if figure and self._is_plain and term == ROW_COUNT and voice.chance(0.5):
            return voice.say(
                "{x}, and how many(| {does} {it} have)?", is_plural, x=which, it="they" if is_plural else "it"
            )
        ending = voice.say(", (and|along with|with) (the|{its}) {x}", is_plural, x=figure) if figure else ""
        if not self._is_plain or (self._grouping.is_by_entity and voice.chance(0.3)):
            thing = self._shown_of(groups, is_plural) + ending
            return ask_for(voice, thing, is_plural=is_plural or reads_as_plural(shown), is_list=is_plural)
        if (
            not figure
            and voice.chance(0.55)
            and "most common" not in groups
            and not re.search(r" top\b|selling", groups)
        ):
            return f"{which}?"
        if (
            self._grouping.is_by_entity
            and self._entity.is_person
            and groups.startswith(("the", "our"))
            and voice.chance(0.6)
        ):
            return voice.say("Who {is} {x}?", is_plural, x=groups + ending)
        if groups.startswith(("the", "our")):
            return ask_for(voice, groups + ending, is_plural=is_plural, is_list=is_plural)
        return command(voice, groups + ending)

    def _top_predicates(self, term: Term, is_most: bool) -> str:
        predicates = "8*{has} the {most}"
        most = "most" if is_most else "least"
        if term == ROW_COUNT:
            if self._back and (verb := active_verb(self._back)):
                predicates += f"|7*{verb} the {{most}}"
            if self._back and (verb := passive_verb(self._back)):
                predicates += f"|7*{{was}} {verb} the {{most}}"
            if not self._grouping.is_by_entity and self._grouping.keys[0].of.kind == "text":
                predicates += f"|2*{{is}} (the |){most} (common|frequent) (among|for) {{rows}}"
                predicates += f"|0.7*(appear{{s}}|occur{{s}}) {most} (often|frequently) (among|in) {{rows}}"
            elif self._grouping.keys[0].of.kind in ("date", "year"):
                predicates += "|5*(had|saw) the {most}"
        elif self._is_spending(term) and not self._on_rows:
            predicates += f"|16*(3*spent|{{has}} spent|paid) the {most} (4*|money|in total)"
        elif term.function == "SUM" and term.of.is_takings:
            predicates += "|6*(brought in|generated|made|earned) the {most}"
        elif term.function == "SUM" and "quantity" in term.of.concept.words and term.of.totals and not self._on_rows:
            verb = "(bought|purchased|ordered)" if self._entity.role == "buyer" else "(3*sold|{has} sold)"
            predicates += f"|14*{verb} the {most} {{goods}}"
        return predicates

    def _adjectives(self, term: Term, is_most: bool) -> str:
        """Return more templates for the top groups, such as "the most common country"."""
        most = "most" if is_most else "least"
        is_kind = self._grouping.is_by_entity and self._entity.role == "kind"
        is_value = not self._grouping.is_by_entity and not self._grouping.keys[0].function
        if term == ROW_COUNT and (is_value or is_kind) and not self._on_groups:
            among = "(3*of|2*among|for|across) (3*|all|the)"
            return f"|7*the {{n}} {most} (6*common|2*frequent|popular) {{group}} {among} {{rows}}"
        if self._on_rows or term.function != "SUM" or not is_most:
            return ""
        if self._is_spending(term):
            return "|4*(the|our) {n} (highest|top)(-| )spending {group}"
        is_goods = self._grouping.is_by_entity and self._entity.role != "buyer"
        if is_goods and term.of.totals and "quantity" in term.of.concept.words:
            return "|8*(the|our) {n} (3*best|top)(-| )selling {group}"
        return ""

    def _among_those_with_any(self) -> str:
        """A join leaves out the groups with no rows. Where there are such, a question for the least must say so."""
        has_empty_groups = any(hop.is_up and not hop.link.covers_target for hop in self._path)
        if not self._grouping.is_by_entity or not (has_empty_groups or self._on_rows):
            return ""
        return self._voice.say(" (among those with any|but at least one|of those that have any)")

    def _group_noun(self) -> str:
        voice = self._voice
        if self._grouping.is_by_entity:
            return far_noun(voice, self._path)
        names = []
        for key in self._grouping.keys:
            attribute = key.of
            name = singular(voice.name(attribute)) if not attribute.counted else f"number of {attribute.counted}"
            if key.function:
                period = key.function.lower()
                name = period if attribute.is_main_date else f"{period} of {name}"
            elif key.path and key.path != self._plan.subject.person and far_noun(voice, key.path) not in name:
                has_namesake = any(name in each.names for each in self._plan.subject.attributes)
                if has_namesake or is_to_many(key.path) or key.path[-1].link.role or voice.chance(0.6):
                    name = f"{far_noun(voice, key.path)} {name}"
            names.append(name)
        return listed(names)

    def _group(self, is_plural: bool = False) -> str:
        noun = plural(self._noun) if is_plural else self._noun
        if self._on_groups:
            return noun_phrase(self._voice, self._entity, self._on_groups, is_plural, noun)
        return noun

    def _shown_of(self, groups: str, is_plural: bool) -> str:
        return f"the {columns(self._voice, self._shown, is_plural)} of {groups}"

    def _is_spending(self, term: Term) -> bool:
        is_buyer = self._grouping.is_by_entity and self._entity.role == "buyer"
        is_buyer = is_buyer or "customer" in self._grouping.keys[0].of.concept.words
        return is_buyer and term.function == "SUM" and term.of.is_takings

    def _figure(self, terms: list[Term], is_rank: bool = False) -> str:
        """Return "number of customers" or "average price of tracks", with no article."""
        voice = self._voice
        if terms == [ROW_COUNT]:
            noun = voice.noun(self._plan.subject)
            if is_rank and not self._on_rows and not roles_on_the_way(self._path) and voice.chance(0.2):
                return f"{noun} count"
            return voice.say("(10*number|1.5*total number|count) of {x}", x=self._rows)
        others = [term for term in terms if term != ROW_COUNT]
        figure = aggregates(voice, others)
        if ROW_COUNT in terms:
            return f"number of {self._rows} and their {figure}"
        attribute = others[0].of
        is_own_name = any(total in figure for total in attribute.totals)
        if len(terms) == 1 and self._is_spending(terms[0]) and voice.chance(0.7):
            figure = voice.say("2*spend|2*total spend|spending|total spending|total amount spent|total purchases")
            is_own_name = True
        where = circumstances(voice, self._plan.subject, self._on_rows) if is_own_name else None
        if where is not None and not roles_on_the_way(self._path):
            return f"{figure} {where}".strip()
        name = voice.name(attribute)
        holders = (each for entity in voice.profile.entities for each in entity.attributes if name in each.names)
        is_clear = not self._on_rows and not roles_on_the_way(self._path)
        if is_clear and (voice.noun(self._plan.subject) in figure or (len(list(holders)) == 1 and voice.chance(0.45))):
            return figure
        return f"{figure} of {self._rows}"
