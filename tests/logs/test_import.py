import gzip
import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import etude
from etude.storage.readers import stream
from tests.storage.damage import damaged, nested, spliced
from tests.storage.test_episodes import EPISODE


def calling(id="c1", arguments='{"words": "fox"}'):
    return {
        "role": "assistant",
        "content": None,
        "tool_calls": [{"id": id, "function": {"name": "search", "arguments": arguments}}],
    }


def chat(question="Which café?", answer="That one.", id="c1"):
    result = {"role": "tool", "tool_call_id": id, "content": "found"}
    return [{"role": "user", "content": question}, calling(id), result, {"role": "assistant", "content": answer}]


def as_lines(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


@pytest.fixture
def imported(tmp_path):
    def read(content):
        content = content if isinstance(content, bytes | str) else as_lines(content)
        (tmp_path / "log").write_bytes(content if isinstance(content, bytes) else content.encode())
        counts = etude.import_logs(tmp_path / "log", tmp_path / "out.jsonl", force=True)
        assert sorted(file.name for file in tmp_path.iterdir()) == ["log", "out.jsonl"]
        return counts, list(etude.read_episodes(tmp_path / "out.jsonl"))

    return read


RECORDS = [{"messages": chat(f"Café {n}?"), "reward": n} for n in range(3)]


@pytest.mark.parametrize(
    "content",
    [
        gzip.compress(as_lines(RECORDS).encode()),
        as_lines(RECORDS).replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        as_lines(RECORDS).replace("\n", "\r").encode("utf-16"),
        f"```json\n{as_lines(RECORDS)}```",
        json.dumps(RECORDS),
        "".join(map(json.dumps, RECORDS)),
        json.dumps(RECORDS, indent=2),
        "[\n" + ",\n".join(map(json.dumps, RECORDS)) + "\n]",
        "\n".join(json.dumps(record, indent=1) for record in RECORDS),
    ],
    ids=range(9),
)
def test_a_log_reads_the_same_however_it_was_saved(imported, content):
    counts, episodes = imported(content)
    assert (counts.imported, counts.skipped, counts.tool_calls) == (3, 0, 3)
    assert [(e.messages[0]["content"], e.reward) for e in episodes] == [(f"Café {n}?", n) for n in range(3)]


def test_an_array_over_the_record_limit_streams(imported, monkeypatch):
    monkeypatch.setattr(stream, "MAX_RECORD_CHARS", 2**19)
    counts, _ = imported(json.dumps([{"messages": chat(f"{n} " * 9000)} for n in range(99)]))
    assert (counts.imported, counts.skipped) == (99, 0)


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (b'{"messages": [{"role": "us', "line 4: cut off"),
        (b"\xff\xfe\xfd{}", "line 4: not UTF-8"),
        (b"7", "not an object"),
        (b'{"text": "hi"}', "no `messages`"),
        (b'{"messages": [{"role": "user", "content": "hi"}]}', "no turn"),
        (b'{"messages": [{"role": "assistant", "tool_calls": [{}]}]}', "no name"),
        (b'{"messages": [], "choices": [3]}', "malformed"),
        (b'{"a":' * 9000, "nested too deeply"),
        (b'{"episode_id": "gone", "reward": 1}', "feedback on 'gone'"),
        (json.dumps({"messages": chat(), "task": nested(220)}).encode(), "nested deeper"),
        (json.dumps(EPISODE | {"components": {"a": float("nan")}}).encode(), "line 4: its components.a must be"),
    ],
    ids=range(11),
)
def test_what_cannot_be_read_is_counted_and_named(imported, bad, cause):
    counts, _ = imported(as_lines(RECORDS).encode() + bad)
    assert (counts.imported, counts.skipped, cause in counts.faults[0]) == (3, 1, True)


def test_numbers_too_large_to_add_up_are_left_out(imported):
    spent = {"usage": {"prompt_tokens": 1.7e308}, "reward": 1.7e308}
    counts, [episode] = imported([{"messages": chat()[:n], **spent} for n in (2, 4)])
    assert (episode.prompt_tokens, episode.reward, "its reward 1.7e+308" in counts.faults[0]) == (0, None, True)


