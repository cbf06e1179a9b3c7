"""What the embedded inbox's threads are about: each has a name, a thing, and three facts in several wordings."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass

PEOPLE = """
    Ada Ben Carla Dev Elena Femi Grace Hugo Iris Jonas Kim Leo Maya Noor Omar Paula Ravi Sara Tom Yuki Alice Bruno
    Clara David Emma Felix Hana Ivan Julia Karl Lena Marco Nina Oscar Priya Rosa Simon Tara Victor Wendy
""".split()
_PROJECTS = """
    Apollo Atlas Aurora Beacon Comet Delta Eagle Falcon Helix Juno Lotus Mercury Nova Orion Phoenix Saturn Titan Vega
""".split()
_CITIES = "Austin Berlin Boston Cairo Chicago Delhi Denver Dublin Lagos Lima Madrid Oslo Paris Rome Tokyo".split()
_VENDORS = "Acorn Apex Birch Cedar Coral Ember Granite Harbor Jade Meadow Orbit Sierra Summit Willow Zenith".split()
_ROOMS = "Amber Aspen Bamboo Crystal Daisy Glacier Indigo Maple Marble Olive Pearl Ruby Silver Tulip Violet".split()
_PLACES = "Bella Casa Dragon Garden Golden Lantern Luna Mango Ocean Pepper Rustic Saffron Sunset Velvet".split()
_MONTHS = "July August September October November December".split()

Value = Callable[[random.Random], str]


def _date(stream: random.Random) -> str:
    return f"{stream.choice(_MONTHS)} {stream.randint(1, 30)}"


def _time(stream: random.Random) -> str:
    hour = stream.choice([8, 9, 10, 11, 1, 2, 3, 4, 5, 6])
    return f"{hour}{stream.choice(['', ':30', ':15'])} {'am' if hour > 7 else 'pm'}"


def _amount(stream: random.Random) -> str:
    return f"${stream.randrange(40, 9000, stream.choice([1, 10, 50])):,}"


def _code(stream: random.Random) -> str:
    return "".join(stream.choices("BCDFGHJKLMNPRSTVWXZ", k=2)) + str(stream.randint(100, 999))


def _one_of(names: Sequence[str], form: str = "{}") -> Value:
    return lambda stream: form.format(stream.choice(names))


@dataclass(frozen=True)
class Detail:
    """One fact of a thread: how its value is drawn, stated, changed and asked for.

    Wordings are separated by `|`. They have the slots `{it}` for the subject, `{new}`, and in a change `{old}`.
    """

    value: Value
    statements: str
    changes: str
    questions: str


@dataclass(frozen=True)
class Story:
    """A kind of thread. Each thread is about one of the `names` and one of the `things`, as in "Apollo demo"."""

    names: Sequence[str]
    things: Sequence[str]
    subjects: str
    details: Sequence[Detail]


_DAY_MOVES = "It moves from {old} to {new}.|The new date is {new}.|Make it {new}, not {old}.|{old} is off. Try {new}."
_HOUR = Detail(
    _time,
    "We start at {new}.|Please come at {new}.|It begins at {new} sharp.",
    "We now start at {new}.|The start shifts from {old} to {new}.|Come at {new} instead of {old}.",
    "What time is the {it}?|At what time does the {it} start?|What time should I come to the {it}?",
)
_DAY = Detail(
    _date,
    "It is on {new}.|We picked {new}.|Please keep {new} free.",
    _DAY_MOVES,
    "What day is the {it}?|On which date is the {it}?|Remind me of the date of the {it}.",
)
_PRICE_CHANGES = "The right total is {new}, not {old}.|The price changed from {old} to {new}.|It now costs {new}."
_PRICE = Detail(
    _amount,
    "The total is {new}.|It costs {new}.|It comes to {new} with tax.",
    _PRICE_CHANGES,
    "How much is the {it}?|What is the total for the {it}?|What does the {it} cost?",
)
_CODE_CHANGES = "The new code is {new}.|Use {new}, since {old} was a typo.|The code {old} is replaced by {new}."

STORIES = (
    Story(
        _PROJECTS,
        ["kickoff", "review", "demo", "workshop"],
        "{name} {thing}|{thing} for {name}|Invitation: {name} {thing}",
        [
            _DAY,
            _HOUR,
            Detail(
                _one_of(_ROOMS, "{} Room"),
                "We meet in the {new}.|I booked the {new}.|The {new} is ours.",
                "We are now in the {new}.|The {old} is taken, so use the {new}.|Go to the {new}, not the {old}.",
                "Which room is the {it} in?|Where is the {it}?|What room do we have for the {it}?",
            ),
        ],
    ),
    Story(
        _CITIES,
        ["flight", "train", "hotel", "taxi"],
        "{name} {thing}|Your {thing} for {name}|{thing} booked: {name}",
        [
            Detail(
                _code,
                "Your booking code is {new}.|Show the code {new} on arrival.|It is confirmed under code {new}.",
                _CODE_CHANGES,
                "What is the code for my {it}?|I need the booking code of the {it}.|Which code do I show for the {it}?",
            ),
            Detail(
                _date,
                "It is booked for {new}.|You travel on {new}.|The date is {new}.",
                _DAY_MOVES,
                "What day is my {it}?|When is my {it}?|For which date is the {it}?",
            ),
            _PRICE,
        ],
    ),
    Story(
        _VENDORS,
        ["invoice", "renewal", "subscription", "deposit"],
        "{name} {thing}|{thing} from {name}|Please pay: {name} {thing}",
        [
            _PRICE,
            Detail(
                _date,
                "It is due on {new}.|Please pay by {new}.|The due date is {new}.",
                "It is now due on {new}.|They extended the due date from {old} to {new}.|Pay by {new}, not {old}.",
                "When is the {it} due?|By when must I pay the {it}?|What is the due date of the {it}?",
            ),
            Detail(
                _code,
                "Quote the reference {new}.|The reference is {new}.|Put {new} as the reference.",
                "The right reference is {new}.|Quote {new}, not {old}.|The reference {old} should read {new}.",
                "What is the reference of the {it}?|Which reference do I quote for the {it}?",
            ),
        ],
    ),
    Story(
        _VENDORS,
        ["laptop", "monitor", "printer", "desk"],
        "{name} {thing} order|Your {thing} from {name}|Shipped: {name} {thing}",
        [
            Detail(
                _date,
                "It arrives on {new}.|Expect it on {new}.|Delivery is set for {new}.",
                "It now arrives on {new}.|Delivery slips from {old} to {new}.|Expect it on {new}, not {old}.",
                "When does the {it} arrive?|What day is the {it} delivered?|When should I expect the {it}?",
            ),
            Detail(
                _code,
                "The tracking code is {new}.|Track it with {new}.|Use {new} for tracking.",
                _CODE_CHANGES,
                "What is the tracking code of the {it}?|How do I track the {it}?",
            ),
            _PRICE,
        ],
    ),
    Story(
        _PROJECTS,
        ["report", "proposal", "audit", "survey"],
        "{name} {thing}|The {thing} on {name}|Plan for the {name} {thing}",
        [
            Detail(
                _date,
                "The deadline is {new}.|It must be done by {new}.|We hand it in on {new}.",
                "The deadline is now {new}.|The deadline moves from {old} to {new}.|We have until {new}, not {old}.",
                "What is the deadline for the {it}?|When must the {it} be done?|When is the {it} due?",
            ),
            Detail(
                _one_of(PEOPLE),
                "{new} will lead it.|The lead is {new}.|I asked {new} to lead.",
                "{new} takes over from {old}.|{old} is away, so {new} leads.|The new lead is {new}.",
                "Who leads the {it}?|Who is in charge of the {it}?|Who is the lead on the {it}?",
            ),
            Detail(
                _amount,
                "The budget is {new}.|We can spend {new}.|Finance gave us a budget of {new}.",
                "The budget is now {new}.|The budget goes from {old} to {new}.|We get {new} instead of {old}.",
                "What is the budget for the {it}?|How much can we spend on the {it}?",
            ),
        ],
    ),
    Story(
        ["Sales", "Design", "Legal", "Support", "Research", "Marketing", "Security", "Payroll"],
        ["dinner", "party", "lunch", "breakfast"],
        "{name} {thing}|{thing} with {name}|Join us: {name} {thing}",
        [
            _DAY,
            _HOUR,
            Detail(
                _one_of(_PLACES, "Cafe {}"),
                "We have a table at {new}.|The place is {new}.|See you at {new}.",
                "We switch to {new}.|{old} is full, so it is {new}.|The place changes from {old} to {new}.",
                "Where is the {it}?|Which place did we pick for the {it}?|At which cafe is the {it}?",
            ),
        ],
    ),
)

OPENINGS = "Hi {owner},|Hello,|Good news.|All set.|Dear {owner},|Quick note."
CLOSINGS = "||Thanks!|Call me with any questions.|I sent the last one on {date}.|Last year it was {amount}."
CORRECTIONS = "Sorry, a change.|One correction.|An update on this one.|Please note:"
CHATTER = (
    "Thanks, noted.|Got it.|Sounds good to me.|Thank you!|Great, I will pass this on to the rest of the team today."
)
DECOYS: dict[str, Value] = {"date": lambda stream: f"March {stream.randint(1, 30)}", "amount": _amount}
