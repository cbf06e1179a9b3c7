import csv
import json
from pathlib import Path
from statistics import fmean

import pytest

import etude
from etude.evaluation.retention.instructions import KINDS, follows
from tests.tiny import Colours, Library

AT_LEAST = {"relation": "at least"}
FEWER = {"relation": "less than"}
ENGLISH = "the weather is very nice this morning"
FRENCH = "il fait très beau ce matin dans notre ville"
CASES = [
    ("language:response_language", {"language": "fr"}, FRENCH, ENGLISH),
    ("change_case:english_capital", {}, ENGLISH.upper(), ENGLISH.title()),
    ("change_case:english_lowercase", {}, ENGLISH, FRENCH),
    ("change_case:capital_word_frequency", {"capital_relation": "at least", "capital_frequency": 2}, "GO ON", "GO On"),
    ("combination:repeat_prompt", {"prompt_to_repeat": "Say hi."}, " say hi. Hi", "Hi. Say hi."),
    ("combination:two_responses", {}, "a\n******\nb", "a\n******\na"),
    ("detectable_content:number_placeholders", {"num_placeholders": 2}, "[a] [b]", "[a] [b"),
    ("detectable_content:postscript", {"postscript_marker": "P.S."}, "Bye\np. s. Soon", "Bye\nPS Soon"),
    ("detectable_format:constrained_response", {}, "My answer is no.", "No."),
    ("detectable_format:json_format", {}, '```json\n{"a": 1}\n```', "[" * 5000),
    ("detectable_format:multiple_sections", {"section_spliter": "Day", "num_sections": 2}, "Day 1 Day 2", "Day 1 Day"),
    ("detectable_format:number_bullet_lists", {"num_bullets": 2}, "* a\n - b\n**c**", "* a\n* b\n* c"),
    ("detectable_format:number_highlighted_sections", {"num_highlights": 2}, "*a* **b**", "**a** * *"),
    ("detectable_format:title", {}, "<<Tea>>", "<< >>"),
    ("keywords:existence", {"keywords": ["tea", "C++"]}, "Teapot c++", "tea C"),
    ("keywords:forbidden_words", {"forbidden_words": ["tea"]}, "teapot", "Tea!"),
    ("keywords:frequency", {"keyword": "tea", "frequency": 2, **FEWER}, "tea", "tea Tea"),
    ("keywords:letter_frequency", {"letter": "e", "let_frequency": 2, "let_relation": "at least"}, "Eve", "Eva"),
    (
        "length_constraints:nth_paragraph_first_word",
        {"num_paragraphs": 2, "nth_paragraph": 2, "first_word": "so"},
        'a\n\n"So, b',
        "a\n\nSoon b",
    ),
    ("length_constraints:number_paragraphs", {"num_paragraphs": 2}, "a *** b ***", "a *** *** b"),
    ("length_constraints:number_sentences", {"num_sentences": 2, **AT_LEAST}, "It's Al's. Go", "Dr. J. Li pays 2.5."),
    ("length_constraints:number_words", {"num_words": 3, **FEWER}, "a, b", "a b-c"),
    ("punctuation:no_comma", {"num_words": None}, "a b", "a, b"),
    ("startend:end_checker", {"end_phrase": "Bye."}, '"Well, bye." ', "Bye. Now"),
    ("startend:quotation", {}, '"a\nb"', '"'),
]
NO_COMMA = {"prompt": "Greet me.", "instruction_id_list": ["punctuation:no_comma"], "kwargs": [{}]}


def lines(name, rows):
    Path(name).write_text("\n".join(map(json.dumps, rows)))
    return name


def saying(*replies):
    def script(env):
        return env.reference() if isinstance(env, Colours) else replies

    return etude.ScriptedPolicy(script, replies[0])


@pytest.fixture
def sources(tmp_path):
    turns = {"prompt": json.dumps({"role": "user", "content": "Greet me."}), "kwargs": '["{}"]'}
    row = {f"turn_{n}_{name}": text for n in (1, 2) for name, text in turns.items()}
    row |= {"turn_1_instruction_id_list": '["punctuation:no_comma"]', "turn_3_prompt": "", "key": "1:en"}
    row |= {"turn_2_instruction_id_list": '["startend:quotation"]'}
    with (tmp_path / "multi.csv").open("w", newline="") as file:
        csv.writer(file).writerows([row, row.values()])
    meeting = {"prompt_5shot": "When?", "golden_plan": "Here is the proposed time: Monday, 9:30 - 10:00 "}
    plans = lines(tmp_path / "plan.json", [{f"example_{n}": meeting for n in range(50)}])
    return [lines(tmp_path / "if.jsonl", [NO_COMMA | {"key": n} for n in range(50)]), tmp_path / "multi.csv", plans]


@pytest.mark.parametrize(("kind", "arguments", "good", "bad"), CASES, ids=[case[0] for case in CASES])
def test_each_kind_of_instruction_tells_a_good_reply_from_a_bad_one(kind, arguments, good, bad):
    assert [follows(reply, kind, arguments) for reply in (good, bad, " ")] == [True, False, False]
    assert set(KINDS) == {case[0] for case in CASES}


