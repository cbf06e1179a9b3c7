import ast
import itertools
import json
import os
import shutil
from pathlib import Path

import httpx2
import peft
import pytest
import regex
import torch
import transformers

import etude
from benchmarks.serving import started
from etude.core.policy import Call, Form, call_message
from etude.policies.exported import Export
from etude.rollout.setup import Setup
from tests.families import FAMILIES as MAKERS
from tests.serving.hosted import served
from tests.tiny import FAMILIES, Colours, make_model

pytestmark = pytest.mark.slow

LLAMA_SERVER = os.environ.get("LLAMA_SERVER") or shutil.which("llama-server")
LIMITS = {"max_turns": 3, "max_tokens": 48}
RICH = {
    "type": "object",
    "properties": {
        "limit": {"anyOf": [{"type": "integer"}, {"type": "null"}], "description": "At most"},
        "words": {"type": "string"},
        "kind": {"enum": ["é", 2]},
        "near": {"type": "array", "items": {"$ref": "#/$defs/Place"}},
        "like": {"$ref": "#/properties/words"},
        "flag": {"type": ["boolean", "null"]},
    },
    "required": ["words"],
    "$defs": {"Place": {"properties": {"x": {"type": "number"}, "in": {"$ref": "#/$defs/Place"}}, "required": ["x"]}},
}
TOOLS = [
    {"type": "function", "function": {"name": "find", "description": "Find it.\n\n  Quickly.", "parameters": RICH}},
    *(tool.schema for tool in Setup.of(Colours).tools.values()),
]
FIND = Call("find", {"words": 'a "<b>" é', "limit": 3, "near": [{"x": -1.5, "in": {"x": 2}}]})


def train(model, folder, **settings):
    quick = {"steps": 0, "warm_start_steps": 3, "warm_start_learning_rate": 0.02, "eval_limit": 3, "val_limit": 0}
    return etude.train(Colours, model=model, run=folder, test_base=False, **quick, **LIMITS, **settings)


@pytest.fixture(scope="module")
def runs(models, tmp_path_factory):
    return {family: train(models(family), tmp_path_factory.mktemp(family) / "run") for family in FAMILIES}


def logits(network):
    with torch.no_grad():
        return network(input_ids=torch.arange(30)[None], use_cache=False).logits


def as_regex(gbnf):
    """An independent reading of the grammar: each rule is a group, which other groups call."""

    def piece(found):
        if found[1] is not None:
            return f"(?:{regex.escape(ast.literal_eval(found[0]))})"
        return f"(?&{found[2]})" if found[2] else found[0].strip()

    rules = (line.split(" ::= ") for line in gbnf.splitlines())
    pieces = r'"((?:\\.|[^"\\])*)"|\[(?:\\.|[^]])*]|([a-z]\w*)|\s+'
    return regex.compile(f"(?(DEFINE){''.join(f'(?P<{n}>{regex.sub(pieces, piece, r)})' for n, r in rules)})(?&root)")


def calls(score):
    return [[(step.tool, step.arguments) for step in episode.steps] for episode in score.played]


@pytest.mark.parametrize("format", ["adapter", "merged"])
def test_an_export_loads_without_etude_and_gives_the_runs_logits(runs, model, command, format):
    status, written, _ = command("export", runs["smollm2"].path, "--out", "out", "--format", format, "--json")
    assert (status, written["path"]) == (0, "out") and written["max_logit_gap"] < 1e-4
    loader = peft.AutoPeftModelForCausalLM if format == "adapter" else transformers.AutoModelForCausalLM
    base = transformers.AutoModelForCausalLM.from_pretrained(model)
    untrained, found = logits(base), logits(loader.from_pretrained("out"))
    assert torch.allclose(found, logits(peft.PeftModel.from_pretrained(base, runs["smollm2"].adapter)), atol=1e-4)
    assert not torch.allclose(found, untrained, atol=0.01)
    assert {"README.md", "etude.json", "grammar.gbnf", "grammar.lark", "chat_template.jinja"} <= {
        file.name for file in Path("out").iterdir()
    }
    compared = etude.evaluate(Colours, policy=[runs["smollm2"], "out"]).policies
    assert calls(compared[0]) == calls(compared[1])


