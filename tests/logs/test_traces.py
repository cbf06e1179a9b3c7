"""A trace gives the same episode in every export, and wherever among its spans the parts of a call lie."""

import json

import pytest

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": "weather", "description": "Looks up.", "parameters": SCHEMA}}]
CITIES = {"a": "Oslo", "b": "Lima"}
SYSTEM = {"role": "system", "content": "Be brief."}
USER = {"role": "user", "content": "Weather?"}
CALLS = [{"id": id, "name": "weather", "arguments": json.dumps({"city": city})} for id, city in CITIES.items()]
CALLING = {"role": "assistant", "tool_calls": CALLS}
RESULTS = [{"role": "tool", "tool_call_id": id, "content": f"rain in {city}"} for id, city in CITIES.items()]
ANSWER = {"role": "assistant", "content": "Rain."}
FIRST = [SYSTEM, USER]
SECOND = [*FIRST, CALLING, *RESULTS]
NOW = 1_750_000_000


def span(id, start, attributes, parent=None, seconds=1, trace="t", name="span"):
    return {
        "trace": trace,
        "id": id,
        "parent": parent,
        "name": name,
        "start": NOW + start,
        "end": NOW + start + seconds,
        "attributes": attributes,
    }


def genai(asked=None, reply=None, tools=TOOLS, operation="chat", **more):
    values = {"input.messages": asked, "output.messages": reply and [reply], "tool.definitions": tools}
    attributes = {f"gen_ai.{name}": json.dumps(value) for name, value in values.items() if value}
    more = {f"gen_ai.response.{name}": value for name, value in more.items()}
    return attributes | more | {"gen_ai.operation.name": operation, "gen_ai.usage.input_tokens": 10}


def openinference(asked, reply):
    attributes = {"openinference.span.kind": "LLM"}
    for side, messages in ("input", asked), ("output", [reply]):
        for place, message in enumerate(messages):
            prefix = f"llm.{side}_messages.{place}.message."
            attributes |= {prefix + name: value for name, value in message.items() if name != "tool_calls"}
            for index, call in enumerate(message.get("tool_calls", ())):
                fields = {"id": call["id"], "function.name": call["name"], "function.arguments": call["arguments"]}
                attributes |= {f"{prefix}tool_calls.{index}.tool_call.{name}": value for name, value in fields.items()}
    return attributes | {"llm.tools.0.tool.json_schema": json.dumps(TOOLS[0]), "llm.token_count.prompt": 10}


def runs(start=2, parent=None, with_ids=True):
    """The second call's tool starts first."""
    return [
        span(
            f"run-{id}",
            start + (id == "a") / 10,
            {
                "gen_ai.operation.name": "execute_tool",
                "gen_ai.tool.name": "weather",
                "gen_ai.tool.call.arguments": json.dumps({"city": city}),
                "gen_ai.tool.call.result": f"rain in {city}",
                **({"gen_ai.tool.call.id": id} if with_ids else {}),
            },
            parent,
            seconds=0.5,
        )
        for id, city in CITIES.items()
    ]


def otlp(spans):
    def pair(key, value):
        padding = {"stringValue": None, "intValue": None}  # as a columnar store leaves it
        return {"key": key, "value": padding | {"intValue" if isinstance(value, int) else "stringValue": str(value)}}

    listed = [
        {
            "traceId": s["trace"],
            "spanId": s["id"],
            "parentSpanId": s["parent"],
            "name": s["name"],
            "startTimeUnixNano": str(int(s["start"] * 1e9)),
            "endTimeUnixNano": str(int(s["end"] * 1e9)),
            "attributes": [pair(*item) for item in s["attributes"].items()],
            "droppedAttributesCount": s.get("dropped", 0),
        }
        for s in spans
    ]
    return [{"resourceSpans": [{"scopeSpans": [{"spans": listed}]}]}]


def jaeger(spans):
    listed = [
        {
            "traceID": s["trace"],
            "spanID": s["id"],
            "operationName": s["name"],
            "references": [{"refType": "CHILD_OF", "traceID": s["trace"], "spanID": s["parent"]}]
            if s["parent"]
            else [],
            "startTime": int(s["start"] * 1e6),
            "duration": int((s["end"] - s["start"]) * 1e6),
            "tags": [{"key": key, "type": "string", "value": value} for key, value in s["attributes"].items()],
        }
        for s in spans
    ]
    return [{"data": [{"traceID": "t", "spans": listed, "processes": {}}], "errors": None}]


