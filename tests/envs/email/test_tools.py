import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

import etude
from etude.envs.email import EmailEnv
from etude.envs.email.mail import mailbox
from tests.envs.email.mails import ANN, found, play, raw, result, store

SEEDS = ["INV-204", "can't", "a@example.org", "v1.2", "AND", "NEAR(x", "col:umn", "naïve", "会議", 'say"so']


@pytest.fixture(scope="module")
def seeded(tmp_path_factory):
    bodies = [f"見て{seed}です" if seed == "会議" else f"See {seed} here" for seed in SEEDS]
    return store(tmp_path_factory.mktemp("mail"), *(raw(f"s{n}", body) for n, body in enumerate(bodies)))


@pytest.mark.parametrize("seed", SEEDS)
def test_any_text_is_searched_as_text(seeded, seed):
    assert found(seeded, seed) == [SEEDS.index(seed) + 1]


@given(st.text(st.sampled_from("\"'*^():-+ \0aAND%\\é")), st.text(max_size=8))
def test_no_query_or_filter_is_an_error(seeded, query, person):
    assert len(found(seeded, query, sender=person, recipient=query)) <= 5


DAYS = st.sampled_from(["0001-01-01", "9999-12-31", "2024/04/01", "2024-W14", "2024-02-30", "x"])
SOUND_CLOCKS = st.builds(
    "T{}{}".format, st.sampled_from(["00:00", "23:59"]), st.sampled_from(["", "Z", "+23:59", "-23:59"])
)
ANY_CLOCKS = st.lists(
    st.sampled_from(["T", " ", "00:00", "23:59", "+23:59", "-23:59", "Z", "٣", "\0"]), max_size=4
).map("".join)


def test_a_date_filters_or_is_refused_with_its_format(seeded):
    was_accepted = []

    @given(DAYS, SOUND_CLOCKS | ANY_CLOCKS)
    def searched(day, clock):
        env = EmailEnv({"question": "When?"}, seeded)
        try:
            listing = env.search("see", after=day + clock, before=day + clock)
        except etude.ToolError as error:
            was_accepted.append(False)
            assert "YYYY-MM-DD" in str(error)
            return
        was_accepted.append(True)
        assert listing == "No mail found. Try the query alone."

    searched()
    assert was_accepted.count(True) >= len(was_accepted) / 5


def test_more_and_rarer_words_rank_first_and_a_partial_hit_says_what_it_lacks(tmp_path):
    filler = [raw(f"Note {n}", "budget talk" if n < 2 else "talk", day=20) for n in range(8)]
    long = raw("Digest", "Orion budget " + "other words " * 200, day=9)
    data = store(tmp_path, raw("Orion budget", "It is $5."), long, raw("Orion", "lunch", day=9), *filler)
    assert found(data, "What is the Orion budgets?")[:2] == [1, 2]
    assert result(data, "search", query="Orion lunch picnic").startswith(
        "No mail has all the words.\n3. Bob Ray, Apr 9 2024: Orion | lunch | lacks picnic"
    )


@pytest.mark.parametrize(
    ("subject", "body", "listed"), [("Orion plan", "The lunch.", [1]), ("Hi", "Orion plan lunch", [1, 2])]
)
def test_partial_hits_are_left_out_only_if_the_best_subject_names_the_query(tmp_path, subject, body, listed):
    data = store(tmp_path, raw(subject, body), raw("Other", "Orion plan"), raw("Third", "lunch"), raw("More", "lunch"))
    assert found(data, "Orion plan lunch") == listed


@pytest.mark.parametrize(("words", "shown"), [(16, "go " * 15 + "go"), (17, "go " * 7 + "go...")])
def test_a_short_mail_is_listed_whole(tmp_path, words, shown):
    assert result(store(tmp_path, raw("Orion", "go " * words)), "search", query="Orion").endswith(f"| {shown}")


@pytest.mark.parametrize(("gold", "source"), [("May 9", "2"), ("$40", "1")])
def test_the_reference_reads_a_threads_first_mail_and_cites_a_reply_that_corrects_it(tmp_path, gold, source):
    data = store(tmp_path, raw("Orion demo", "On May 3, for $40."), raw("Re: Orion demo", "Make it May 9.", day=2))
    task = {"question": "What about the Orion demo?", "answer": gold}
    [[episode]] = etude.roll_out("email", [task], "reference", data=data, group_size=1, hints=False)
    assert [step.arguments for step in episode.steps[1:]] == [{"id": "1"}, {"text": gold, "sources": [source]}]


def test_the_reference_searches_by_name_and_then_with_all_words(tmp_path):
    others = [raw(f"Zephyr lease {n}", "No news. " * 9) for n in range(5)]
    data = store(tmp_path, raw("Flat", "Our Zephyr lease will expire on May 3, I hear."), *others)
    task = {"question": "When does the Zephyr lease expire?", "answer": "May 3"}
    [[episode]] = etude.roll_out("email", [task], "reference", data=data, group_size=1, hints=False)
    asked = [step.arguments.get("query") for step in episode.steps]
    assert asked == ["Zephyr lease", None, None, "Zephyr lease expire", None, None]
    assert episode.success


def test_an_empty_result_says_if_a_filter_may_be_why(seeded):
    assert result(seeded, "search", query="zebra", sender="") == "No mail found."
    assert result(seeded, "search", query="see", after="2030-01-01") == "No mail found. Try the query alone."