@pytest.mark.parametrize(("format", "dtype"), [("merged", "bf16"), ("gguf", "fp16"), ("gguf", "q8_0")])
def test_a_lower_precision_reports_its_gap(runs, tmp_path, format, dtype):
    assert 1e-4 < etude.export(runs["smollm2"], tmp_path, format=format, dtype=dtype).max_logit_gap < 1


@pytest.mark.parametrize(("family", "tool_format"), [*((family, "auto") for family in FAMILIES), ("qwen3", "terse")])
def test_the_template_gives_the_prompts_of_training_and_the_grammar_its_calls(
    runs, models, tmp_path, family, tool_format
):
    run = runs[family] if tool_format == "auto" else train(models(family), tmp_path / "run", tool_format="terse")
    out = etude.export(run, tmp_path / "out").path
    tokenizer, policy = transformers.AutoTokenizer.from_pretrained(out), etude.LocalPolicy(run)
    called = call_message("call00000", FIND)
    called["function"]["arguments"] = FIND.arguments
    history = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Go"},
        {"role": "assistant", "content": "", "tool_calls": [called]},
        {"role": "tool", "tool_call_id": "call00000", "content": "red"},
    ]
    # Qwen3's own template drops the empty reasoning block from earlier turns.
    for start, stop in itertools.product((0, 1), (2,) if family == "qwen3" else (2, 4)):
        text = tokenizer.apply_chat_template(
            history[start:stop], tools=TOOLS, add_generation_prompt=True, tokenize=False
        )
        assert text == tokenizer.decode(policy.renderer.template.opening(history[start:stop], TOOLS))

    def accepts(text, allows_text=False):
        return bool(as_regex(Export.read(out).gbnf(TOOLS, allows_text, Form())).fullmatch(text))

    syntax, ordered = policy.renderer.template.syntax, {"limit": 3} | FIND.arguments
    assert accepts(syntax.write(Call("find", ordered), TOOLS)) and accepts(syntax.write(Call("peek", {}), TOOLS))
    for wrong in Call("find", {}), Call("find", {"words": 1}), Call("say", {"colour": "pink"}):
        assert not accepts(syntax.write(wrong, TOOLS), allows_text=True)
    assert accepts("fine", allows_text=True) and not accepts("fine")


@pytest.mark.parametrize("grammar", [True, False])
def test_an_endpoint_that_is_named_for_an_export_gets_its_grammar_and_has_its_calls_read(
    runs, tmp_path, server, grammar
):
    etude.export(runs["smollm2"], tmp_path)
    reply = {"choices": [{"message": {"role": "assistant", "content": 'say(colour="red")'}, "finish_reason": "stop"}]}
    server.answer = lambda request: (200, reply)
    report = etude.evaluate(Colours, [{"colour": "red"}], server.policy.replace("big", str(tmp_path)), grammar=grammar)
    [request] = server.seen
    assert (report.success, request["tool_choice"], request["max_tokens"]) == (1, "none", LIMITS["max_tokens"])
    assert request.get("grammar") == ((tmp_path / "grammar.gbnf").read_text() if grammar else "")


def test_etudes_own_server_may_be_named_for_an_export_too(runs, tmp_path):
    etude.export(runs["smollm2"], tmp_path, format="merged")
    with served(etude.LocalPolicy(tmp_path)) as client:
        local, remote = etude.evaluate(
            Colours, policy=[runs["smollm2"], f"openai:{tmp_path}@{client.base_url}"]
        ).policies
    assert calls(local) == calls(remote)


