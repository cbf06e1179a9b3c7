import pytest

import etude
from etude.envs.email import EmailEnv, inbox
from etude.envs.email.checker import match
from tests.envs.email.mails import play, raw, reply, store

TASK = {"question": "When is the Orion demo?", "answer": "May 3", "message_ids": ["<gold@x>"]}
FIND = [("search", {"query": "orion"}), ("read", {"id": "1"})]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return store(tmp_path_factory.mktemp("mail"), raw("Orion demo", "It is on May 3.", Message_ID="<gold@x>"), raw())


def answer(text="May 3", sources=("1",)):
    return "answer", {"text": text, "sources": list(sources)}


@pytest.mark.parametrize(
    ("moves", "reward"),
    [
        ([*FIND, answer()], 1.47),
        ([*FIND, answer(sources=["<gold@x>", "1"])], 1.47),
        ([*FIND, *FIND, answer()], 1.45),
        ([*FIND, answer(sources=[])], 1.07),
        ([*FIND, answer(sources=["1", "2"])], 1.07),
        ([("nonsense", {}), *FIND, answer()], 1.46),
        ([*FIND, ("give_up", {})], 0.3),
        ([*FIND, answer("I don’t know.")], 0.3),
        ([("read", {"id": "77"}), *FIND, ("give_up", {})], 0.2),
        ([("give_up", {})], 0),
        ([*FIND, answer("May 4")], -0.6),
        ([*FIND, answer("May 3, May 4 or May 5")], -0.6),
        ([answer("May 4", [])], -1),
        ([("search", {"query": "x", "after": "?"})] * 6, -1.8),
        ([("nonsense", {})] * 6, -1.9),
        ([("search", "{oops")] * 6, -2),
        (["Just words."] * 6, -2),
    ],
)
def test_the_rubric(data, moves, reward):
    assert play(data, *moves, task=TASK).reward == pytest.approx(reward)


def test_every_field_is_logged(data):
    metrics = play(data, *FIND, answer("May 4", ["1", "9"]), task=TASK).metrics
    assert len(metrics) == 21
    assert {name: value for name, value in metrics.items() if value} == {
        "answer_unsupported": 1,
        "right_email_looked_up": 1,
        **dict.fromkeys(["attempted_answer", "sources_correct", "hallucination_rate", "num_wrong_sources"], 1),
        **dict.fromkeys(["ever_found_right_email", "ever_read_right_email", "ever_read_email"], 1),
        "num_turns": 3,
        "num_sources": 2,
    }
    looping = play(data, *FIND * 9, task=TASK).metrics
    assert (looping["ran_out_of_turns"], looping["num_turns"]) == (1, 6)


def test_where_there_is_no_answer_only_giving_up_succeeds(data):
    endings = [[("give_up", {})], [answer()], FIND * 9]
    assert [play(data, *moves, task={"answer": None}).success for moves in endings] == [True, False, False]


def test_the_ablation_pays_a_wrong_answer_as_it_does_giving_up(data):
    rewards = [play(data, move, task=TASK, reward="no_caution").reward for move in (answer("x", []), ("give_up", {}))]
    assert rewards == [0, 0]