def test_gpt_4s_responses_score_as_the_paper_reports(public_data):
    prompts, responses = (etude.read_tasks(public_data / f"retention/ifeval{n}.jsonl") for n in ("", "_gpt4_responses"))
    replies = {row["prompt"]: row["response"] for row in responses}
    passed = [
        all(
            follows(replies[row["prompt"]], *one) for one in zip(row["instruction_id_list"], row["kwargs"], strict=True)
        )
        for row in prompts
        if row["prompt"] in replies
    ]
    assert fmean(passed) == pytest.approx(0.769, abs=0.005)


def test_each_format_and_another_environment_give_paired_changes(sources):
    policies = [saying("Monday, 09:30 - 10:00", '"Hi"'), saying("Monday 9:30", '"Hi"'), saying("Hi, you", '"Hi"')]
    report = etude.evaluate(Library, [{}], policies, retention=[*sources, Colours], retention_prompts=22)
    found = {part.source: (part.policies[0].n, [s.success for s in part.policies]) for part in report.retention}
    assert found == {
        "if.jsonl": (10, [0, 1, 0]),
        "multi.csv": (1, [0, 1, 0]),
        "plan.json": (11, [1, 0, 0]),
        "Colours": (30, [1, 1, 1]),
        "all": (52, pytest.approx([41 / 52, 41 / 52, 30 / 52])),
    }
    base, _, worst = report.as_dict()["retention"][2]["policies"]
    assert (base["delta"], worst["delta"], worst["reward_delta"], worst["delta_ci95"][1] < 0) == (None, -1, -1, True)
    assert [score.reward for score in report.retention[1].policies] == [0.5, 1, 0.5]
    assert "-100.0%" in str(report)


def test_the_gate_fails_a_candidate_that_forgot(command, sources):
    report = etude.evaluate(Colours, policy=[saying("Hi"), saying("Hi, you")], retention=sources[0], out="out")
    domain, (old, new) = ([score.episodes for score in part.policies] for part in (report, report.retention[0]))
    assert command("gate", *domain, "--retention", old, old, "--margin", 0.2)[0] == 0
    status, decision, _ = command("gate", *domain, "--retention", old, new, "--margin", 0.2, "--json")
    assert (status, decision["delta"], decision["slices"]["retention: if.jsonl"]["delta"]) == (1, 0, -1)
    assert decision["reasons"][0].startswith("Retention: The change in success is -1.000")


def test_a_gain_on_one_source_does_not_hide_the_loss_of_another(tmp_path):
    old, new = (
        [{"task_id": n, "slice": "ab"[n % 2], "success": n % 10 in solved} for n in range(200)]
        for solved in ([0], [1, 3])
    )
    files = lines(tmp_path / "old.jsonl", old), lines(tmp_path / "new.jsonl", new)
    failed = [check.name for check in etude.gate(files[0], files[0], retention=files).checks if not check.passed]
    assert failed == ["retention sources"]


def test_a_run_is_compared_with_its_base_model(command, model, sources):
    settings = {"model": model, "steps": 0, "eval_limit": 2, "val_limit": 0, "max_turns": 2}
    etude.train("tests.tiny:Colours", run="run", **settings)
    evaluation = "eval", "tests.tiny:Colours", "--policy", "run", "--limit", 1, "--set", "retention_tokens=3"
    status, report, _ = command(*evaluation, "--retention", sources[1], "run", "--json")
    assert (status, [part["source"] for part in report["retention"]]) == (0, ["multi.csv", "run", "all"])
    scores = report["retention"][0]["policies"]
    assert [(s["policy"], s["turns"], s["completion_tokens"]) for s in scores] == [(model, 2, 6), ("run", 2, 6)]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"question": "Why?"}, "line 1: not a task of IFEval"),
        (NO_COMMA | {"instruction_id_list": ["punctuation:no_coma"]}, "Did you mean 'punctuation:no_comma'"),
        (NO_COMMA | {"instruction_id_list": ["keywords:existence"]}, "keywords: Missing required argument"),
        (NO_COMMA | {"kwargs": []}, "differ in length"),
        (NO_COMMA | {"kwargs": [], "instruction_id_list": []}, "any reply would pass"),
        (NO_COMMA | {"prompt": " "}, "line 1: prompt"),
        ({"prompt_5shot": "Where?", "golden_plan": "Day 1-3: Oslo"}, "only calendar scheduling"),
    ],
)
def test_a_fault_in_a_retention_file_is_named_before_anything_is_played(tmp_path, row, message):
    with pytest.raises(etude.EtudeError, match=message):
        etude.evaluate(
            Colours, None, [saying("a")] * 2, retention=lines(tmp_path / "f.jsonl", [row]), out=tmp_path / "o"
        )
    assert not (tmp_path / "o").exists()


def test_retention_needs_a_base_to_compare_with(model, sources):
    with pytest.raises(etude.EtudeError, match="Give a run, or two policies"):
        etude.evaluate(Colours, policy=model, retention=sources)
