"""A log reads the same after a data set or a columnar store has held it, and what it lacks is counted."""

import json

import pytest

import etude
from etude.core.policy import meaning_of


def tool(name, **properties):
    parameters = {"type": "object", "properties": properties, "required": list(properties)[:1]}
    return {"type": "function", "function": {"name": name, "description": f"Does {name}.", "parameters": parameters}}


def row(number, tool, arguments, **more):
    call = {"id": "c", "type": "function", "function": {"name": tool["function"]["name"], "arguments": arguments}}
    messages = [
        {"role": "user", "content": f"Question {number}?"},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": "done"},
        {"role": "assistant", "content": "Done."},
    ]
    return {"messages": messages, "tools": [tool], **more}


PLACE = {"type": "object", "properties": {"city": {"type": "string"}}}
ROWS = [
    row(0, tool("weather", place=PLACE, size={"type": "integer"}), {"place": {"city": "Oslo"}, "size": 2}, task_id=7),
    row(1, tool("convert", size={"type": "number", "minimum": 0.5}), {"size": 2.5}, reward=1),
    row(2, tool("note", text={"type": "string"}, place={"type": "object"}), {"text": None, "place": {"zip": "1"}}),
]


def essence(episodes):
    """A store doesn't keep the order of an object's fields."""
    return [(list(map(meaning_of, e.messages)), e.tools, e.task, e.reward) for e in episodes]


def each_as_text(value):
    return [json.dumps(item) for item in value]


def columns(items):
    return {name: [item.get(name) for item in items] for name in {name for item in items for name in item}}


def with_calls(change):
    def changed(messages):
        return [m | {"tool_calls": change(m["tool_calls"])} if "tool_calls" in m else m for m in messages]

    return changed


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("tools", json.dumps),
        ("tools", each_as_text),
        ("tools", lambda tools: json.dumps(json.dumps(tools))),
        ("tools", lambda tools: tools[0]),
        ("tools", lambda tools: [{"function": json.dumps(tools[0]["function"])}]),
        (
            "tools",
            lambda tools: [t["function"] | {"parameters": json.dumps(t["function"]["parameters"])} for t in tools],
        ),
        ("tools", columns),
        ("messages", json.dumps),
        ("messages", each_as_text),
        ("messages", columns),
        ("messages", with_calls(json.dumps)),
        ("messages", with_calls(each_as_text)),
    ],
    ids=range(12),
)
def test_a_field_reads_the_same_as_json_text(episodes_of, name, change):
    counts, episodes = episodes_of([record | {name: change(record[name])} for record in ROWS])
    assert (counts.skipped, counts.missing, essence(episodes)) == (0, {}, essence(episodes_of(ROWS)[1]))


@pytest.mark.parametrize("as_parquet", [False, True], ids=["json", "parquet"])
def test_rows_lose_a_columnar_stores_padding(episodes_of, tmp_path, as_parquet):
    import pyarrow.parquet

    records = [ROWS[0] | {"episode_id": 1}, *ROWS[1:], {"episode_id": 1, "success": True}]
    table = pyarrow.Table.from_struct_array(pyarrow.array(records))
    [call] = table.to_pylist()[0]["messages"][1]["tool_calls"]
    assert json.dumps(call["function"]["arguments"], sort_keys=True) == json.dumps(
        {"place": {"city": "Oslo", "zip": None}, "size": 2.0, "text": None}
    )
    if as_parquet:
        pyarrow.parquet.write_table(table, tmp_path / "log.parquet")
    else:  # as pandas leaves them: an empty cell is NaN, and its column holds floats
        rows = table.to_pylist()
        for each in rows:
            each |= {name: float(each[name] or "nan") for name in ("task_id", "episode_id", "reward")}
        (tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, rows)))
    counts = etude.import_logs(tmp_path, tmp_path / "out")
    episodes = list(etude.read_episodes(tmp_path / "out"))
    assert (counts.skipped, essence(episodes)) == (0, essence(episodes_of(records)[1]))
    assert (episodes[0].task_id, episodes[0].success, episodes[2].steps[0].arguments["text"]) == ("7", True, None)