def test_a_log_that_breaks_off_or_starts_late_keeps_the_rest(imported):
    assert imported(gzip.compress(as_lines(RECORDS).encode())[:-6])[0].imported == 3
    assert imported(as_lines(RECORDS)[13:])[0].imported == 2
    counts, _ = imported(json.dumps(RECORDS, indent=1)[:-40])
    assert (counts.imported, counts.skipped) == (2, 1)


def test_parts_object_arguments_and_a_result_with_no_call(imported):
    asked = {"role": "user", "content": [{"type": "text", "text": "See"}, {"type": "image_url", "image_url": {}}]}
    stray = {"role": "tool", "tool_call_id": "other", "content": "?"}
    result = {"role": "tool", "tool_call_id": "c1", "content": [1, 2]}
    counts, [episode] = imported([{"messages": [asked, calling(arguments={"words": "fox"}), stray, result]}])
    assert [message["content"] for message in episode.messages] == ["See\n[image_url]", "", "[1, 2]"]
    assert (episode.steps[0].arguments, episode.reward) == ({"words": "fox"}, None)
    assert (counts.skipped, counts.faults[0].endswith("line 1: message 3 is a result with no call")) == (1, True)


def test_snapshots_merge_in_any_order_and_tries_of_a_task_stay_apart(imported):
    first = chat()
    second = chat(answer="This one.")
    other = chat("Who?")
    snapshots = [first, other[:2], first[:2], second[:2], other, second, second]
    counts, episodes = imported([{"messages": m, "usage": {"completion_tokens": 5}} for m in snapshots])
    assert (counts.merged, counts.tasks) == (3, 2)
    assert [(e.answer, e.completion_tokens) for e in episodes] == [
        ("That one.", 10),
        ("This one.", 10),
        ("This one.", 5),
        ("That one.", 10),
    ]
    assert len({episode.id for episode in episodes}) == 4


def test_episodes_with_different_ids_never_merge_and_a_repeat_under_one_id_does(imported):
    records = [{"messages": chat()[:2], "episode_id": "a"}, *[{"messages": chat(), "episode_id": "b", "cost": 2}] * 2]
    _, episodes = imported([{"episode_id": "a", "success": False}, *records])
    assert [(e.id, e.reward, e.cost) for e in episodes] == [("a", 0, None), ("b", None, 2)]


def test_feedback_goes_to_the_kept_try_and_to_episodes_that_were_imported_before(imported, tmp_path):
    tries = [{"messages": m, "episode_id": "e"} for m in (chat(id="dropped")[:2], chat())]
    assert [e.reward for e in imported([*tries, {"episode_id": "e", "reward": 1}])[1]] == [None, 1]
    again = (tmp_path / "out.jsonl").read_text() + as_lines([{"episode_id": "e", "success": False}])
    assert [(e.reward, e.success) for e in imported(again)[1]] == [(0, False), (1, None)]


def test_requests_with_worked_examples_are_grouped_by_their_own_question(imported):
    asked = [[*chat("An example"), *chat(question)] for question in "aab"]
    records = [{"messages": m[:n], "choices": [{"message": m[n]}]} for m in asked for n in (5, 7)]
    counts, _ = imported(records)
    assert (counts.imported, counts.tasks) == (3, 2)


def test_bare_conversations_and_nulls_over_metadata(imported):
    assert imported(json.dumps([chat(), chat("Who?")], indent=2))[0].imported == 2
    assert imported([{"messages": chat(), "reward": None, "metadata": {"reward": 3}}])[1][0].reward == 3


def test_spans_in_the_current_convention(imported):
    def span(start, asked, reply):
        values = {"input.messages": asked, "output.messages": [{"role": "assistant", "parts": [reply]}]}
        attributes = [{"key": f"gen_ai.{k}", "value": {"stringValue": json.dumps(v)}} for k, v in values.items()]
        return {"traceId": "t", "startTimeUnixNano": str(start), "attributes": attributes}

    call = {"type": "tool_call", "id": "c", "name": "search", "arguments": {"words": "fox"}}
    user = {"role": "user", "parts": [{"type": "text", "content": "Which?"}]}
    result = {"role": "tool", "parts": [{"type": "tool_call_response", "id": "c", "response": {"n": 1}}]}
    spans = [
        span(2, [user, {"role": "assistant", "parts": [call]}, result], {"type": "text", "content": "One."}),
        span(1, [user], call),
    ]
    _, [episode] = imported([{"resourceSpans": [{"scopeSpans": [{"spans": [one]}]}]} for one in spans])
    assert (episode.steps[0].arguments, episode.steps[0].result, episode.answer) == (
        {"words": "fox"},
        '{"n": 1}',
        "One.",
    )