@pytest.mark.parametrize(
    ("question", "gold", "given", "verdict"),
    [
        ("When is it?", "May 3", "It is on Friday, the 3rd of may 2024.", True),
        ("When is it?", "May 3, 2024", "2024-05-03", True),
        ("When is it?", "May 3, 2024", "May 3, 2023", False),
        ("When is it?", "May 3", "May 30", False),
        ("When is it?", "May 3", "not May 3", None),
        ("When is it?", "May 3", "before May 3", None),
        ("When is it?", "May 3", "May 3 May 4 May 5", False),
        ("When is it?", "May 3", "It moved from May 3 to May 9", None),
        ("What time?", "2:30 pm", "14:30", True),
        ("What time?", "8 am", "Come at 8:00 a.m.", True),
        ("When is it?", "May 3", "It is on 3 May", True),
        ("What time?", "2:30 pm", "2:30 a.m.", False),
        ("How much?", "$1,200", "1200.00 dollars", True),
        ("How much?", "$1,200", "€1.2k", False),
        ("How much?", "5", "-5", False),
        ("How much?", "12", "120", False),
        ("How long?", "3 to 5 days", "5 to 3 days", None),
        ("What is my booking code?", "Your booking code is KX204.", "kx204", True),
        ("Which room?", "Room A", "Room B", None),
        ("Which room?", "Room B", "Room A or B", False),
        ("Who leads?", "Zoë", "Zoe leads it", True),
        ("Who leads?", "Will", "will.", True),
        ("Who leads?", "Ada", "Ben Ada Cy", None),
        ("Who leads?", "Ada", "ben, ada, cy", False),
        ("Which colour?", "blue", "red blue green", None),
        ("Did Ada or Ben sign?", "Ada signed it", "Ben signed it", None),
        ("Is it Monday or Tuesday?", "Monday", "Monday Tuesday", None),
        ("Who leads?", "Ada", "Who leads?", False),
        ("Who leads?", "Ada", "Ben, Ada", None),
        ("Who leads?", "Ada", "Ben replaces Ada", None),
        ("Who is in charge?", "Ada", "Ada will lead it", True),
        ("Which room?", "Amber Room", "Aspen Room, Amber Room", None),
        ("How much?", "$5", "five hundred dollars", None),
        ("How many?", "5", "twenty-five", None),
        ("When is it?", "May 3", "May 3 is off", None),
        ("When is it?", "13/05/2024", "May 13, 2024", True),
        ("Which way?", "from Paris to Rome", "from Rome to Paris", None),
        ("Where?", "Portland", "Portland, OR", None),
    ],
)
def test_the_normalised_match(question, gold, given, verdict):
    assert match(question, gold, given) is verdict


def test_a_named_judge_decides_only_what_the_match_leaves_open(data, server):
    def success(text):
        return play(data, answer(text), task=TASK | {"answer": "the big hall"}, options={"checker": server.policy})

    server.answer = lambda request: reply("Yes.")
    assert [success(text).success for text in ("Big hall", "a, b, c or the big hall")] == [True, False]
    assert server.seen == []
    assert success('The "large" hall').success
    assert r'Given answer: "The \"large\" hall"' in server.seen[0]["messages"][-1]["content"]
    assert not play(data, answer("The large hall"), task=TASK | {"answer": "the big hall"}).success
    server.answer = lambda request: reply("Perhaps")
    unscored = success("The main hall")
    assert (unscored.reward, "gave no verdict" in unscored.error) == (None, True)
    assert "hallucination_rate" not in unscored.metrics


def test_the_reference_answers_only_from_what_it_was_shown(data):
    def solved(**changes):
        return etude.roll_out("email", [TASK | changes], "reference", data=data, group_size=1, hints=False)[0][0]

    assert solved().reward == pytest.approx(1.47)
    assert solved(message_ids=[]).success
    assert solved(answer="June 9").steps[-1].tool == "give_up"
    assert solved(question="When is the zebra parade?").steps[-1].tool == "give_up"


@pytest.mark.slow
def test_the_embedded_inbox_is_sound_and_its_test_mail_is_apart(model):
    checked = etude.check("email", model=model, max_tokens=200, max_episode_tokens=400)
    assert (checked.tasks, checked.findings) == (860, [])
    train, test = (EmailEnv.tasks(None, split) for split in ("train", "test"))
    assert not {task["inbox_address"] for task in train} & {task["inbox_address"] for task in test}
    assert sum(task["answer"] is None for task in test) == 20
    corrected = [task for task in test if task["kind"] == "correction"]
    assert len(corrected) > 25
    assert all(inbox.store().mail(*inbox.store().find(*task["message_ids"])).parent for task in corrected)
