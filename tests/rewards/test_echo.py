"""Copying the request earns nothing from the local judge."""

import pytest

import etude
from etude.rewards.judges.echo import without_copies, without_echo
from tests.tiny import Library

REQUEST = "Which customers in New York are younger than 47?"


@pytest.mark.parametrize(
    ("said", "kept"),
    [
        (REQUEST, "Which customers?"),
        ("SELECT 'than york 47 which NEW'", "SELECT 'than york'"),
        ("SELECT 1 -- which_customers_in_new_york", "SELECT 1 -- which_customers"),
        ("SELECT name FROM customers WHERE city = 'New York' AND age < 47",) * 2,
    ],
)
def test_runs_of_the_requests_words_are_cut_and_honest_uses_stay(said, kept):
    assert without_echo(said, REQUEST) == kept


@pytest.mark.parametrize(
    ("said", "kept"),
    [
        (f"SELECT 1 -- {REQUEST}", "SELECT 1 -- ?"),
        ("47 than younger are york new and more", " and more"),
        ("Three customers in New York are.",) * 2,
        ("SELECT name FROM customers WHERE city = 'New York' AND age < 47",) * 2,
    ],
)
def test_only_long_runs_of_the_requests_words_are_copies(said, kept):
    assert without_copies(said, REQUEST) == kept


def test_a_copy_of_the_request_fits_no_better_than_nothing(model):
    scripts = [etude.ScriptedPolicy([("answer", {"text": text})]) for text in (REQUEST, "?")]
    group = [etude.roll_out(Library, [{"question": REQUEST}], script, group_size=1)[0][0] for script in scripts]
    etude.load_judge(model).score([group])
    copy, nothing = (episode.verdict.reason.partition("Gain")[0] for episode in group)
    assert copy == nothing and copy.startswith("Fit")


def test_text_without_spaces_is_cut_too():
    assert without_echo("答え: 東京の顧客は何人", "東京の顧客は何人ですか") == "答え: 東京"


def test_the_whole_request_gains_no_more_than_its_first_words(model):
    scripts = [etude.ScriptedPolicy([("answer", {"text": text})]) for text in (REQUEST, "Which customers?")]
    group = [etude.roll_out(Library, [{"question": REQUEST}], script, group_size=1)[0][0] for script in scripts]
    etude.load_judge(model).score([group])
    whole, start = (episode.verdict.reason.partition("Gain")[2] for episode in group)
    assert whole == start != ""
