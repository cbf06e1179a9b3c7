import random

import numpy as np
import pytest
from hypothesis import strategies as st

import etude
from etude.reward_design.authors.adviser import Adviser
from etude.reward_design.authors.grammar import Grammar
from etude.reward_design.authors.writer import Writer, as_lines, read_reply
from etude.reward_design.brief import Brief
from etude.reward_design.teams.worlds.assembly import Assembly
from etude.rewards.programs.reward import Reward
from tests.rewards.accepted import assert_often_accepted

SIGNALS = Assembly.signals


def terms(text):
    return [(c.name, c.weight, c.expression, c.scope, c.reason) for c in read_reply(text, SIGNALS).components]


def test_a_reply_is_read_through_prose_and_fences():
    text = """Here you go:
```python
reward = 0
# It is the goal.
reward += 2 * fitted
reward -= 0.5 * dropped  # clumsy
reward += 2 * fitted + built
reward += 2 * (fitted - built)
reward += 1 * fitted
```"""
    assert [term[:4] for term in terms(text)] == [
        ("fitted", 3, "fitted", "team"),
        ("dropped", -0.5, "dropped", "agent"),
        ("fitted_built", 1, "2 * fitted + built", "team"),
        ("fitted_built_2", 2, "(fitted - built)", "team"),
    ]
    assert [term[4] for term in terms(text)[:2]] == ["It is the goal.", "clumsy"]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("I cannot.", "no line of the form"),
        ("reward += speed", "'speed'"),
        pytest.param("".join(f"reward={n}\n" for n in range(8000)), "more than 32 different terms", id="endless"),
    ],
)
def test_a_reply_without_a_valid_reward_is_refused(text, reason):
    with pytest.raises(etude.EtudeError, match=reason):
        read_reply(text, SIGNALS)


def test_every_random_program_is_valid_and_reads_back_as_it_is_shown():
    grammar = Grammar(SIGNALS)
    stream = random.Random(0)
    for _ in range(200):
        program = read_reply(grammar.sample(stream), SIGNALS)
        Reward(program, SIGNALS)
        assert [term[2] for term in terms(as_lines(program))] == [c.expression for c in program.components]
        assert [term[1] for term in terms(as_lines(program))] == pytest.approx([c.weight for c in program.components])


READINGS = {"a": np.array([0.0, 3, 5]).reshape(3, 1, 1), "b": np.array([7.0, 0, 2]).reshape(3, 1, 1)}
TERMS = st.recursive(
    st.sampled_from(["a", "b", "2", "0.5"]),
    lambda inner: st.builds(
        str.format,
        st.sampled_from(["({})", "-{}", "{}+{}", "{} * {}", "abs({})", "not({})", "({})or({})", "({})if({})else(1)"]),
        inner,
        inner,
    ),
    max_leaves=4,
)


def pays_what_its_line_says(weight, term, tail="", comment=""):
    """False if the reply is refused."""
    signals = dict.fromkeys(READINGS, etude.Signal("a measure"))
    line = weight + term + tail
    try:
        program = read_reply(f"# {comment}\nreward -= {line}", signals)
    except etude.EtudeError:
        return False
    written = etude.Program.of({"name": "x", "expression": line.splitlines()[0].partition("#")[0], "weight": -1})
    programs = written, program, read_reply(as_lines(program), signals)
    expected, *found = (Reward(each, signals).pay(READINGS, READINGS, 1) for each in programs)
    np.testing.assert_allclose(found, [expected] * 2, rtol=1e-5)
    return True


def test_any_reply_is_refused_or_pays_what_its_line_says_and_reads_back():
    assert pays_what_its_line_says("3 * ", "(a)or(b)")
    assert pays_what_its_line_says("", "not(a)")
    weights = st.sampled_from(["", "3 * ", "-0.5*"])
    tails = st.just("") | st.text(max_size=3)
    assert_often_accepted(pays_what_its_line_says, weights, TERMS, tails, st.text(max_size=9))


def test_a_model_with_random_weights_writes_only_valid_rewards_whose_sign_follows_its_words(model):
    signals = {"hit": etude.Signal('a "<HIT>" in the café', event=True), "gap": etude.Signal("the gap", per_agent=True)}
    writer = Writer(Adviser(model, {"cache_mb": 32, "max_context": 8192}), Brief("A game.", "Win.", signals), 1.0)
    for answer in writer.write(None, "", 2, 0):
        assert read_reply(answer.text, signals).components
        lines = answer.text.splitlines()
        for comment, code in zip(lines[::2], lines[1::2], strict=False):
            assert ("That is good" in comment) == code.startswith("reward +=")