def test_a_mail_with_all_the_words_is_listed_however_long_it_is(tmp_path):
    others = [raw(f"Zephyr lease {n}", "Zephyr lease") for n in range(5)] + [raw(f"n{n}", "deposit") for n in range(40)]
    data = store(tmp_path, raw("Notes", "Zephyr lease deposit " + "and so on " * 900), *others)
    assert found(data, "Zephyr lease deposit")[4:] == [1]


def test_a_word_inside_another_does_not_make_a_subject_name_the_query(tmp_path):
    others = [raw("Other", "AI, AI"), *(raw(f"n{n}", "budget") for n in range(5))]
    assert found(store(tmp_path, raw("Daily", "AI budget"), *others), "AI budget") == [1, 2]


def test_a_repeated_search_is_not_listed_again(seeded):
    same = ("search", {"query": "see"})
    other = ("search", {"query": "see", "sender": "Bob"})
    first, second, third = (step.result for step in play(seeded, same, other, same).steps)
    assert first == second and len(first.splitlines()) == 5
    assert third == "Same search, same result."


def test_a_threads_newest_mail_comes_first(tmp_path):
    data = store(tmp_path, raw("Orion demo", "Orion demo on May 3"), raw("Re: Orion demo", "Now on May 9", day=2))
    assert found(data, "Orion demo") == [2, 1]


def test_a_reply_that_corrects_the_best_hit_in_other_words_is_listed(tmp_path):
    mails = [raw("Orion", "The deadline is May 3"), raw("Re: Orion", "Make it May 9", day=2), raw("Orion team", day=3)]
    data = store(tmp_path, *mails)
    assert found(data, "Orion deadline") == [2, 1]
    assert found(data, "Orion deadline", {"query_date": "2024-04-01"}) == [1]


def test_common_words_are_found_as_rare_ones_are(tmp_path, monkeypatch):
    stream = random.Random(0)
    bodies = [" ".join(stream.sample(["ant", "bee", "cow", "dog", "elk", "fox"], 3)) for _ in range(120)]
    bodies[7] += " zebra"
    data = store(tmp_path, *(raw(f"s{n}", body, day=n % 28 + 1) for n, body in enumerate(bodies)))
    queries = ["ant bee cow", f"zebra {bodies[7]}", "dog"]
    expected = [found(data, query) for query in queries]
    monkeypatch.setattr(mailbox, "_RARE", 10)
    assert [found(data, query) for query in queries[::2]] == expected[::2]
    assert result(data, "search", query=queries[1]).splitlines()[0].endswith(f"s7 | {bodies[7]}")
    assert len(found(data, "ant bee cow dog elk fox")) == 5


def test_filters(tmp_path):
    data = store(
        tmp_path,
        raw(sender="Jo Bob <jo.bob@example.com>", day=1),
        raw(Cc="Cy Fox <cy@other.org>", day=2),
        raw(day=3),
    )
    for query in "hello", "":
        assert found(data, query, sender="BOB@example.com", before="2024-04-03") == [2]
        assert found(data, query, sender="jo") == [1]
        assert found(data, query, recipient="cy@other.org") == found(data, query, recipient="Fox") == [2]
        assert found(data, query, after="2024-04-02", before="2024-04-03") == [2]
    assert "YYYY-MM-DD" in result(data, "search", query="x", after="last week")


def test_only_the_owners_mail_up_to_the_tasks_date_is_seen(tmp_path):
    store(tmp_path, raw("Pay", "cy's secret", Message_ID="<c@x>"), owner="cy@example.com")
    data = store(tmp_path, raw("Pay", "list mail", to="all@example.com", day=5), raw("Pay", "future secret", day=6))
    task = {"query_date": "2024-04-05"}
    assert found(data, "pay", task) == found(data, "", task) == found(data, "", task, sender="bob") == [2]
    assert found(data, "secret", task, before="2030-01-01") == found(data, "pay", {"inbox_address": "x@y.z"}) == []
    assert {result(data, "read", task, id=id) for id in ("1", "<c@x>", "3", "99", "9" * 30)} == {
        "Error: no mail has this id"
    }


def test_the_recipients_are_shown_unless_they_are_the_owner_alone(tmp_path):
    data = store(tmp_path, raw(body="one"), raw(body="two", to=f"{ANN}, cy@example.com"))
    assert "To:" not in result(data, "read", id="1")
    assert f"To: {ANN}, cy@example.com" in result(data, "read", id="2")


def test_a_long_mail_is_clipped_visibly_and_its_pages_hold_all_of_it(tmp_path):
    words = [f"w{n}" for n in range(700)]
    data = store(tmp_path, raw(body=" ".join(words), Cc="cy@example.com"))
    pages = [step.result for step in play(data, *(("read", {"id": 1, "page": n}) for n in range(1, 5))).steps]
    assert "\nCc: cy@example.com\n" in pages[0]
    assert pages[0].endswith("[Clipped. Read page 2 of 3 for more.]")
    assert [word for page in pages[:3] for word in page.split() if word in words] == words
    assert pages[3] == "Error: this mail has pages 1 to 3"
    assert "| ...w398 w399 w400 " in result(data, "search", query="w400")