SCALED = {"rope_type": "llama3", "rope_theta": 5e5, "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}


GRANITE = MAKERS["Granite 4"].config | {"embedding_multiplier": 3.0, "residual_multiplier": 0.5}
GGUF_MODELS = {
    "smollm2": {},
    "qwen2": {"family": "qwen2", "tie_word_embeddings": True},
    "qwen3": {"family": "qwen3"},
    "llama3": {"family": "llama3", "rope_parameters": SCALED | {"original_max_position_embeddings": 16}},
    "granite": {"architecture": "granitemoehybrid", "position_embedding_type": "rope", **GRANITE},
}


@pytest.mark.parametrize("family", GGUF_MODELS)
def test_a_gguf_file_loads_again_and_gives_the_runs_log_probs_in_llama_cpp(tmp_path, family):
    run = train(make_model(tmp_path / "model", **GGUF_MODELS[family]), tmp_path / "run")
    written = etude.export(run, tmp_path / "out", format="gguf")
    assert written.path.name == "model.gguf" and written.max_logit_gap < 1e-4
    if not LLAMA_SERVER:
        pytest.skip("llama-server is not on PATH or in LLAMA_SERVER")
    expected = logits(etude.LocalPolicy(run, engine="plain").engine.model.network)[0, -1].log_softmax(-1).topk(3)
    with started([LLAMA_SERVER, "-m", written.path, "-t", 1, "-np", 1, "-c", 2048, "-fa", "off"]) as (_, url):
        request = {"prompt": list(range(30)), "n_predict": 1, "n_probs": 3, "temperature": 0}
        for allows_text in True, False:  # a text may start with half a character, for which it gives no log-probs
            request["grammar"] = Export.read(written.path).gbnf(TOOLS, allows_text, Form())
            reply = httpx2.post(url.replace("/v1", "/completion"), json=request).raise_for_status()
        [token] = reply.json()["completion_probabilities"]
        local, remote = etude.evaluate(Colours, policy=[run, f"openai:{written.path}@{url}"], max_turns=1).policies
    assert {top["id"]: top["logprob"] for top in token["top_logprobs"]} == pytest.approx(
        dict(zip(expected.indices.tolist(), expected.values.tolist(), strict=True)), abs=0.02
    )
    assert remote.prompt_tokens == local.prompt_tokens and not remote.unscored
    assert not any(step.error for episode in remote.played for step in episode.steps if episode.completion_tokens < 48)


def test_nothing_but_an_export_of_the_same_format_is_replaced(runs, command, tmp_path):
    run, kept = runs["smollm2"].path, tmp_path / "out" / "notes.txt"
    assert command("export", run, "--out", "out")[0] == 0
    kept.write_text("mine")
    assert command("export", run, "--out", "out")[0] == 0 and kept.read_text() == "mine"
    assert str(tmp_path.parent) not in (tmp_path / "out" / "README.md").read_text()
    for out, format, words in (
        (run, "adapter", "is no export"),
        (kept, "adapter", "is no"),
        ("out", "gguf", "format adapter"),
    ):
        status, _, errors = command("export", run, "--out", out, "--format", format)
        assert status == 2 and words in errors
    (tmp_path / "out" / "etude.json").write_text(json.dumps({"format": 1}))
    assert "etude.json is damaged" in command("eval", "sql", "--policy", "out", "--limit", 1)[2]


def test_a_runs_own_base_is_never_replaced(runs, tmp_path):
    base = etude.export(runs["smollm2"], tmp_path / "base", format="merged").path
    run = train(str(base), tmp_path / "run")
    with pytest.raises(etude.EtudeError, match="is the base model"):
        etude.export(run, base, format="merged")
    assert (etude.export(run, tmp_path / "out").path / "chat_template.jinja").read_text() == (
        base / "chat_template.jinja"
    ).read_text()


def test_gguf_of_another_family_is_refused_and_leaves_nothing(tmp_path):
    run = train(make_model(tmp_path / "model", architecture="gemma"), tmp_path / "run")
    with pytest.raises(etude.EtudeError, match="dense Granite models, not for gemma"):
        etude.export(run, tmp_path / "out", format="gguf")
    assert sorted(file.name for file in tmp_path.iterdir()) == ["model", "run"]


def test_the_template_lists_the_composed_tools_of_training_as_they_were(model, tmp_path):
    tagged = [{"properties": {"do": {"const": do}, "größe": {"type": "integer"}}, "required": ["do"]} for do in "ab"]

    class Composed(Colours):
        @classmethod
        def outside_tools(cls, data):
            return [{"name": "act", "parameters": {"oneOf": tagged, "description": 'A "b" \\ -%}'}}]

        def call_tool(self, name, arguments):
            return "done"

    quick = {"steps": 0, "warm_start_steps": 1, "eval_limit": 1, "val_limit": 0, "test_base": False, "max_turns": 2}
    run = etude.train(Composed, model=model, run=tmp_path / "run", **quick)
    out = etude.export(run, tmp_path / "out").path
    tokenizer = transformers.AutoTokenizer.from_pretrained(out)
    question, tools = [{"role": "user", "content": "Go"}], Export.read(out).tools
    text = tokenizer.apply_chat_template(question, tools=tools, add_generation_prompt=True, tokenize=False)
    assert 'act(do: "a"|"b", größe?: int)' in text
    assert text == tokenizer.decode(etude.LocalPolicy(run).renderer.template.opening(question, tools))
