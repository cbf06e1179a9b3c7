"""Each family's calls and reasoning are written, constrained and read as its maker's template has them."""

import functools
import json
import re
from pathlib import Path
from typing import Literal

import pydantic
import pytest

import etude
from etude.core.allowed import ArgumentMask
from etude.core.policy import Form
from etude.models.source import Source
from etude.rendering.calls import Terse
from etude.rendering.grammar import allows
from etude.rendering.renderer import Renderer
from etude.rollout.setup import Setup
from etude.storage.run import call_format
from tests.families import FAMILIES, Family
from tests.tiny import Colours, dictate, ids, make_model

NATIVE = [name for name, family in FAMILIES.items() if family.calls != "Terse" and name != "Granite 4 H"]
REASONING = [name for name, family in FAMILIES.items() if family.reasons]
ONE_OF_EACH = ["Qwen3", "Qwen3.5", "Gemma 4", "LFM2 and 2.5", "Mistral 3", "gpt-oss"]


class Stay(pydantic.BaseModel):
    city: str
    nights: int


class Trips(etude.Env):
    """Book the trip."""

    def prompt(self) -> str:
        return "Where?"

    @etude.tool
    def book(
        self,
        note: str,
        seats: int,
        flexible: bool = False,
        mode: Literal["air", "rail"] = "air",
        price: float | None = None,
        stays: list[Stay] = (),
    ) -> str:
        """Book it."""
        return "booked"

    def success(self, episode):
        return episode.answer == "Done."