def test_a_field_of_arrows_json_type_is_parsed(tmp_path):
    import pyarrow.parquet

    roles = pyarrow.array(["user", "assistant"])
    contents = pyarrow.array(['[{"type": "text", "text": "Hi"}]', '"Hello"'], pyarrow.json_())
    messages = pyarrow.ListArray.from_arrays(
        [0, 2], pyarrow.StructArray.from_arrays([roles, contents], ["role", "content"])
    )
    pyarrow.parquet.write_table(pyarrow.table({"messages": messages}), tmp_path / "log.parquet")
    (tmp_path / "cut.parquet").write_bytes((tmp_path / "log.parquet").read_bytes()[:-9])
    counts = etude.import_logs(tmp_path, tmp_path / "out")
    assert [message["content"] for message in next(etude.read_episodes(tmp_path / "out")).messages] == ["Hi", "Hello"]
    assert (counts.skipped, "cannot be read as Parquet" in counts.faults[0]) == (1, True)


def test_nulls_that_were_meant_stay(episodes_of):
    optional = tool("find", words={"type": "string"}, limit={"enum": [1, None], "default": None})
    _, [episode] = episodes_of([row(0, optional, {"words": "fox", "limit": None})])
    assert (episode.tools, episode.steps[0].arguments) == ([optional], {"words": "fox", "limit": None})


def test_tools_that_cannot_be_read_are_named(episodes_of):
    counts, _ = episodes_of([ROWS[0] | {"tools": str(ROWS[0]["tools"])}, ROWS[1] | {"tools": [{"description": "?"}]}])
    assert [fault.partition(": ")[2][:26] for fault in counts.faults] == [
        "its tools are text that is",
        "tool 1 has no name",
    ]
    assert counts.missing == {"schemas": 2}


def test_what_is_missing_is_said_by_the_import_and_before_training(command, tmp_path, caplog):
    no_result = ROWS[1] | {"messages": [m for m in ROWS[1]["messages"] if m["role"] != "tool"]}
    records = [ROWS[0] | {"tools": None}, no_result, row(3, tool("note", text={"type": "string"}), None), ROWS[2]]
    (tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, records)))
    _, printed, _ = command("import", "logs", "log.jsonl", "--out", "out.jsonl")
    assert list(etude.read_episodes("out.jsonl"))[2].messages[1]["weight"] == 0
    with pytest.raises(etude.EtudeError, match="Only a local model"):  # so no model has been loaded
        etude.train(from_logs="out.jsonl", model="openai:big", steps=0)
    for gap in "a tool is called whose schema", "a call's arguments are not", "a call's result is not":
        assert f"In 1 of 4 episodes, {gap}" in printed
        assert f"In 1 of 4 episodes, {gap}" in caplog.text