def test_no_log_is_overwritten_and_nothing_readable_is_an_error(command):
    for name in "a.jsonl", "b.jsonl":
        Path(name).write_text(as_lines(record | {"task_id": "t"} for record in RECORDS))
    Path("empty.jsonl").write_text("\n")
    for source, out in ("a.jsonl", "a.jsonl"), ("a.jsonl", "b.jsonl"), ("empty.jsonl", "c.jsonl"), ("lost", "c.jsonl"):
        assert command("import", "logs", source, "--out", out)[0] == 2
    assert (Path("b.jsonl").read_text() == Path("a.jsonl").read_text(), Path("c.jsonl").exists()) == (True, False)


@pytest.mark.parametrize(
    ("name", "episodes", "tasks", "calls", "rewarded"),
    [
        ("openai_chat.jsonl", 1, 1, 13, 1),
        ("tau_bench_airline.json", 20, 5, 134, 20),
        ("otel_langchain.json", 1, 1, 2, 0),
        ("otel_openai.json", 1, 1, 2, 0),
        ("otel_tempo_export.json", 1, 1, 1, 0),
    ],
)
def test_public_logs(public_data, imported, name, episodes, tasks, calls, rewarded):
    counts, _ = imported((public_data / "logs" / name).read_bytes())
    assert (counts.imported, counts.tasks, counts.tool_calls, counts.rewarded) == (episodes, tasks, calls, rewarded)


TOOLS = [{"function": {"name": "search", "description": "Finds.", "parameters": {"type": "object"}}}]
SPENT = {"usage": {"prompt_tokens": 3}, "cost": 1, "seconds": 1}
PAID = [calling(), {"role": "tool", "content": "found", "reward": 1}]
CHOICE = {"message": {"content": [{"type": "text", "text": "So."}]}, "logprobs": {"content": [{"logprob": -1}] * 2}}
OLD_SPAN = {
    "gen_ai.prompt.0.role": "user",
    "gen_ai.prompt.0.content": "Hi",
    "gen_ai.completion.0.tool_calls.0.name": "f",
}
NEW_SPAN = [{"key": "gen_ai.output.messages", "value": {"stringValue": '[{"role": "assistant", "content": "So."}]'}}]
LOGS = [
    [{"messages": chat()[:n], "episode_id": "e", "tools": TOOLS, **SPENT} for n in (2, 4)],
    [{"traj": PAID * 2, "task_id": 1, "trial": 0, "info": {"task": {"a": 1}}}, {"episode_id": "1-0", "reward": 1}],
    [{"request": {"messages": chat()[:1], "model": "m"}, "response": {"id": "r", "choices": [CHOICE]}}],
    [
        {"context": {"trace_id": "t"}, "start_time": "2025-01-01T00:00:00Z", "attributes": OLD_SPAN},
        {"trace_id": "t", "attributes": {"gen_ai.operation.name": "execute_tool", "gen_ai.output": "found"}},
        {"resourceSpans": [{"spans": [{"traceId": "u", "endTimeUnixNano": "5", "attributes": NEW_SPAN}]}]},
    ],
    [EPISODE, {"episode_id": "e", "success": False}],
]
SAVED = [gzip.compress(as_lines(RECORDS).encode(), mtime=0), json.dumps(RECORDS, indent=1).encode("utf-16")]


def test_a_damaged_log_gives_episodes_that_can_be_read_or_says_that_it_has_none(tmp_path):
    accepted = []

    @settings(max_examples=70)
    @given(content=st.one_of(*map(damaged, LOGS), st.sampled_from(SAVED).flatmap(spliced), st.binary()))
    def check(content):
        log, out = (tmp_path / name for name in ("damaged.log", "imported.jsonl"))
        log.write_bytes(content)
        try:
            counts = etude.import_logs(log, out, force=True)
        except etude.EtudeError as error:
            assert "no episode could be read" in str(error)
        else:
            accepted.append(counts)
            assert (len(list(etude.read_episodes(out))), len(counts.faults)) == (counts.imported, counts.skipped)

    check()
    assert len(accepted) >= 14
