import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import etude
from etude.rewards.programs.expression import parse
from etude.rewards.programs.files import write_program
from etude.rewards.programs.reward import Reward
from tests.rewards.accepted import assert_often_accepted

SIGNALS = {
    "a": etude.Signal("the team's"),
    "own": etude.Signal("each agent's", per_agent=True),
    "at": etude.Signal("a place", per_agent=True, size=2),
    "tint": etude.Signal("a colour", size=3),
}
NOW = {"a": np.array([[[2.0]]]), "own": np.array([[[1.0], [3.0]]]), "at": np.array([[[3.0, 4.0], [0.0, 1.0]]])}
BEFORE = {"a": np.array([[[5.0]]]), "own": np.array([[[1.0], [0.0]]]), "at": np.zeros((1, 2, 2))}


def paid(expression, scope="agent", weight=1):
    program = etude.Program.of({"name": "x", "expression": expression, "scope": scope, "weight": weight})
    return Reward(program, SIGNALS).pay(NOW, BEFORE, 2).ravel().tolist()


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("1 + a * 3 - 8 / a ** 2", [5, 5]),
        ("a ** -1", [0.5, 0.5]),
        ("prev(a) + 10 * increase(own) + 100 * decrease(a)", [305, 335]),
        ("(own > 1) + (own > 0) - (not a)", [1, 2]),
        ("1 < own <= 3", [0, 1]),
        ("7 if own == 1 and a != 0 or False else -own", [7, -3]),
        ("exp(-a) + tanh(a) + sqrt(abs(-4))", [math.exp(-2) + math.tanh(2) + 2] * 2),
        ("min(own, a) + 10 * max(own, a) + 100 * clip(own, 1.5, 2.5)", [171, 282]),
        ("sum(own) + 10 * mean(own) + 100 * min(own) + 1000 * max(own)", [3124, 3124]),
        ("norm(at - prev(at)) + norm(-a)", [7, 3]),
        ("increase(sum(own))\n", [3, 3]),
        ("4", [4, 4]),
    ],
)
def test_an_expression_gives_each_agent_its_value(expression, expected):
    assert paid(expression) == pytest.approx(expected)


def test_the_team_scope_gives_all_agents_the_weighted_mean():
    assert paid("own", "team", -2) == [-4, -4]


@pytest.mark.parametrize(
    ("expression", "reason"),
    [
        ("owm", "Unknown signal 'owm'. Did you mean 'own'"),
        ("eval(a)", "Unknown function 'eval'"),
        ("a.real", "an attribute is not allowed"),
        ("().__class__", "an attribute is not allowed"),
        ("import os", "an import is not allowed"),
        ("__import__('os')", "an import is not allowed"),
        ("at[0]", "an index is not allowed"),
        ("9 ** 9 ** 9", "a power must be a plain number"),
        ("a ** 5", "a power must be a plain number"),
        ("1e400", "a number may be at most"),
        ("9" * 400, "a number may be at most"),
        ("-" * 400 + "a", "nested more than 16 deep"),
        ("(" * 220 + "a" + ")" * 220, "nested more than 16 deep"),
        ("abs(" * 20 + "a" + ")" * 20, "nested more than 16 deep"),
        ("a + " * 200 + "a", "longer than 500 characters"),
        ("a +", "syntax is wrong"),
        ("a\0", "syntax is wrong"),
        ("", "one expression"),
        ("a = 1", "one expression"),
        ("a  # the team's\n+ own", "no # or ;"),
        ("a;", "no # or ;"),
        ("'text'", "only numbers"),
        ("[x for x in a]", "only numbers"),
        ("at", "gives a vector"),
        ("norm(at - tint)", "vectors of different sizes"),
        ("sum(a)", "needs a signal that each agent has"),
        ("prev(increase(a))", "two steps back"),
        ("exp(a, a)", "doesn't take 2 arguments"),
    ],
)
def test_a_bad_expression_is_refused_with_its_reason(expression, reason):
    with pytest.raises(etude.EtudeError, match=reason):
        parse(expression, SIGNALS)


