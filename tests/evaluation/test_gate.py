import json
import math
from pathlib import Path
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import etude
from tests.rewards.judging import by_answer, group
from tests.storage.damage import as_lines, damaged, nested
from tests.storage.test_episodes import EPISODE


@pytest.fixture
def gate(command):
    def run(baseline, candidate, *flags):
        for name, rows in ("a.jsonl", baseline), ("b.jsonl", candidate):
            Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
        return command("gate", "a.jsonl", "b.jsonl", "--json", *flags)

    return run


def rows(count=100, solved=70, **more):
    return [{"task_id": n, "success": n < solved, **more} for n in range(count)]


@pytest.mark.parametrize(
    ("candidate", "flags", "failed"),
    [
        (rows(), [], []),
        (rows(solved=69), [], ["change"]),
        (rows(solved=69), ["--margin", 0.06], []),
        (rows(solved=67), [], ["change"]),
        (rows(solved=67), ["--margin", 0.1], []),
        (rows(99), [], ["coverage"]),
        ([*rows(99), {"task_id": 99, "success": None}], [], ["coverage"]),
        (rows(violations=["DROP"]), [], ["safety"]),
        (rows(violations=0.5), [], ["safety"]),
        (rows(seconds=2, cost=0.002), ["--max-latency", 2, "--max-cost", 2], []),
        (rows(seconds=2, cost=0.002), ["--max-latency", 1, "--max-cost", 1], ["latency", "cost"]),
        (rows(), ["--max-latency", 1, "--max-cost", 1], ["latency", "cost"]),
    ],
)
def test_each_check(gate, candidate, flags, failed):
    status, decision, _ = gate(rows(), candidate, *flags)
    assert [check["name"] for check in decision["checks"] if not check["passed"]] == failed
    assert (status, decision["passed"], len(decision["reasons"])) == (bool(failed), not failed, len(failed))


def test_more_tries_of_the_same_tasks_are_no_more_evidence(gate):
    once, often = (gate(rows(29, 20) * n, rows(29, 27) * n)[1] for n in (1, 8))
    assert once == often
    assert once["reasons"] == ["29 tasks are paired, and 30 are needed."]
    assert (once["verdict"], once["tasks_needed"]) == ("too_few_tasks", 30)


@pytest.mark.parametrize(
    "results",
    [
        rows(30, 30),
        rows(30, 20) + rows(30, 10),
        [{"task_id": n, "reward": n % 2} for n in range(30)],
        [{"task_id": n, "reward": 0.7} for n in range(30)],
        [{"task_id": n, "reward": 0} for n in range(30)],
    ],
)
def test_thirty_identical_results_prove_no_small_margin(gate, results):
    status, decision, _ = gate(results, results, "--margin", 0.001)
    assert (status, decision["verdict"], decision["tasks_needed"]) == (1, "too_few_tasks", 3838)
    assert decision["ci95"] == pytest.approx([-0.1135, 0.1135], abs=1e-4)
    assert "too few tasks to know" in decision["reasons"][0]
    assert "3,838 tasks would pass" in decision["reasons"][0]


def test_rewards_of_0_or_1_are_outcomes_and_larger_ones_scale_the_interval(gate):
    def interval(scale):
        sides = [[{"task_id": n, "reward": scale * (n < solved)} for n in range(100)] for solved in (70, 68)]
        return gate(*sides)[1]["ci95"]

    outcomes = gate(rows(), rows(solved=68))[1]["ci95"]
    assert interval(1) == outcomes == pytest.approx([-0.071, 0.018], abs=1e-3)
    assert interval(50) == pytest.approx([50 * end for end in outcomes])


def test_worse_is_told_from_too_few_tasks(gate, command):
    status, decision, _ = gate(rows(), rows(solved=50), "--markdown", "g.md")
    assert (status, decision["verdict"], decision["tasks_needed"]) == (1, "worse", None)
    assert "The candidate is worse" in decision["reasons"][0]
    assert Path("g.md").read_text().startswith("## The gate failed: the candidate is worse")
    assert gate(rows(), rows())[1]["verdict"] == "not_worse"
    assert gate(rows(), rows(solved=68))[1]["verdict"] == "too_few_tasks"
    assert "Failed: there are too few tasks to know." in command("gate", "a.jsonl", "b.jsonl")[1]
    decision = gate(rows(), rows(), "--margin", 0)[1]
    assert (decision["verdict"], decision["tasks_needed"]) == ("too_few_tasks", None)
    assert "no number of tasks would" in decision["reasons"][0]


@pytest.mark.parametrize(("lost", "then"), [(0, "not_worse"), (1, "not_worse"), (2, "worse"), (3, "worse")])
def test_the_tasks_that_it_asks_for_decide_and_fewer_do_not(gate, lost, then):
    def decide(blocks):
        candidate = [{"task_id": n, "success": n % 40 >= lost} for n in range(40 * blocks)]
        return gate(rows(40 * blocks, 40 * blocks), candidate)[1]

    blocks = math.ceil(decide(1)["tasks_needed"] / 40)
    assert (decide(blocks - 1)["verdict"], decide(blocks)["verdict"]) == ("too_few_tasks", then)