def phoenix(spans):
    """Rows of its data frame, in which each list of messages is a column."""
    rows = []
    for s in spans:
        row = {"context.trace_id": s["trace"], "context.span_id": s["id"], "parent_id": s["parent"]}
        row |= {"start_time": s["start"] * 1000, "end_time": s["end"] * 1000}
        for key, value in s["attributes"].items():
            if key == "openinference.span.kind":
                row["span_kind"] = value
            elif "_messages." in key:
                _, column, place, name = key.split(".", 3)
                messages = row.setdefault(f"attributes.llm.{column}", [])
                messages += [{} for _ in range(int(place) + 1 - len(messages))]
                messages[int(place)][name] = value
            else:
                row[f"attributes.{key}"] = value
        rows.append(row)
    return rows


def require_whole(counts, episodes, prompt_tokens=20):
    [episode] = episodes
    assert (counts.skipped, counts.missing, episode.tools) == (0, {}, TOOLS)
    assert sorted((step.turn, step.arguments["city"], step.result) for step in episode.steps) == [
        (0, "Lima", "rain in Lima"),
        (0, "Oslo", "rain in Oslo"),
    ]
    assert [m["content"] for m in episode.messages if m["role"] != "tool"] == ["Be brief.", "Weather?", "", "Rain."]
    assert episode.prompt_tokens == prompt_tokens


@pytest.mark.parametrize("export", [otlp, jaeger, phoenix])
@pytest.mark.parametrize("convention", [genai, openinference])
def test_a_call_in_a_span_and_its_descendant_counts_once_in_every_export(episodes_of, export, convention):
    spans = []
    for start, asked, reply in (0, FIRST, CALLING), (5, SECOND, ANSWER):
        spans.append(span(f"outer{start}", start, genai(asked, reply)))
        spans.append(span(f"retry{start}", start + 0.1, {}, f"outer{start}", 0.8))
        spans.append(span(f"inner{start}", start + 0.2, convention(asked, reply), f"retry{start}", 0.5))
    counts, episodes = episodes_of(export([*reversed(spans), *runs(), spans[0]]))
    require_whole(counts, episodes)
    assert episodes[0].seconds == pytest.approx(1, abs=0.01)


def without_arguments(message):
    return message | {"tool_calls": [{"id": call["id"], "name": call["name"]} for call in message["tool_calls"]]}


