import json
from typing import Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

import etude
from etude.core.policy import call_message, calls_of
from etude.rendering.calls import Native, Terse
from etude.rendering.grammar import allows
from etude.rollout.setup import Setup
from tests.tiny import FAMILIES, Library, ids

TOOLS = [tool.schema for tool in Setup.of(Library).tools.values()]
SYNTAXES = [
    Terse(),
    Native('<tool_call>\n{"name": "', '", "arguments": ', "}\n</tool_call>", "\n"),
    Native('{"name": "', '", "parameters": ', "}", None),
]
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=5,
)


@pytest.mark.parametrize("syntax", SYNTAXES)
@pytest.mark.parametrize("words", ["see </tool_call> here", 'a")\nanswer(text="b', '{"name": "answer"}'])
def test_syntax_inside_a_string_stays_in_the_string(syntax, words):
    call = etude.Call("search", {"words": words})
    assert syntax.read(syntax.write(call, TOOLS), TOOLS) == ("", [call])


@pytest.mark.parametrize("syntax", SYNTAXES)
@given(arguments=st.dictionaries(st.sampled_from(["words", "limit"]), JSON))
def test_written_calls_read_back(syntax, arguments):
    calls = [etude.Call("search", arguments), etude.Call("answer", {"text": "x"})]
    written = "Well.\n" + "\n".join(syntax.write(call, TOOLS) for call in calls)
    assert syntax.read(written, TOOLS) == ("Well.", calls)


@pytest.mark.parametrize("syntax", SYNTAXES)
def test_a_call_cut_off_in_its_arguments_never_looks_whole(syntax):
    written = syntax.write(etude.Call("search", {"words": "ab", "limit": 12}), TOOLS)
    for cut in range(written.index("12") + 2):
        _, calls = syntax.read(written[: cut + 1], TOOLS)
        assert not any(isinstance(call.arguments, dict) for call in calls)


@pytest.mark.parametrize("value", ["[" * 100_000, "[" * 200 + "]" * 200, "NaN", "1e999", '"\\ud800"', "9" * 5000])
def test_hostile_arguments_give_an_episode_that_can_be_stored(value, tmp_path):
    [call] = Terse().read(f"search(words={value})", TOOLS)[1]
    [group] = etude.roll_out(Library, [{}], etude.ScriptedPolicy([(call.name, call.arguments)]), group_size=2)
    etude.write_episodes(tmp_path / "e.jsonl", group)
    assert list(etude.read_episodes(tmp_path / "e.jsonl")) == group
    assert group[0].end == "stopped"


PIECES = st.sampled_from(
    [
        *("search(", "answer(", "sea", "words=", "limit", "=", ")", "(", ", ", "\n", " ", "\t", "\r", "Well.", "\\"),
        *("<tool_call>", "</tool_call>", "<tool", '{"name": "', '{"name":', "search", '", "arguments": '),
        *('", "parameters": ', '{"words": "a"}', '"', '"a"', "{", "}", "[", "]", "1", "-", "1e999", '"\\ud800"'),
    ]
)
NOISE = st.lists(PIECES | st.text(max_size=2), max_size=7).map("".join)


@st.composite
def turns(draw, syntax):
    """Noise around a whole or cut call, or around none."""
    call = syntax.write(etude.Call("search", {"words": draw(NOISE)}), TOOLS)
    middle = draw(st.sampled_from(["", f"\n{call}", f"\n{call[:-4]}"]))
    return draw(NOISE) + middle + draw(NOISE)


@pytest.mark.parametrize("syntax", SYNTAXES)
def test_any_turn_reads_as_words_and_calls_that_survive_storage(syntax):
    with_calls = []

    @given(turns(syntax))
    def check(turn):
        words, calls = syntax.read(turn, TOOLS)
        with_calls.append(bool(calls))
        assert turn.strip().startswith(words.strip()) and (calls or words == turn)
        stored = json.loads(json.dumps([call_message("1", call) for call in calls], allow_nan=False).encode())
        for call, again in zip(calls, calls_of({"tool_calls": stored}), strict=True):
            assert (again.name, again.arguments) == (call.name, call.arguments)

    check()
    assert with_calls.count(True) >= 20 and with_calls.count(False) >= 10


@pytest.mark.parametrize("syntax", SYNTAXES)
@given(data=st.data())
def test_words_that_were_streamed_are_never_taken_back(syntax, data):
    turn = data.draw(turns(syntax))
    whole = syntax.words(turn, TOOLS, True)
    assert whole.strip() == syntax.read(turn, TOOLS)[0].strip()
    assert all(whole.startswith(syntax.words(turn[:cut], TOOLS, False)) for cut in range(len(turn) + 1))


class Place(BaseModel):
    city: str
    nights: int


class Rich(etude.Env):
    def prompt(self):
        return "Go"

    @etude.tool
    def book(self, places: list[Place], mode: Literal["air", "rail"], note: str | None = None, rush: bool = False):
        pass

    @etude.tool
    def browse(self, page: int = 1, size: int = 2):
        pass


def accepts(policy, written, allows_text=False):
    tools = [tool.schema for tool in Setup.of(Rich).tools.values()]
    grammar = policy.renderer.grammar_of(etude.Opening(None, tools, allows_text, 1, 0))
    if not isinstance(written, str):
        syntax = policy.renderer.template.syntax
        written = (syntax.separator or "").join(syntax.write(etude.Call(*call), tools) for call in written)
    matcher = policy.renderer.grammars.start(grammar).matcher
    return matcher.consume_tokens(ids(policy, written)) and matcher.is_accepting()


@pytest.mark.parametrize("family", FAMILIES)
def test_the_grammar_takes_what_fits_the_schema_and_nothing_else(models, family):
    policy = etude.LocalPolicy(models(family), calls_per_turn=2)
    good = {"places": [{"city": 'Zürich "old"\n', "nights": 2}], "mode": "air"}
    for arguments in (good, good | {"rush": True}, good | {"note": None, "rush": False}):
        assert accepts(policy, [("book", arguments)])
    for arguments in ({}, {"size": 3}, {"page": 1, "size": 3}):
        assert accepts(policy, [("browse", arguments)])
    for arguments in ({"mode": "air"}, good | {"mode": "sea"}, good | {"places": [{"city": 1}]}, good | {"x": 1}):
        assert not accepts(policy, [("book", arguments)])
    assert accepts(policy, [("browse", {})] * 2) == (family != "llama3")
    assert not accepts(policy, [("browse", {})] * 3)
    assert not accepts(policy, "Hello")
    assert accepts(policy, "Hello", allows_text=True)
    assert accepts(policy, [("browse", {})], allows_text=True)
    assert not accepts(policy, [("browse", {"page": "one"})], allows_text=True)


def test_a_string_argument_opens_with_one_token_for_its_equals_sign_and_quote(model):
    class Note(etude.Env):
        def prompt(self):
            return "Go."

        @etude.tool(final=True)
        def note(self, text: str, count: int):
            pass

    policy = etude.LocalPolicy(model)
    [group] = etude.roll_out(Note, [{}], policy, group_size=16, max_turns=1, max_tokens=12)
    before = ids(policy, "note(text")
    for episode in group:
        [trace] = episode.traces
        assert policy.renderer.template.text([trace.tokens[trace.spans[0].start + len(before)]]).startswith('="')
    state = policy.renderer.grammars.start(trace.grammar)
    state.consume(ids(policy, 'note(text="a", count'))
    assert allows(state.mask(), *ids(policy, "="))
