"""The sentences that ask for something: questions, commands and fragments."""

from etude.envs.sql.questions.wording.voice import Voice

_COMMANDS = "4*Show|4*Find|2.5*Return|1.5*Give me|Give|Show me|Tell me|0.6*Get|0.5*Display|0.4*Please show|0.2*Report"
_POLITE = "(Can|Could) you (show me|tell me|give me|find) {x}?|(I want|I need|I'd like) to (know|see) {x}.|I need {x}."
_HELD_OUT = "~Pull up {x}.|~I'm curious about {x}.|~Would you mind looking up {x}?"


def ask_for(voice: Voice, thing: str, *, is_plural: bool, is_list: bool = False) -> str:
    """Return a sentence that asks for a noun phrase, which has its article."""
    if voice.profile.openers and voice.chance(0.2):
        return f"{voice.one_of(voice.profile.openers)} {thing}"
    what = "What {is}" if is_plural else "(12*What is|What's)"
    commands = _COMMANDS + ("|7*List|0.4*Please list|0.3*Give me a list of" if is_list else "|0.6*List")
    template = f"10*{what} {{x}}?|11*({commands}) {{x}}.|0.7*({_POLITE})|0.9*{{bare}}|{_HELD_OUT}"
    return voice.say(template, is_plural, x=thing, bare=thing.removeprefix("the "))


def command(voice: Voice, thing: str) -> str:
    """Return a sentence that asks for a list, and is no question."""
    if voice.profile.openers and voice.chance(0.2):
        return f"{voice.one_of(voice.profile.openers)} {thing}"
    return voice.say(f"14*(10*List|{_COMMANDS}) {{x}}.|({_POLITE})|{_HELD_OUT}", x=thing)


def follow_up(voice: Voice, columns: str, *, is_plural: bool) -> str:
    """Return a second sentence, which says what to show of the rows that the first has asked for."""
    template = "(3*List|2*Show|2*Give me|Give|Return|0.5*Tell me|~Just state) (2*the|2*{its}) {x}."
    return voice.say(template, is_plural, x=columns)
