"""Any valid schema has a grammar in each call format. Its valid calls can be written, and no invalid one is run."""

import json
from typing import Annotated

import jsonschema
import llguidance
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import etude
from etude.core.allowed import ArgumentMask
from etude.core.policy import Form
from etude.rendering.calls import Native, Terse
from etude.rendering.dialects import Gbnf, Lark
from etude.rendering.grammar import Grammars
from etude.rendering.keyword_calls import GemmaCalls, PythonCalls, XmlCalls
from etude.rendering.patterns import Quoting
from etude.rendering.signature import signature_of
from tests.families import FAMILIES
from tests.rendering.test_families import renderer_of

BYTES = llguidance.LLTokenizer("byte")
SYNTAXES = {
    "terse": Terse(),
    "json": Native('<tool_call>{"name": "', '", "arguments": ', "}</tool_call>", "\n"),
    "xml": XmlCalls(("True", "False", "None")),
    "python": PythonCalls(Quoting("'", "'", "'")),
    "gemma": GemmaCalls(("true", "false", "null")),
}
TEXT = {"type": "string"}
WHOLE = {"type": "integer"}


def record(*required, **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def only(schema):
    return record("v", v=schema)


def nest(depth):
    return [nest(depth - 1)] if depth else []


NODE = record("size", size=WHOLE, parts={"type": "array", "items": {"$ref": "#"}})
TREE = {"size": 1, "parts": [{"size": 2, "parts": [{"size": 3, "parts": [{"size": 4}]}]}]}

# By name: a schema, calls that fit it, and calls that its grammar must not allow.
CASES = {
    "ref": ({"$ref": "#/$defs/A", "$defs": {"A": record("n", n=WHOLE)}}, [{"n": 1}], [{}, {"n": "x"}]),
    "all of": (
        {
            "allOf": [{"$ref": "#/definitions/A"}, record("n", "size", size=WHOLE, n={"minimum": 3})],
            "definitions": {"A": record(n=WHOLE)},
        },
        [{"n": 3, "size": 1}],
        [{"n": 2, "size": 1}, {"n": 3}],
    ),
    "tagged": (
        {"oneOf": [record("do", "n", do={"const": "add"}, n=WHOLE), record("do", do={"const": "undo"})]},
        [{"do": "add", "n": 1}, {"do": "undo"}],
        [{"do": "add"}, {"do": "redo"}],
    ),
    "one or both": (
        {"anyOf": [record("id", id=WHOLE), record("mail", mail=TEXT)]},
        [{"id": 1}, {"mail": "a"}, {"id": 1, "mail": "a"}],
        [{}],
    ),
    "required by choice": (
        record(a=WHOLE, b=WHOLE) | {"oneOf": [{"required": ["a"]}, {"required": ["b"]}]},
        [{"a": 1}, {"b": 1}],
        [{}],
    ),
    "condition": (
        record("a", a=WHOLE) | {"if": only({"const": 1}), "then": record(b=WHOLE, a={"maximum": 9})},
        [{"a": 1, "b": 2}],
        [{"b": 2}],
    ),
    "recursion": (NODE, [TREE], [{"size": 1, "parts": [{"size": 2, "parts": [{"size": 3, "parts": [{}]}]}]}]),
    "recursion through all of": (
        {"allOf": [record(next={"$ref": "#"}), record("stop", next={"$ref": "#/allOf/1"}, stop=WHOLE)]},
        [{"stop": 1}],
        [{}],
    ),
    "odd references": (
        record(a={"$ref": "#/$defs/a~1b%20c"}, b={"$ref": "#mark"}, c={"$ref": "#/$defs/list/anyOf/0"})
        | {"$defs": {"a/b c": WHOLE, "named": WHOLE | {"$anchor": "mark"}, "list": {"anyOf": [WHOLE]}}},
        [{"a": 1, "b": 2, "c": 3}],
        [{"a": "x"}, {"b": "x"}, {"c": "x"}],
    ),
    "type list": (only({"type": ["integer", "null"], "minimum": 1}), [{"v": 1}, {"v": None}], [{"v": 0}]),
    "booleans": (record("a", a=True, b=False) | {"additionalProperties": False}, [{"a": nest(7)}], [{"a": 1, "b": 1}]),
    "formats": (record(a=TEXT | {"format": "date"}, b=TEXT | {"format": "shelf"}), [{"a": "2024-02-29", "b": "x"}], []),
    "look-ahead": (only(TEXT | {"pattern": r"^(?!-)(\w)\1\b"}), [{"v": "aa"}], [{}]),
    "wide bounds": (
        record(a={"type": "number", "maximum": 1.797e308, "multipleOf": 1e-9}, b=TEXT | {"maxLength": 2**31 - 1}),
        [{"a": 2, "b": "x"}],
        [],
    ),
    "draft 4": (
        record(a=WHOLE | {"minimum": 0, "exclusiveMinimum": True}, b={"type": "array", "items": [WHOLE, TEXT]})
        | {"$schema": "http://json-schema.org/draft-04/schema#", "required": ["a"]},
        [{"a": 1, "b": [1, "x"]}],
        [{"a": 0}],
    ),
    "unsaid": (
        only({"type": "array", "uniqueItems": True, "contains": WHOLE, "not": {"const": [2]}}),
        [{"v": [1]}],
        [],
    ),
    "free": ({"type": "object"}, [{}, {"any": 1, "thing": {"a b": "x"}}], []),
    "map": (record("a", a=TEXT) | {"additionalProperties": WHOLE}, [{"a": "x", "z": 1}], [{"a": "x", "z": "y"}]),
    "patterned": (
        {"patternProperties": {"^x-": WHOLE}, "additionalProperties": False},
        [{"x-a": 1}],
        [{"x-a": "y"}],
    ),
    "required alone": ({"required": ["a"]}, [{"a": 1}], [{}]),
    "odd names": (
        record(**dict.fromkeys(["$ref", "a b", "a=b", "dc:title", "f[id]", "it's", "x>y", "é"], WHOLE)),
        [dict.fromkeys(["$ref", "a b", "a=b", "dc:title", "f[id]", "it's", "x>y", "é"], 1)],
        [],
    ),
    "wide": (record("p150", **{f"p{n:03}": WHOLE for n in range(300)}), [{"p007": 1, "p150": 2}], [{"p007": 1}]),
}


def tools_of(schema):
    return [{"type": "function", "function": {"name": "act", "description": "Acts.", "parameters": schema}}]


def grammar_of(syntax, schema, mask=None):
    grammar = syntax.grammar(tools_of(schema), False, 1, Form(), Lark(json.dumps, None), mask or {})
    matcher = llguidance.LLMatcher(BYTES, grammar, log_level=0)
    assert not matcher.is_error(), matcher.get_error()
    return matcher


def can_write(syntax, matcher, schema, arguments):
    call = etude.Call("act", arguments)
    text = syntax.write_all([call], tools_of(schema))
    matcher = matcher.deep_copy()
    return matcher.consume_tokens(list(text.encode())) and matcher.is_accepting()


def outside(schema, **members):
    tool = {"name": "act", "description": "Acts.", "parameters": schema, "final": True}
    hooks = {
        "prompt": lambda self: "Go.",
        "outside_tools": classmethod(lambda cls, data: [tool]),
        "call_tool": lambda self, name, arguments: "done",
    }
    return type("Outside", (etude.Env,), hooks | members)


def results(schema, *calls):
    policies = [etude.ScriptedPolicy([("act", arguments)]) for arguments in calls]
    return [etude.roll_out(outside(schema), [{}], policy, group_size=1)[0][0].steps[0].result for policy in policies]


def test_a_tool_that_checks_itself_gets_a_call_that_does_not_fit():
    tool = {"name": "act", "parameters": only(WHOLE), "final": True, "checks_itself": True}
    env = outside(None, outside_tools=classmethod(lambda cls, data: [tool]))
    [[episode]] = etude.roll_out(env, [{}], etude.ScriptedPolicy([("act", {"v": "one"})]), group_size=1)
    assert episode.steps[0].result == "done"


@pytest.mark.parametrize("name", CASES)
def test_each_format_writes_and_reads_what_fits_and_not_what_it_can_rule_out(name):
    schema, fitting, unfitting = CASES[name]
    assert results(schema, *fitting) == ["done"] * len(fitting)
    assert all(result.startswith("Error: bad arguments for act") for result in results(schema, *unfitting))
    for format, syntax in SYNTAXES.items():
        matcher = grammar_of(syntax, schema)
        for arguments in fitting:
            assert can_write(syntax, matcher, schema, arguments), (format, arguments)
            call = etude.Call("act", arguments)
            assert syntax.read(syntax.write_all([call], tools_of(schema)), tools_of(schema)) == ("", [call]), format
        for arguments in unfitting:
            assert not can_write(syntax, matcher, schema, arguments), (format, arguments)


@pytest.mark.parametrize("format", ["terse", "json"])
def test_llama_cpps_grammar_allows_the_same_calls(format):
    from llguidance.gbnf_to_lark import gbnf_to_lark

    syntax = SYNTAXES[format]
    for name, (schema, fitting, _) in CASES.items():
        grammar = gbnf_to_lark(syntax.grammar(tools_of(schema), False, 1, Form(), Gbnf(), {}))
        matcher = llguidance.LLMatcher(BYTES, grammar, log_level=0)
        assert all(can_write(syntax, matcher, schema, arguments) for arguments in fitting), name


NAMES = st.sampled_from(["a", "b"])
VALUES = st.recursive(
    st.sampled_from([None, True, 0, 7, 2.5, "x", "long text"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(NAMES, inner).map(lambda d: dict(sorted(d.items()))),
    max_leaves=3,
)
LEAVES = st.sampled_from(
    [
        *(True, False, TEXT, WHOLE, {"$ref": "#"}, {"enum": [0, "x", None]}, {"type": ["string", "null"]}),
        *({"type": "number", "minimum": 1}, TEXT | {"pattern": "^(?=x)"}, {"not": TEXT}, {"const": [7]}),
    ]
)
SCHEMAS = st.recursive(
    LEAVES,
    lambda inner: st.one_of(
        st.dictionaries(st.sampled_from(["allOf", "anyOf", "oneOf"]), st.lists(inner, min_size=1, max_size=2)),
        st.fixed_dictionaries(
            {"type": st.just("array")},
            optional={"items": inner, "prefixItems": st.lists(inner, min_size=1, max_size=2)},
        ),
        st.fixed_dictionaries(
            {"type": st.just("object"), "properties": st.builds(lambda a, b: {"a": a, "b": b}, inner, inner)},
            optional={"required": st.lists(NAMES, unique=True), "additionalProperties": inner},
        ),
    ),
    max_leaves=6,
)


def test_no_random_schema_lacks_a_grammar_or_loses_a_valid_call():
    valid = []

    @settings(max_examples=60)
    @given(SCHEMAS, st.lists(VALUES, min_size=6, max_size=6))
    def check(part, values):
        schema = record(a=part, b=True) | {"additionalProperties": False}
        calls = [{"a": value} for value in values if jsonschema.Draft202012Validator(schema).is_valid({"a": value})]
        valid.extend(calls)
        for format, syntax in SYNTAXES.items():
            matcher = grammar_of(syntax, schema)
            assert all(can_write(syntax, matcher, schema, arguments) for arguments in calls), format

    check()
    assert len(valid) > 50


@pytest.mark.parametrize(
    ("schema", "bad", "good"),
    [
        (TEXT | {"pattern": "^(?!admin)"}, "admin", "ann"),
        (TEXT | {"pattern": r"^(?<first>\p{Lu})"}, "émile", "Émile"),
        ({"multipleOf": 0.01}, 19.995, 19.99),
        ({"uniqueItems": True}, [1, 1], [1, 2]),
    ],
)
def test_what_a_grammar_cannot_keep_to_is_refused_afterwards(schema, bad, good):
    refused, done = results(only(schema), {"v": bad}, {"v": good})
    assert (refused.startswith("Error: bad arguments for act: v: "), done) == (True, "done")


def test_a_methods_pattern_may_look_ahead():
    class Named(etude.Env):
        def prompt(self):
            return "Go."

        @etude.tool
        def act(self, v: Annotated[str, pydantic.Field(pattern="^(?!admin)")]):
            return "done"

    policy = etude.ScriptedPolicy([("act", {"v": "admin"}), ("act", {"v": "ann"})])
    [[episode]] = etude.roll_out(Named, [{}], policy, group_size=1)
    assert [step.error for step in episode.steps] == [True, False]


def chain(length):
    links = {f"d{n}": record(a={"$ref": f"#/$defs/d{n + 1}"}, b={"$ref": f"#/$defs/d{n + 1}"}) for n in range(length)}
    return only({"anyOf": [WHOLE, {"$ref": "#/$defs/d0"}]}) | {"$defs": links}


@pytest.mark.parametrize(
    "schema",
    [
        only({"$ref": "#/$defs/missing"}),
        only({"$ref": "other.json"}),
        only({"type": "int", "required": True, "minimum": "1"}),
        only({"anyOf": [WHOLE, {"$ref": "#/properties/v"}]}),
        only(WHOLE) | {"allOf": [{"anyOf": [record(**{f"{side}{n}": WHOLE}) for side in "ab"]} for n in range(12)]},
        chain(200),
    ],
)
def test_a_broken_or_huge_schema_still_lets_a_call_through(schema):
    assert results(schema, {"v": 1}) == ["done"]
    assert all(can_write(syntax, grammar_of(syntax, schema), schema, {"v": 1}) for syntax in SYNTAXES.values())


def test_the_prompt_and_a_mask_reach_the_parameters_of_a_composed_root():
    schema, _, _ = CASES["tagged"]
    assert Terse().describe(tools_of(schema)) == 'Tools:\nact(do: "add"|"undo", n?: int) Acts.'
    for syntax in SYNTAXES.values():
        matcher = grammar_of(syntax, schema, {"act": {"n": ArgumentMask((5,))}})
        assert [can_write(syntax, matcher, schema, {"do": "add", "n": n}) for n in (5, 6)] == [True, False]
    env = outside(schema, allowed=lambda self, tool, argument: [5] if argument == "n" else None)
    [[episode]] = etude.roll_out(env, [{}], etude.ScriptedPolicy([("act", {"do": "add", "n": 6})]), group_size=1)
    assert "not allowed in this turn" in episode.steps[0].result


@pytest.mark.parametrize("family", ["Qwen3", "Qwen3.5", "Gemma 4", "LFM2 and 2.5", "Mistral 3", "gpt-oss"])
def test_a_makers_template_shows_every_parameter_and_its_grammar_compiles(tmp_path, family):
    renderer = renderer_of(FAMILIES[family].make(tmp_path))
    for name, (schema, _, _) in CASES.items():
        renamed = json.loads(json.dumps(schema).replace('"n"', '"rare_name"').replace('"mail"', '"rare_name"'))
        tools = tools_of(renamed)
        prompt = renderer.template.text(renderer.template.opening([{"role": "user", "content": "?"}], tools))
        assert ("rare_name" in prompt) == ("rare_name" in signature_of(renamed).parameters), name
        assert renderer.grammars.start(renderer.grammar(tools, False, Form())).mask().any(), name


def test_a_model_is_led_to_the_one_valid_call(model):
    schema = {"allOf": [{"$ref": "#/$defs/A"}], "$defs": {"A": only({"const": "red"})}}
    [[episode]] = etude.roll_out(outside(schema), [{}], model, group_size=1, max_turns=1)
    assert [(step.arguments, step.result) for step in episode.steps] == [({"v": "red"}, "done")]


@pytest.mark.parametrize(
    ("schema", "kind", "words"),
    [
        (only(TEXT | {"pattern": "(?=a)"}), "loose_grammar", "cannot keep to its pattern"),
        (only({"type": "int"}), "invalid_schema", "$.properties.v.type"),
        (only({"allOf": [TEXT, WHOLE]}), "impossible_schema", "No arguments fit"),
    ],
)
def test_check_names_the_tool_whose_schema_is_at_fault(model, schema, kind, words):
    [finding] = [found for found in etude.check(outside(schema), [{}], model=str(model)).findings if found.kind == kind]
    assert "the tool act" in finding.message and words in finding.message


def test_check_builds_the_grammars_and_names_the_tool_that_has_none(model, monkeypatch):
    start = Grammars.start
    monkeypatch.setattr(Grammars, "start", lambda self, grammar: start(self, grammar.replace('"act("', "undefined")))
    findings = etude.check(outside(only(TEXT)), [{}], model=str(model)).findings
    assert ["the tool act" in finding.message for finding in findings if finding.kind == "bad_grammar"] == [True]