EMPTY = {"role": "assistant", "content": ""}
LAYOUTS = {
    "input above, reply below": [
        span("1", 0, genai(FIRST)),
        span("2", 0, genai(None, CALLING, None), "1"),
        span("3", 5, genai(None, ANSWER)),
        span("4", 5, genai(SECOND, None, None), "3"),
    ],
    "tools and instructions on the agent": [
        span("0", 0, genai(operation="invoke_agent") | {"gen_ai.system_instructions": "Be brief."}, seconds=9),
        span("1", 0, genai([USER], CALLING, None), "0"),
        span("2", 5, genai(SECOND[1:], ANSWER, None), "0"),
    ],
    "content on the agent and the tools alone": [
        span("0", 0, genai(FIRST, ANSWER, operation="invoke_agent"), seconds=9),
        span("1", 0, genai(tools=None), "0"),
        *runs(parent="0"),
        span("2", 5, genai(tools=None), "0"),
    ],
    "one span around the whole loop": [
        span("0", 0, genai(FIRST, ANSWER), seconds=9),
        span("1", 0, genai(FIRST, CALLING), "0"),
        span("2", 5, genai(SECOND, ANSWER), "0"),
    ],
    "a span that stayed open": [
        span("1", 0, genai(FIRST, CALLING), seconds=9),
        span("2", 5, genai(SECOND, ANSWER), "1"),
    ],
    "arguments in the tools' spans": [
        span("1", 0, genai(FIRST, without_arguments(CALLING))),
        *runs(),
        span("2", 5, genai([*FIRST, without_arguments(CALLING), *RESULTS], ANSWER)),
    ],
    "calls in the tools' spans": [
        span("1", 0, genai(FIRST, EMPTY)),
        *runs(),
        span("2", 5, genai([*FIRST, EMPTY, *RESULTS], ANSWER)),
    ],
    "calls in the next input": [span("1", 0, genai(FIRST, EMPTY)), span("2", 5, genai(SECOND, ANSWER))],
    "calls left out of the next input": [
        span("1", 0, genai(FIRST, CALLING)),
        span("2", 5, genai([*FIRST, EMPTY, *RESULTS], ANSWER)),
    ],
    "results in spans without ids": [
        span("1", 0, genai(FIRST, CALLING)),
        *runs(with_ids=False),
        span("2", 5, genai(None, ANSWER)),
    ],
    "only new messages": [span("1", 0, genai(FIRST, CALLING)), *runs(), span("2", 5, genai(RESULTS, ANSWER))],
    "an input that breaks off": [
        span("1", 0, genai(FIRST, CALLING)),
        *runs(),
        span("2", 5, genai(None, ANSWER) | {"gen_ai.input.messages": json.dumps(SECOND)[:99]}),
    ],
    "two tracers side by side": [
        span("1", 0, genai(FIRST, CALLING, None), name="framework"),
        span("2", 0.1, openinference(FIRST, CALLING), seconds=0.5, name="client"),
        span("3", 5, genai(SECOND, ANSWER, None), name="framework"),
        span("4", 5.1, openinference(SECOND, ANSWER), seconds=0.5, name="client"),
    ],
    "two tracers in traces of their own": [
        span("1", 0.1, genai(FIRST, CALLING, id="r1"), trace="a"),
        span("2", 0, genai(FIRST, CALLING, id="r1")),
        span("3", 5, genai(SECOND, ANSWER, id="r2")),
        span("4", 5.1, genai(SECOND, ANSWER, id="r2"), trace="z"),
    ],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_parts_of_a_call_come_together_from_any_spans(episodes_of, layout):
    require_whole(*episodes_of(otlp(LAYOUTS[layout])))


@pytest.mark.parametrize("ids", [("r1", "r2"), ("", "")])
def test_two_samples_that_agree_stay_two(episodes_of, ids):
    spans = [span(str(place), 0, genai(FIRST, ANSWER, id=id)) for place, id in enumerate(ids)]
    assert episodes_of(otlp(spans))[0].imported == 2


def test_an_agent_inside_a_tool_is_an_episode_of_its_own(episodes_of):
    inner = span("inner", 2.2, genai([USER | {"content": "Look outside."}], ANSWER, None), "run-a", 0.1)
    spans = [span("1", 0, genai(FIRST, CALLING)), *runs(), inner, span("2", 5, genai(None, ANSWER))]
    counts, (nested, main) = episodes_of(otlp(spans))
    require_whole(counts, [main])
    assert [message["content"] for message in nested.messages] == ["Look outside.", "Rain."]


@pytest.mark.parametrize(
    ("attributes", "dropped", "cause"),
    [
        (openinference(SECOND, ANSWER), 3, "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT"),
        (openinference([USER | {"content": "__REDACTED__"}], ANSWER), 0, "capture of content"),
        (genai([{"role": "user", "parts": [{"type": "text"}]}], ANSWER), 0, "capture of content"),
        (genai(), 0, "capture of content"),
        (genai(None, ANSWER), 0, "no input"),
    ],
    ids=range(5),
)
def test_a_call_whose_input_is_lost_is_named_and_never_trained(episodes_of, attributes, dropped, cause):
    lost = span("1", 0, attributes, trace="lost") | {"dropped": dropped}
    counts, _ = episodes_of(otlp([lost, span("2", 9, genai(FIRST, ANSWER))]))
    assert (counts.imported, counts.skipped, cause in counts.faults[0]) == (1, 1, True)


def test_langsmiths_runs_of_a_wrapped_client_with_their_thread_and_feedback(episodes_of):
    def run(id, start, asked, reply):
        outputs = {"choices": [{"message": reply}], "usage_metadata": {"input_tokens": 10}}
        times = {"start_time": f"2025-06-01T00:00:0{start}", "end_time": f"2025-06-01T00:00:0{start + 1}"}
        inputs = {"messages": asked, "tools": TOOLS}
        ids = {"id": id, "trace_id": "root", "parent_run_id": "root", "session_id": "the project's"}
        return ids | times | {"run_type": "llm", "inputs": inputs, "outputs": outputs}

    root = {
        "id": "root",
        "trace_id": "root",
        "run_type": "chain",
        "extra": {"metadata": {"thread_id": "ticket-7"}},
        "feedback_stats": {"reward": {"n": 2, "avg": 0.5}},
        "child_runs": [run("2", 5, SECOND, ANSWER), run("1", 0, FIRST, CALLING)],
    }
    counts, episodes = episodes_of([root])
    require_whole(counts, episodes)
    assert (episodes[0].id, episodes[0].reward) == ("ticket-7", 0.5)