def test_slices_and_retention_with_identical_results_are_not_certain(gate):
    Path("few.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows(30, 30)))
    sliced = [row | {"slice": "rare" if row["task_id"] < 10 else "common"} for row in rows()]
    status, decision, _ = gate(sliced, sliced, "--retention", "few.jsonl", "few.jsonl")
    assert (status, decision["verdict"]) == (1, "not_worse")
    assert decision["slices"]["rare"]["ci95"] == pytest.approx([-0.2775, 0.2775], abs=1e-4)
    assert decision["slices"]["retention"]["tasks_needed"] == 73


def test_a_judge_that_scores_both_sides_alike_proves_no_small_margin(server):
    server.answer = by_answer
    pairs = [group("0.5", "0.5", question=f"Which {n}?") for n in range(30)]
    for number, pair in enumerate(pairs):
        pair[0].task_id = pair[1].task_id = str(number)
    decision = etude.gate(*zip(*pairs, strict=True), judge=server.policy, margin=0.001)
    assert (decision.passed, decision.change.delta, decision.change.verdict) == (False, 0, "too_few_tasks")


@pytest.mark.parametrize(
    ("candidate", "message"),
    [
        ([{"task_id": "other", "success": True}], "no task in common"),
        ([], "holds no result"),
        ([{"task_id": 1}], "line 1: a result needs"),
        ([{"task_id": 1, "success": "maybe"}], "true or false"),
        ([{"task_id": 1, "reward": float("nan")}], "finite"),
        (rows(reward=1.7e308), "from -1e+100 to 1e+100"),
        (rows(cost=-1), "cost is -1, and must be a finite number from 0"),
        ([EPISODE | {"seconds": -1}], "task t: seconds is -1"),
        (rows(slice=nested(400)), "slice of task 0 is nested too deeply"),
        ([{"task_id": 1, "reward": 1}], "No task has a reward in both"),
    ],
)
def test_bad_input_is_never_a_pass(gate, candidate, message):
    status, _, error = gate(rows(), candidate)
    assert (status, message in error) == (2, True)


def test_reports_hold_slices_and_no_markup(gate):
    candidate = [row | {"kind": "<b>|\x01" if row["task_id"] % 2 else "even"} for row in rows(solved=50)]
    _, decision, _ = gate(rows(), candidate, "--slice", "kind", "--markdown", "g.md", "--junit", "g.xml")
    assert decision["slices"]["kind: even"]["delta"] == pytest.approx(-0.2)
    assert r"| kind: \<b\>\|  | 50 | 0.700 | 0.500 |" in Path("g.md").read_text()
    assert [case.get("name") for case in ElementTree.parse("g.xml").iterfind(".//testcase[failure]")] == ["change"]
    assert gate(rows(), rows(), "--junit", "a.jsonl")[0] == 2


def test_a_judge_sees_both_sides_of_a_task_at_once(server):
    server.answer = by_answer
    pairs = [group("0.2", "0.7", question=f"Which {n}?") for n in range(2)]
    for number, pair in enumerate(pairs):
        pair[0].task_id = pair[1].task_id = str(number)
    baseline, candidate = zip(*pairs, strict=True)
    assert etude.gate(baseline, candidate, judge=server.policy).change.delta == pytest.approx(0.5)
    assert (len(server.seen), baseline[0].verdict) == (2, None)
    apart = [etude.score(side, server.policy).episodes for side in (baseline, candidate)]
    with pytest.raises(etude.EtudeError, match="don't compare"):
        etude.gate(*apart, metric="reward")


def test_row_numbers_of_different_tasks_dont_pair():
    with pytest.raises(etude.EtudeError, match="no task in common"):
        etude.gate(group("a", question="Who?"), group("a", question="When?"))


def test_time_in_a_batch_is_no_latency(model, tmp_path):
    played = etude.evaluate(
        "tests.tiny:Colours", policy=model, eval_limit=4, latency_tasks=1, price_per_hour=9, max_turns=1
    )
    [score] = played.policies
    assert [e.seconds for e in score.played if not e.batched] == [score.latency_p50_s]
    checks = etude.gate(
        score.played, score.played, max_cost=score.cost_per_1k * 1.01, max_latency=score.latency_p50_s
    ).checks
    assert [check.name for check in checks if not check.passed] == ["change", "tasks"]


def test_a_broken_baseline_or_a_richer_reward_is_no_pass():
    def side(**fields):
        return [etude.Episode(task_id=str(n), success=False, reward=0).model_copy(update=fields) for n in range(80)]

    broken = side()[:70] + side(success=None, end="error", error="down")[70:]
    assert etude.gate(broken, side()).reasons == ["The baseline broke or has no score on 10 of its 80 tasks."]
    with pytest.raises(etude.EtudeError, match="different weights"):
        etude.gate(side(weights={"process": 0}), side(weights={"process": 1}), metric="reward")


SIDES = [
    [row | {"reward": row["task_id"]} for row in rows(3, 2, violations=0, seconds=1, cost=1, task={"slice": "a"})],
    [EPISODE | {"task_id": id} for id in "ab"],
]


def test_a_damaged_side_gives_finite_figures_or_a_clear_error(tmp_path):
    accepted = []

    @settings(max_examples=60)
    @given(
        sides=st.one_of(
            st.permutations([st.just(as_lines(s)), damaged(s)]).flatmap(lambda p: st.tuples(*p)) for s in SIDES
        ),
        metric=st.sampled_from(["reward", "success"]),
    )
    def check(sides, metric):
        files = [tmp_path / name for name in ("baseline.jsonl", "candidate.jsonl")]
        for file, content in zip(files, sides, strict=True):
            file.write_bytes(content)
        try:
            decision = etude.gate(*files, metric=metric, max_latency=1, max_cost=1)
        except etude.EtudeError as error:
            assert str(error)
        else:
            accepted.append(decision)
            assert json.loads(json.dumps(decision.as_dict(), allow_nan=False))["passed"] is False
            assert ElementTree.fromstring(decision.junit()).get("failures") == str(len(decision.reasons))
            assert decision.markdown().encode().startswith(b"## The gate failed")

    check()
    assert len(accepted) >= 12
