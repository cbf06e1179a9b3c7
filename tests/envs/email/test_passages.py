"""The passages that are looked up for a question, and the answers that are quoted from them."""

import json

import pytest

import etude
from etude.envs.email import EmailEnv, small_models
from etude.envs.email.material import without_its_mail
from etude.envs.email.passages import PASSAGE_WORDS, cut
from etude.envs.email.quoting import quotations, quote, stands_in
from etude.envs.email.spans import spans
from etude.evaluation.splits.splits import Splits
from etude.rendering.patterns import matches
from etude.rollout.setup import Setup
from tests.envs.email.mails import play, raw, store

FILLER = "We talked over many other things for a long while. " * 60
FACT = "The Orion review has moved to the Linden Hotel on June 3."
WHERE = {"question": "Where is the Orion review?", "answer": "Linden Hotel", "message_ids": ["<a@x>"]}


@pytest.fixture
def data(tmp_path):
    return store(
        tmp_path,
        raw("Notes", f"{FILLER}{FACT} {FILLER}", Message_ID="<a@x>"),
        raw("Re: Notes", f"Thanks.\n\n> {FACT}", day=2),
        raw("Orion", "The Orion budget is $5,000.", day=3, Message_ID="<c@x>"),
    )


def hints(data, task=WHERE, **settings):
    return play(data, ("give_up", {}), task=task, **settings).messages[1]["content"].splitlines()[1:]


def test_the_passage_that_matters_is_shown_from_deep_in_a_long_mail(data):
    [line] = [line for line in hints(data) if line.startswith("1. ")][:1]
    assert FACT in line and len(line.split()) < PASSAGE_WORDS + 10
    assert hints(data, hints=False) == []


def test_passages_keep_every_word_and_drop_the_routing_of_quoted_mail():
    words = [f"w{n}" for n in range(500)]
    assert {word for passage in cut(" ".join(words)) for word in passage.split()} == set(words)
    forwarded = "Fyi.\n-----Original Message-----\nFrom: Bob\nTo: a@x.y;\n b@x.y\nSubject: Plan\n\n> It is\n>> on."
    assert cut("Received: $4,200") == ("Received: $4,200",)
    assert cut(forwarded) == ("Fyi. From: Bob Subject: Plan It is on.",)


def test_the_reranker_orders_the_passages_and_its_verdict_is_shown(data, monkeypatch):
    monkeypatch.setattr(small_models, "relevance", lambda _, __, texts: [9 if "budget" in t else -9 for t in texts])
    assert hints(data, options={"reranker": "any"})[1:-1] == [
        "3. Bob Ray, Apr 3 2024: Orion | The Orion budget is $5,000.",
        "They match the question well.",
    ]
    monkeypatch.setattr(small_models, "relevance", lambda _, __, texts: [-9] * len(texts))
    assert hints(data, options={"reranker": "any"})[-2] == "No mail matches it."
    monkeypatch.setattr(small_models, "relevance", lambda _, __, texts: [-1] * len(texts))
    assert hints(data, options={"reranker": "any"})[-2] == "They match it only in part."


def test_of_two_like_mails_the_recent_one_comes_first(tmp_path):
    old = raw("Lunch", "Lunch is at 1 pm.", Date="Mon, 1 Apr 2019 09:00:00 +0000")
    data = store(tmp_path, old, raw("Lunch", "Lunch is at 2 pm."))
    assert "2 pm" in hints(data, {"question": "When is lunch?", "query_date": "2024-04-05"})[1]


def test_withheld_mail_and_its_quotations_are_in_no_passage_search_or_page(tmp_path):
    quoting = raw(body=f"> {FACT}", day=2, Message_ID="<b@x>")
    data = store(tmp_path, raw(body=FACT, Message_ID="<a@x>"), quoting, raw(body="Orion is a hotel.", day=3))
    twin = without_its_mail(WHERE, EmailEnv(WHERE, data).mailbox)
    assert twin["withheld"] == ["<a@x>", "<b@x>"]
    episode = play(data, ("search", {"query": "Orion hotel"}), ("read", {"id": "1"}), ("give_up", {}), task=twin)
    assert episode.success and [step.error for step in episode.steps] == [False, True, False]
    assert "Orion is a hotel" in episode.steps[0].result and "Linden" not in json.dumps(episode.messages)


def test_a_script_without_spaces_has_short_passages_and_can_be_quoted():
    assert max(map(len, cut("会议改在北京饭店举行" * 200))) < 2 * PASSAGE_WORDS
    assert matches(quotations(("会议改在北京饭店举行。",)), "string", '"北京饭店"')
    assert stands_in("?", "北京饭店", ["会议改在北京饭店举行"]) and not stands_in("?", "上海", ["会议改在北京饭店举行"])


@pytest.mark.parametrize(
    ("answer", "stands"),
    [
        *((answer, True) for answer in ("Friday", "30 June", "Yes", "It costs $5,000.")),
        *((answer, False) for answer in ("Paul", "June 3", "$5", "the attic", "No, Paul")),
    ],
)
def test_an_answer_stands_in_a_mail_only_if_its_facts_do(answer, stands):
    assert stands_in("What of the lease?", answer, ["On Friday, June 30 it costs $5,000."]) == stands