FORMS = [
    *(f"({{}} {operator} {{}})" for operator in "+ - * / < == and or".split()),
    *(f"{name}({{}})" for name in "abs exp sqrt sum mean min max norm prev increase decrease - not".split()),
    *("({}) ** -0.5", "min({}, {})", "clip({}, {}, {})", "({} if {} else {})", "({} < {} <= {})"),
]
NESTED = st.recursive(
    st.sampled_from(["own", "a", "at", "0", "1e6", "True"]),
    lambda inner: st.builds(str.format, st.sampled_from(FORMS), inner, inner, inner),
    max_leaves=12,
)
WORDS = st.sampled_from("a own at ( ) , + - * / ** < == 0 2 if else not and min( sum( prev( . [ ] lambda :".split())


@st.composite
def expressions(draw):
    """A well-formed expression. About half of them have a stray word or any text put in somewhere."""
    text = draw(NESTED)
    if draw(st.booleans()):
        place = draw(st.integers(0, len(text)))
        text = text[:place] + draw(WORDS | st.text(max_size=5)) + text[place:]
    return text


def test_any_text_is_refused_or_gives_a_number_for_each_agent():
    def check(text):
        try:
            values = paid(text)
        except etude.EtudeError:
            return False
        assert len(values) == 2
        return True

    assert_often_accepted(check, expressions())


def test_an_accepted_expression_gives_the_shape_that_it_declares():
    def check(text):
        try:
            expression = parse(f"norm({text})", SIGNALS)
        except etude.EtudeError:
            return False
        agents = 2 if expression.per_agent else 1
        assert expression(NOW, BEFORE).shape == ((1, agents, 1) if expression.names else ())
        return True

    assert_often_accepted(check, NESTED)


VALUES = ['"a"', '""', "1", "-1", "true", "nan", "1e999", "9" * 400, "[]", "[{}]", "{}", "1979-05-27", "[" * 600]
KEYS = "format components name expression weight scope reason name.x other".split()
ANY_LINE = st.builds("{} = {}".format, st.sampled_from(KEYS), st.sampled_from(VALUES)) | st.just("[[components]]")
OPTIONAL_LINES = ["weight = -2", 'scope = "agent"', "reason = '''Two\nlines, \"quoted\".'''", "# A comment."]


@st.composite
def program_files(draw):
    """The bytes of a sound file. About half of them have one more line, or any bytes, put in somewhere."""
    lines = []
    for number in range(draw(st.integers(1, 3))):
        lines += ["[[components]]", f'name = "x{number}"', f'expression = "{draw(NESTED)}"']
        lines += draw(st.lists(st.sampled_from(OPTIONAL_LINES), unique=True))
    encoded = [line.encode() for line in lines]
    if draw(st.booleans()):
        encoded.insert(draw(st.integers(0, len(lines))), draw(ANY_LINE.map(str.encode) | st.binary(max_size=20)))
    return b"\n".join(encoded)


def test_any_file_is_refused_by_name_or_gives_a_program_that_can_be_written_back(tmp_path):
    file = tmp_path / "any.toml"

    def check(content):
        file.write_bytes(content)
        try:
            program = etude.read_program(file)
        except etude.EtudeError as error:
            assert "any.toml" in str(error)
            return False
        write_program(file, program)
        assert etude.read_program(file) == program
        return True

    assert_often_accepted(check, program_files())


@given(st.text(st.characters(codec="utf-8"), max_size=30), st.floats(-1e6, 1e6))
def test_a_program_comes_back_from_its_file(tmp_path_factory, reason, weight):
    program = etude.Program.of({"name": "grüß dich", "expression": "a", "reason": reason, "weight": weight})
    folder = tmp_path_factory.getbasetemp()
    write_program(folder / "reward.toml", program)
    assert etude.read_program(folder) == program


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("", "components: Field required"),
        ('[[components]]\nname = "x"\nexpression = "a"\nwieght = 2', "components 1 wieght"),
        ('[[components]]\nname = "x"\nexpression = "a"\nweight = nan', "components 1 weight"),
        ('[[components]]\nname = "x"\nexpression = "a"\n' * 2, "two components are named 'x'"),
        ('format = 2\n[[components]]\nname = "x"\nexpression = "a"\nunit = "m"', "Upgrade Etude"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, text, reason):
    (tmp_path / "r.toml").write_text(text)
    with pytest.raises(etude.EtudeError, match=f"r.toml: .*{reason}"):
        etude.read_program(tmp_path / "r.toml")


def test_an_overlong_file_name_is_refused():
    with pytest.raises(etude.EtudeError, match="cannot be read"):
        etude.read_program("x" * 300)