USE = {"type": "tool_use", "id": "toolu_1", "name": "weather", "input": {"city": "Oslo"}}
THOUGHTS = [{"type": "thinking", "thinking": "Hm.", "signature": "s"}, {"type": "redacted_thinking", "data": "x"}]
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
RESULT = {
    "type": "tool_result",
    "tool_use_id": "toolu_1",
    "is_error": True,
    "content": [{"type": "text", "text": "Down"}],
}
ASKED = [
    {"role": "user", "content": "Weather?"},
    {"role": "assistant", "content": [*THOUGHTS, USE]},
    {"role": "user", "content": [RESULT]},
]
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
REQUEST = {
    "model": "claude",
    "system": [{"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}],
    "tools": [{"name": "weather", "input_schema": SCHEMA}, {"type": "web_search_20250305", "name": "web_search"}],
}
USAGE = {"input_tokens": 2, "cache_read_input_tokens": 30, "cache_creation_input_tokens": None, "output_tokens": 5}


def anthropic(asked, content, stop_reason="end_turn"):
    response = {"type": "message", "role": "assistant", "content": content, "stop_reason": stop_reason, "usage": USAGE}
    return {"request": REQUEST | {"messages": asked}, "response": response}


def streamed(record):
    events = [{"type": "message_start", "message": record["response"] | {"content": [], "stop_reason": None}}]
    for index, block in enumerate(record["response"]["content"]):
        pieces = []
        if block["type"] == "tool_use":
            text = json.dumps(block["input"])
            pieces = [{"type": "input_json_delta", "partial_json": piece} for piece in ("", text[:4], text[4:])]
            block = block | {"input": {}}
        elif block["type"] == "text":
            pieces = [{"type": "text_delta", "text": letter} for letter in block["text"]]
            block = block | {"text": ""}
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events += [{"type": "content_block_delta", "index": index, "delta": piece} for piece in pieces]
    events.append({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 5}})
    return record | {"response": "".join(f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in events)}


@pytest.mark.parametrize(
    "stored",
    [lambda record: record, streamed, lambda record: {name: json.dumps(body) for name, body in record.items()}],
    ids=["objects", "stream", "text"],
)
def test_anthropics_messages(episodes_of, stored):
    cited = [{"type": "text", "text": "It is "}, {"type": "text", "text": "down", "citations": [{"type": "page"}]}]
    records = [anthropic(ASKED[:1], ASKED[1]["content"], "tool_use"), anthropic(ASKED, cited)]
    counts, [episode] = episodes_of(map(stored, records))
    assert [m["content"] for m in episode.messages] == ["Be brief.", "Weather?", "", "Down", "It is down"]
    assert [(s.tool, s.arguments, s.error) for s in episode.steps] == [("weather", {"city": "Oslo"}, True)]
    assert [tool["function"]["parameters"] for tool in episode.tools] == [SCHEMA]
    assert (episode.prompt_tokens, episode.completion_tokens, episode.policy) == (64, 10, "claude")
    assert (counts.skipped, counts.missing) == (0, {})


def test_lists_of_blocks_as_text_and_an_answer_that_looks_like_one(episodes_of):
    as_text = [m if isinstance(m["content"], str) else m | {"content": json.dumps(m["content"])} for m in ASKED]
    answer = '[{"type": "text", "text": "A block"}]'
    _, (first, second) = episodes_of([{"messages": as_text}, {"messages": ASKED[:1], "response": answer}])
    assert ([(step.arguments, step.result) for step in first.steps], second.answer) == (
        [(USE["input"], "Down")],
        answer,
    )


def test_a_model_never_learns_a_mark_or_a_turn_that_was_cut_short(episodes_of):
    searched = [
        {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {"query": "Oslo"}},
        {"type": "web_search_tool_result", "tool_use_id": "s", "content": []},
        {"type": "text", "text": "Rain."},
    ]
    with_image = [*ASKED[:2], {"role": "user", "content": [RESULT | {"content": [IMAGE]}]}]
    records = [anthropic(ASKED[:1], searched), anthropic(with_image, searched[2:], "max_tokens")]
    counts, (first, second) = episodes_of(records)
    assert (first.answer, second.steps[0].result, second.messages[-1]["weight"]) == ("Rain.", "[image]", 0)
    assert counts.missing == {"parts": 2}


def test_a_tools_own_data_is_not_taken_for_parts(episodes_of):
    table = [{"type": "text", "name": "title"}, {"type": "image", "name": "cover"}]
    messages = [*ROWS[0]["messages"][:2], {"role": "tool", "tool_call_id": "c", "content": table}]
    assert json.loads(episodes_of([{"messages": messages}])[1][0].steps[0].result) == table


def test_fields_that_only_look_like_a_request_or_a_body(episodes_of):
    answer = json.dumps({"success": True, "choices": ["tea", "coffee"], "role": "guest"})
    whole = ROWS[0] | {"output": ROWS[0]["messages"][-1], "episode_id": "e"}
    feedback = {"episode_id": "e", "input": "Question 0?", "output": "Done.", "reward": 1}
    counts, (first, second) = episodes_of([{"messages": ASKED[:1], "response": answer}, whole, feedback])
    assert (counts.skipped, first.answer, first.success, second.turns, second.reward) == (0, answer, None, 2, 1)


def test_fields_of_arrows_json_type_that_pandas_has_left_as_text(episodes_of):
    def as_stored(record):
        messages = [message | {"content": json.dumps(message["content"])} for message in record["request"]["messages"]]
        schema = SCHEMA | {"properties": json.dumps(SCHEMA["properties"]), "type": '"object"'}
        request = record["request"] | {"messages": messages, "tools": [{"name": "weather", "input_schema": schema}]}
        return {
            "request": request,
            "response": record["response"] | {"content": each_as_text(record["response"]["content"])},
        }

    records = [anthropic(ASKED[:1], ASKED[1]["content"]), anthropic(ASKED, [{"type": "text", "text": "Down."}])]
    counts, episodes = episodes_of(map(as_stored, records))
    assert (counts.imported, essence(episodes)) == (1, essence(episodes_of(records)[1]))