TOOLS = [tool.schema for tool in Setup.of(Trips).tools.values()]
ARGUMENTS = {
    "note": 'it\'s "12" \\ <b>\nnext: None}, é',
    "seats": 2,
    "flexible": True,
    "mode": "rail",
    "price": 1.5,
    "stays": [{"city": "Oslo", "nights": 3}],
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    @functools.cache
    def make(name):
        try:
            return FAMILIES[name].make(tmp_path_factory.mktemp("family"))
        except OSError:
            pytest.skip("the model hub cannot be reached")

    return make


def renderer_of(folder, is_remote=False, **settings):
    source = Source(folder)
    return Renderer(source.tokenizer(), source.config().vocab_size, etude.Settings(**settings), is_remote=is_remote)


def episode_of(moves):
    return etude.roll_out(Trips, [{}], etude.ScriptedPolicy(moves), group_size=2)[0][0]


def makers_text(template, messages, thinking=False):
    messages = json.loads(json.dumps(messages))
    for message in messages:
        for call in message.get("tool_calls", ()):
            call["function"]["arguments"] = json.loads(call["function"]["arguments"])
        if "reasoning_content" in message:
            message["thinking"] = message["reasoning"] = message["reasoning_content"]
    variables = template.variables | {"enable_thinking": thinking}
    return template.tokenizer.apply_chat_template(messages, tools=TOOLS, tokenize=False, **variables)


def without_empty_reasoning(text):
    """A template may drop it from earlier turns, which a trace never rewrites."""
    return re.sub(r"<think>\s*</think>\s*|<\|channel>thought\s*<channel\|>", "", text).rstrip()


def accepts(renderer, grammar, tokens):
    try:
        masks = renderer.grammars.replay(grammar, tokens, range(len(tokens)))
    except RuntimeError:
        return False
    return all(map(allows, masks, tokens))


def written(renderer, *calls):
    template = renderer.template
    text = template.syntax.write_all([etude.Call("book", arguments) for arguments in calls], TOOLS)
    return template.tokenizer.encode(text + template.calls_end_text, add_special_tokens=False)


@pytest.mark.parametrize("name", NATIVE)
def test_a_two_turn_episode_renders_as_its_maker_renders_it_and_fits_its_grammar(folder, name):
    renderer = renderer_of(folder(name))
    template = renderer.template
    episode = episode_of([("book", ARGUMENTS), "Done."])
    [trace] = template.traces(episode)
    assert not template.is_terse
    assert without_empty_reasoning(template.text(trace.tokens)) == without_empty_reasoning(
        makers_text(template, episode.messages)
    )
    turns = []
    for span in trace.spans:
        prompt, tokens = trace.tokens[: span.start], trace.tokens[span.start : span.stop]
        assert accepts(renderer, renderer.after_reasoning(renderer.grammar(TOOLS, True, Form()), prompt), tokens)
        turns.append(template.read(renderer.said(tokens, ()), TOOLS, template.opens_reasoning(prompt)))
    assert turns == [("", "", [etude.Call("book", ARGUMENTS)]), ("", "Done.", [])]


@pytest.mark.parametrize("name", [name for name in FAMILIES if FAMILIES[name].calls == "Terse"])
def test_a_template_with_no_calls_of_its_own_gets_terse_ones(folder, name):
    template = renderer_of(folder(name)).template
    assert isinstance(template.syntax, Terse)
    assert template.tokenizer.eos_token_id in template.stops


@pytest.mark.parametrize("name", REASONING)
def test_reasoning_is_written_as_its_maker_writes_it_and_is_read_apart(folder, name):
    renderer = renderer_of(folder(name), thinking=True)
    template = renderer.template
    messages = episode_of([("book", {"note": "a", "seats": 1}), "Done."]).messages[:3]
    messages[2]["reasoning_content"] = "Say 1 < 2."
    trace = template.transcribe(messages, TOOLS)
    assert template.text(trace.tokens) == makers_text(template, messages, thinking=True).rstrip()
    prompt, tokens = trace.tokens[: trace.spans[0].start], trace.tokens[trace.spans[0].start :]
    assert accepts(renderer, renderer.after_reasoning(renderer.grammar(TOOLS, True, Form()), prompt), tokens)
    turn = template.read(renderer.said(tokens, ()), TOOLS, template.opens_reasoning(prompt))
    assert turn == ("Say 1 < 2.", "", [etude.Call("book", {"note": "a", "seats": 1})])


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_a_call_that_is_only_drafted_in_reasoning_does_not_run(folder, name, monkeypatch):
    policy = etude.LocalPolicy(folder(name), thinking=True, grammar=False)
    template = policy.renderer.template
    draft, real = (template.syntax.write_all([etude.Call("book", {"note": n, "seats": 1})], TOOLS) for n in "ab")
    marks = template.reasoning
    first = f"{marks.opening}Try {draft} or not.{marks.closing}{real}{template.calls_end_text}"
    second = f"{marks.opening}Hm.{marks.closing}{template.before_reply}Done.{template.end_text}"
    dictate(monkeypatch, ids(policy, first, second) * 2)
    [[episode, _]] = etude.roll_out(Trips, [{}], policy, group_size=2, concurrency=1)
    assert [step.arguments["note"] for step in episode.steps] == ["b"]
    assert episode.answer == "Done."
    assert episode.messages[-1] == {"role": "assistant", "content": "Done.", "reasoning_content": "Hm."}


def test_reasoning_that_is_cut_off_runs_nothing_and_is_no_answer(folder):
    template = renderer_of(folder("Qwen3")).template
    draft = template.syntax.write_all([etude.Call("book", {"note": "a", "seats": 1})], TOOLS)
    assert template.read(f"<think>{draft}", TOOLS) == (draft, "", [])
    assert template.read(draft, TOOLS, is_open=True) == (draft, "", [])


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_a_random_model_thinks_within_its_budget_and_then_calls_validly(folder, name):
    policy = etude.LocalPolicy(folder(name), thinking=True, thinking_tokens=6, max_context=4096)
    settings = {"seed": 0, "max_turns": 2, "temperature": 50, "group_size": 12, "max_episode_tokens": 400}
    [group] = etude.roll_out(Colours, [{"colour": "red"}], policy, **settings)
    thoughts = [message.get("reasoning_content") for episode in group for message in episode.messages]
    assert all(episode.steps and not any(step.error for step in episode.steps) for episode in group)
    assert any(thoughts) and any(episode.turns > 1 for episode in group)
    assert max(len(thought or "") for thought in thoughts) < 6 * 12
    assert etude.Learner(policy).update(etude.grpo([group], skip_ties=False)).ratio_gap < 1e-3


@pytest.mark.parametrize("name", ONE_OF_EACH)
@pytest.mark.parametrize(
    "mask",
    [
        ArgumentMask(("it's", 'a "b"\n')),
        ArgumentMask(pattern=etude.Pattern(r'it.s|a\s"b"\n')),
        ArgumentMask(pattern=etude.Pattern(grammar='start: "it\'s" | "a " /"[a-z]"/ "\\n"')),
    ],
)
def test_a_mask_holds_in_each_way_to_write_a_text(folder, name, mask):
    renderer = renderer_of(folder(name))
    seats = ArgumentMask(pattern=etude.Pattern("[12]"), kind="integer")
    grammar = renderer.grammar(TOOLS, False, Form(), {"book": {"note": mask, "seats": seats}})
    cases = [("it's", 1), ('a "b"\n', 2), ("other", 1), ("it's", 3)]
    found = [accepts(renderer, grammar, written(renderer, {"note": note, "seats": n})) for note, n in cases]
    assert found == [True, True, False, False]


@pytest.mark.parametrize("name", ONE_OF_EACH[:-1])
def test_several_calls_fit_the_grammar_only_where_they_are_allowed(folder, name):
    calls = [{"note": "a", "seats": 1}, {"note": "", "seats": 2}]
    for most in 1, 2:
        renderer = renderer_of(folder(name), calls_per_turn=most)
        tokens = written(renderer, *calls)
        assert accepts(renderer, renderer.grammar(TOOLS, False, Form()), tokens) == (most == 2)
        assert [call.arguments for call in renderer.template.read(renderer.said(tokens, ()), TOOLS).calls] == calls


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_a_call_that_is_cut_anywhere_is_never_read_as_another_whole_call(folder, name):
    template = renderer_of(folder(name)).template
    text = template.syntax.write_all([etude.Call("book", ARGUMENTS)], TOOLS)
    for length in range(len(text)):
        calls = template.read(text[:length], TOOLS).calls
        assert all(not isinstance(call.arguments, dict) or call.arguments == ARGUMENTS for call in calls), length


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_a_stream_never_takes_back_what_it_has_sent(folder, name):
    template = renderer_of(folder(name)).template
    text = template.reasoning.write("Let me see.", is_open=False) + template.before_reply + "Here you are."
    whole = template.words(text, TOOLS, is_open=False, finished=True)
    assert whole == ("Let me see.", "Here you are.")
    for length in range(len(text)):
        parts = template.words(text[:length], TOOLS, is_open=False, finished=False)
        assert all(map(str.startswith, whole, parts)), length


def test_gpt_oss_may_name_its_tool_after_the_channel_and_its_final_reply_is_never_a_call(folder):
    template = renderer_of(folder("gpt-oss")).template
    call = '<|channel|>commentary to=functions.book <|constrain|>json<|message|>{"seats": 1}'
    assert template.read(call, TOOLS) == ("", "", [etude.Call("book", {"seats": 1})])
    assert template.read("<|channel|>final<|message|>Use to=functions.book.", TOOLS).calls == []


def test_lfm2s_first_template_gets_python_calls_though_it_renders_none(tmp_path):
    family = Family("llama", "", "lfm2", "Python", FAMILIES["LFM2 and 2.5"].controls)
    template = renderer_of(family.make(tmp_path)).template
    [trace] = template.traces(episode_of([("book", {"note": "a", "seats": 1}), "Done."]))
    assert template.text(trace.tokens[trace.spans[0].start :]) == (
        '<|tool_call_start|>[book(note="a", seats=1)]<|tool_call_end|><|im_end|>\n'
        "<|im_start|>tool\n<|tool_response_start|>booked<|tool_response_end|><|im_end|>\n"
        "<|im_start|>assistant\nDone.<|im_end|>"
    )


@pytest.mark.parametrize("name", ["Gemma 3", "Gemma 4"])
def test_a_grammar_for_vllm_writes_an_end_that_is_not_the_tokenizers(folder, name):
    renderer = renderer_of(folder(name), is_remote=True)
    template = renderer.template
    grammar = renderer.grammar(TOOLS, True, Form())
    reply = [*template.tokens("Done."), template.end]
    for tokens in written(renderer, {"note": "a", "seats": 1}), reply:
        assert accepts(renderer, grammar, tokens)
        assert f"<[{tokens[-1]}]>" in grammar


@pytest.mark.parametrize("name", ["Qwen3.5", "gpt-oss", "Qwen3 MoE"])
def test_a_run_of_the_first_release_keeps_the_turns_that_it_was_trained_on(folder, name):
    renderer = renderer_of(folder(name), **call_format(str(Path(__file__).parents[1] / "release/stored/0.1.0/run")))
    template = renderer.template
    grammar = renderer.grammar(TOOLS, False, Form())
    assert (template.is_terse, template.before_reply) == (name != "Qwen3 MoE", "")
    assert renderer.after_reasoning(grammar, template.opening([{"role": "user", "content": "?"}], TOOLS)) == grammar


@pytest.mark.parametrize("name", ["Qwen3.5", "Gemma 4", "LFM2 and 2.5"])
def test_any_name_and_value_that_the_grammar_allows_is_read_back(folder, name):
    renderer = renderer_of(folder(name))
    either = {"anyOf": [{"type": "string"}, {"type": "array", "items": {"type": "string"}}]}
    properties = {
        "$top": {"type": "integer"},
        "api-key": either,
        "größe": {"type": "object"},
        "word": {"type": "string"},
    }
    tools = [{"type": "function", "function": {"name": "3d--view", "parameters": {"properties": properties}}}]
    arguments = {"$top": 1234567890123456789, "api-key": ["it's", "True"], "größe": {"Content-Type": "a"}, "word": "5"}
    template = renderer.template
    text = template.syntax.write_all([etude.Call("3d--view", arguments)], tools)
    tokens = template.tokenizer.encode(text + template.calls_end_text)
    assert accepts(renderer, renderer.grammar(tools, False, Form()), tokens)
    assert template.read(text, tools).calls == [etude.Call("3d--view", arguments)]


def test_a_reply_gets_none_of_the_budget_that_reasoning_has_left(folder, monkeypatch):
    policy = etude.LocalPolicy(folder("Qwen3"), thinking=True, grammar=False, thinking_tokens=40)
    dictate(monkeypatch, [*ids(policy, "<think>a</think>\n\n", *"bcdefghijk"), policy.renderer.template.end] * 2)
    [[episode, _]] = etude.roll_out(Trips, [{}], policy, group_size=2, concurrency=1, max_tokens=4)
    assert (episode.answer, episode.end) == ("bcde", "max_tokens")


def test_an_environments_own_grammar_keeps_its_names_after_reasoning(folder):
    renderer = renderer_of(folder("Qwen3"), thinking=True)
    grammar = renderer.after_reasoning('?start: reasoning | "(" start ")"\nreasoning: "x"', [])
    encode = renderer.template.tokenizer.encode
    assert accepts(renderer, grammar, encode("<think>hm</think>\n\n(x)<|im_end|>"))
    assert not accepts(renderer, grammar, encode("<think>hm</think>\n\n(y)<|im_end|>"))


def test_the_header_after_a_turn_that_has_no_end_token_is_kept(tmp_path):
    template = (
        "{% for m in messages %}{{ '<|eot_id|>' if m.role == 'user' else '<|im_start|>' }}{{ m.content }}{% endfor %}"
    )
    template += "{% if add_generation_prompt %}<|im_start|>{% endif %}"
    own = renderer_of(make_model(tmp_path, template=template)).template
    following = own.following({"role": "assistant", "content": "a"}, [{"role": "user", "content": "b"}], ())
    assert own.text(following) == "<|eot_id|>b<|im_start|>"


def test_a_turn_ends_at_every_end_token_that_the_models_files_name(tmp_path, monkeypatch):
    make_model(tmp_path)
    other = Source(str(tmp_path)).tokenizer().convert_tokens_to_ids("<|eot_id|>")
    (tmp_path / "generation_config.json").write_text(json.dumps({"eos_token_id": [other]}))
    policy = etude.LocalPolicy(tmp_path, grammar=False)
    dictate(monkeypatch, [*ids(policy, "Done."), other] * 2)
    [[episode, _]] = etude.roll_out(Trips, [{}], policy, group_size=2, concurrency=1)
    assert (episode.answer, episode.end) == ("Done.", "reply")


@pytest.mark.parametrize(
    ("turn", "prompt", "cause"),
    [
        (
            "<|im_start|>{{ m.role }}: {{ m.content }}<|im_end|>",
            "<|im_start|>bot:",
            "doesn't go on from its own prompt",
        ),
        ("<|im_start|>{{ m.role }}: {{ m.content }} END<|im_end|>", "<|im_start|>assistant:", "not one token"),
    ],
)
def test_a_template_whose_turns_cannot_be_appended_is_refused(tmp_path, turn, prompt, cause):
    template = "{% for m in messages %}" + turn + "{% endfor %}{% if add_generation_prompt %}" + prompt + "{% endif %}"
    with pytest.raises(etude.EtudeError, match=cause):
        etude.LocalPolicy(make_model(tmp_path, template=template))