@pytest.mark.parametrize(
    ("answer", "allowed"),
    [
        ("$5,000", True),
        ('said "go" (twice)', True),
        ("Zoë", True),
        ("cy@example.com", True),
        ("$5,001", False),
        ("said twice", False),
        ("udget", False),
        ("", False),
    ],
)
def test_only_a_run_of_the_shown_words_can_be_written(answer, allowed):
    pattern = quotations(('Cc: cy@example.com\nThe budget is $5,000. Zoë said "go" (twice) \\ <|im_end|>',))
    assert matches(pattern, "string", json.dumps(answer, ensure_ascii=False)) == allowed


def test_the_reference_answers_in_one_turn_with_the_mails_own_words(data):
    task = WHERE | {"question": "When is the Orion review?", "answer": "It is on 3 June."}
    [[episode]] = etude.roll_out("email", [task], "reference", data=data, group_size=1)
    assert (episode.turns, episode.steps[0].arguments["text"], episode.success) == (1, "June 3", True)
    assert [quote(task["question"], gold, FACT) for gold in (task["answer"], "at home")] == ["June 3", "at home"]


@pytest.mark.parametrize(
    ("text", "cited", "settings", "answer"),
    [
        ("Linden", "1", {}, FACT),
        ("Orion", "3", {}, "The Orion budget is $5,000."),
        ("Linden", "3", {}, "Linden"),
        ("Lin", "1", {}, "Lin"),
        ("At the Linden", "1", {}, "At the Linden"),
        ("Linden", "1", {"hints": False}, "Linden"),
    ],
)
def test_quoted_words_are_given_in_their_sentence_of_the_cited_mail(data, text, cited, settings, answer):
    task = WHERE | {"question": "What of Orion?"} if cited == "3" else WHERE
    assert play(data, ("answer", {"text": text, "sources": [cited]}), task=task, **settings).answer == answer


@pytest.mark.parametrize(
    ("change", "text", "is_right"),
    [
        ({}, "Linden", True),
        ({"message_ids": []}, "Linden", True),
        ({"message_ids": ["<c@x>"]}, "Linden", False),
        ({"answer": "The Linden Hotel, with Paul."}, "Linden", False),
        ({"answer": "June 4"}, "June", False),
        ({}, "other things", False),
        ({}, "Orion review", False),
        ({}, "June 3", False),
        ({}, FACT.replace("has moved", "has never moved"), False),
    ],
)
def test_that_sentence_is_right_if_it_states_the_whole_answer_in_a_gold_mail(data, change, text, is_right):
    assert play(data, ("answer", {"text": text, "sources": ["1"]}), task=WHERE | change).success == is_right


@pytest.mark.parametrize(
    ("text", "cited", "stands"), [("June 3", "1", True), ("June 4", "1", False), ("June 3", "3", False)]
)
def test_an_answer_that_its_source_does_not_bear_out_has_no_outcome(data, text, cited, stands):
    env = EmailEnv(WHERE, data)
    env.answer(text, [cited])
    episode = play(data, ("answer", {"text": text, "sources": [cited]}), task=WHERE)
    assert (bool(env.outcome(episode)), episode.metrics["answer_unsupported"]) == (stands, not stands)


def test_no_training_question_is_about_the_mail_of_a_test_question(data):
    same_mail = WHERE | {"question": "When is the Orion review?", "answer": "June 3"}
    other = {"question": "How big is the Orion budget?", "answer": "$5,000", "message_ids": ["<c@x>"]}
    splits = Splits.of(Setup.of("email", data), [same_mail, other], None, [WHERE])
    assert [task["question"] for task in splits.train] == [other["question"]]


def test_a_split_of_several_questions_about_each_mail_is_the_same_when_it_is_made_again(tmp_path):
    data = store(tmp_path, *(raw(f"Plan {n}", Message_ID=f"<{n}@x>") for n in range(30)))
    tasks = [{"question": f"Question {n}?", "answer": "Hi", "message_ids": [f"<{n % 30}@x>"]} for n in range(60)]
    setup = Setup.of("email", data)
    first = Splits.of(setup, tasks, None, None)
    assert first.test and first == Splits.of(setup, tasks, None, None, first.sides)


@pytest.mark.parametrize(
    ("sentence", "expected"),
    [
        ("We meet on Friday, Dec. 6th at 6.45pm with Dr. Lund.", ["Friday, Dec. 6th at 6.45pm", "Dr. Lund"]),
        ("It costs $1.4 million for 12 weeks, so call 713-555-0100.", ["$1.4 million", "12 weeks", "713-555-0100"]),
        ("I stayed away because the road was shut.", ["the road was shut"]),
    ],
)
def test_possible_answers_are_whole_figures_names_and_phrases(sentence, expected):
    assert [span.text for span in spans(sentence)] == expected
