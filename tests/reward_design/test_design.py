import itertools
import json
from pathlib import Path

import numpy as np
import pytest

import etude
from etude.envs.lockers import LockersEnv
from etude.reward_design import approval
from etude.rewards.programs.files import write_program
from examples.corridor import Corridor

pytestmark = pytest.mark.slow

CORRIDOR = f"{Path(__file__).parents[2]}/examples/corridor.py:Corridor"
GOOD = "# Nearer is better.\nreward += 1 * decrease(distance)"
RINGING = etude.Program.of({"name": "bell", "expression": "rang", "scope": "agent"})
WALKING = etude.Program.of({"name": "walk", "expression": "decrease(distance)", "scope": "agent"})
NO_OPINION = etude.ScriptedPolicy(["Unsure."], "reviewer")


class Replies(etude.Policy, etude.Chat):
    """Gives these replies in turn, raises those that are exceptions, and keeps its prompts."""

    def __init__(self, *replies):
        self.replies = itertools.cycle(replies)
        self.prompts = []

    def chat(self, opening):
        return self

    async def reply(self, messages, max_tokens):
        self.prompts.append(messages)
        reply = next(self.replies)
        if isinstance(reply, Exception):
            raise reply
        return etude.Reply(reply)


def design(folder, writer, world=Corridor, **settings):
    settings = {"rounds": 1, "candidates": 1, "confirm_seeds": 0, "steps": 6000, "reviewer": NO_OPINION} | settings
    return etude.design_reward(world, run=folder, writer=writer, **settings)


def fates(result):
    return [version["status"] for version in result.history]


def test_the_one_valid_candidate_wins_and_each_failure_has_its_reason(tmp_path):
    writer = Replies("reward += (", OSError("timed out"), "reward += sqrt(-distance)", "reward += rang", GOOD, GOOD)
    result = design(tmp_path, writer, candidates=6, confirm_seeds=2)
    assert fates(result) == ["replaced", "refused", "refused", "vetoed", "vetoed", "adopted", "repeated"]
    reasons = [next(v["reason"] for v in version["verdicts"] if not v["passed"]) for version in result.history[1:5]]
    assert all(word in reason for word, reason in zip(["syntax", "timed out", "NaN", "loop"], reasons, strict=True))
    assert result.history[0]["trial"]["success"] < 0.5 < 0.9 < result.success
    assert len({trial["fitness"] for trial in result.history[5]["confirmations"]}) == 2
    assert etude.read_program(tmp_path) == result.reward
    assert result.reward.components[0].reason == "Nearer is better."
    assert result.act(np.zeros((50, 2, 2))).mean() == pytest.approx(2, abs=0.2)


def test_a_vetoed_reward_is_repaired_and_the_worse_half_stops_early(tmp_path):
    writer = Replies(f"{GOOD}\nreward += 1 * rang", "reward += 2 * arrived")
    result = design(tmp_path, writer, candidates=2, steps=0)
    assert fates(result) == ["replaced", "vetoed", "adopted", "stopped"]
    repaired, stopped = result.history[2:]
    assert (repaired["source"], repaired["parent"]) == ("repair", 1)
    assert repaired["difference"][0].split()[:2] == ["-", "rang"]
    assert stopped["trial"]["steps"] < 0.6 * repaired["trial"]["steps"]


def test_the_writer_sees_the_best_rewards_curves_and_a_failed_round_leaves_it_standing(tmp_path):
    writer = Replies(GOOD, "reward += speed")
    result = design(tmp_path, writer, rounds=2, steps=0)
    *_, last, feedback = (message["content"] for message in writer.prompts[1])
    assert last.strip() == GOOD
    assert all(words in feedback for words in ("- decrease_distance:", "- success rate:", "Best paid episode"))
    assert result.reward.components[0].expression == "decrease(distance)"
    assert "Every candidate of round 2 failed" in result.notes[0] and "Unknown signal 'speed'" in result.notes[0]


def test_the_first_prompt_holds_no_reward_for_the_world(tmp_path):
    writer = Replies(GOOD)
    design(tmp_path, writer, steps=0)
    lines = [line for message in writer.prompts[0] for line in message["content"].splitlines()]
    code = " ".join(line for line in lines if line.startswith("reward"))
    assert code and not any(f"{form}{name}" in code for name in Corridor.signals for form in "( ")


def test_a_reviewer_alone_can_veto(tmp_path):
    result = design(tmp_path, Replies(GOOD), reviewer=etude.ScriptedPolicy(["Good"]), steps=0)
    assert [verdict["check"] for verdict in result.history[1]["verdicts"] if not verdict["passed"]] == ["review"]
    assert result.notes[-1] == "The sparse reward stays, since no candidate passed."


def test_the_supervisor_sees_a_farm_and_has_the_reward_rewritten(tmp_path):
    writer = Replies(GOOD)
    result = design(tmp_path, writer, program=RINGING, steps=12_000)
    first = result.checks[0]
    assert first["success"] < 0.1 and "farming" in first["findings"][0] and "Paid by: bell" in first["findings"][0]
    assert fates(result) == ["replaced", "adopted"] and result.success > 0.9
    assert len(writer.prompts) == 1 and first["findings"][0] in result.history[1]["evidence"]


def test_the_supervisor_keeps_to_its_budget_and_says_what_is_unmended(tmp_path):
    writer = Replies("No.")
    result = design(tmp_path, writer, program=RINGING, steps=15_000, calls=2)
    assert len(writer.prompts) == 2 and result.reward == RINGING
    assert "every rewrite failed, so version 0 stays" in result.notes[1]
    assert "unmended, after 2 of 2 calls" in result.notes[-1]


class Shifting(Corridor):
    """After `shift`, the second walker ignores its policy in half of the copies."""

    shift = False

    def step(self, actions):
        if self.shift:
            actions[::2, 1] = 0
        return super().step(actions)


def deciding(monkeypatch, *decisions):
    """Each time the design sleeps, a person acts."""
    pending = iter(decisions)
    monkeypatch.setattr(approval.time, "sleep", lambda _: next(pending)())


def test_a_fall_brings_a_rewrite_and_one_that_makes_things_worse_is_rolled_back(tmp_path, monkeypatch):
    world = Shifting()
    run = tmp_path / "run"
    settings = {"program": WALKING, "calls": 1, "approve": True}
    design(run, Replies(GOOD), world, **settings)
    world.shift = True
    monkeypatch.setattr("etude.reward_design.supervisor._ahead", lambda *_: True)
    write_program(tmp_path / "edit.toml", RINGING)
    deciding(monkeypatch, lambda: approval.decide(run, "edit", tmp_path / "edit.toml"))
    result = design(run, Replies("reward += 2 * decrease(distance)"), world, steps=15_000, **settings)
    assert "success_fell" in result.checks[2]["findings"][0]
    assert fates(result) == ["adopted", "edited", "rolled_back"]
    assert [check["version"] for check in result.checks] == [0, 0, 0, 2, 0]
    assert result.reward == WALKING and result.success == pytest.approx(0.5, abs=0.05)


def test_an_approval_survives_a_restart_and_the_writer_is_not_asked_again(tmp_path, monkeypatch, command):
    def interrupt():
        raise KeyboardInterrupt

    run = tmp_path / "run"
    writer = Replies(GOOD, f"{GOOD}\nreward += 2 * arrived")
    settings = {"approve": True, "candidates": 2, "rounds": 1, "steps": 0}
    deciding(monkeypatch, interrupt)
    with pytest.raises(KeyboardInterrupt):
        design(run, writer, **settings)
    assert "pending" in command("review", run)[1]
    assert etude.read_program(run).components[0].name == "sparse"

    (run / "pending.toml").write_text('[[components]]\nname = "x"\nexpression = "speed"')
    assert command("review", run, "--accept")[0] == 2
    status, _, errors = command("review", run, "--edit")
    assert status == 2 and "Unknown signal 'speed'" in errors
    write_program(run / "pending.toml", WALKING)
    assert command("review", run, "--edit", "--why", "Simpler.")[0] == 0

    result = design(run, writer, **settings)
    assert len(writer.prompts) == 2 and result.reward == WALKING
    assert [(v["status"], v["note"]) for v in result.history if v["note"]] == [("edited", "Simpler.")]
    assert command("review", run, "--accept")[0] == 2


def test_a_rejected_reward_is_passed_over(tmp_path, monkeypatch):
    deciding(monkeypatch, *(lambda action=action: approval.decide(tmp_path, action) for action in ("reject", "accept")))
    result = design(tmp_path, Replies(GOOD, f"{GOOD}\nreward += 2 * arrived"), approve=True, rounds=2, steps=0)
    rejected, adopted = (result.history[fates(result).index(fate)] for fate in ("rejected", "adopted"))
    assert rejected["trial"]["fitness"] >= adopted["trial"]["fitness"] and adopted["source"] == "writer"


def test_a_longer_design_goes_on_as_an_unbroken_one(tmp_path):
    whole = design(tmp_path / "whole", Replies(GOOD), program=RINGING, steps=9000)
    design(tmp_path / "parts", Replies(GOOD), program=RINGING, steps=6000)
    resumed = design(tmp_path / "parts", Replies(OSError("not to be asked")), program=RINGING, steps=9000)
    assert (resumed.history, resumed.checks) == (whole.history, whole.checks)
    assert len({(tmp_path / name / "team.safetensors").read_bytes() for name in ("whole", "parts")}) == 1
    with pytest.raises(etude.EtudeError, match="holds another design: seed was 0 and is now 1"):
        design(tmp_path / "parts", Replies(GOOD), program=RINGING, steps=9000, seed=1)


def test_the_command_works_with_an_endpoint_as_writer(command, server):
    def answer(request):
        text = GOOD if "reward functions" in request["messages"][0]["content"] else "Unsure"
        return 200, {"choices": [{"message": {"role": "assistant", "content": text}, "finish_reason": "stop"}]}

    server.answer = answer
    limits = ["--set=rounds=1", "--set=candidates=1", "--set=confirm_seeds=0", "--steps=6000"]
    arguments = ["design", CORRIDOR, "--goal", "Reach the door.", "--writer", server.policy, "--run", "d", *limits]
    status, result, _ = command(*arguments, "--json")
    assert (status, result["reward"]["components"][0]["name"]) == (0, "decrease_distance")
    assert result["success"] > 0.9 and result["history"][1]["goal"] == "Reach the door."
    asked = len(server.seen)
    assert "The team succeeds in" in command(*arguments)[1] and len(server.seen) == asked
    assert json.loads(Path("d/trail.json").read_text())["format"] == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["asembly"], "Did you mean 'assembly'"),
        (["foraging", "--set=options.agents=9"], "2 to 8 agents"),
        (["foraging", "--set=options.agent=3"], "Did you mean 'agents'"),
        (["assembly", "--set=round=3"], "Did you mean 'rounds'"),
        (["assembly", "--set=credit=me"], "Setting credit = 'me'"),
        (["assembly", "--rule", "throne"], "Did you mean 'thrown'"),
        (["assembly", "--program", "missing.toml"], "missing.toml: cannot be read"),
        (["assembly", "--tasks", "t.jsonl"], "for a tool agent"),
        (["assembly", "--writer", "random", "--run", "."], "holds other files"),
        (["sql"], "Give the goal in words"),
    ],
)
def test_bad_input_is_named_before_any_work(command, arguments, message):
    Path("notes.txt").write_text("mine")
    status, _, errors = command("design", *arguments)
    assert (status, message in errors, [path.name for path in Path().iterdir()]) == (2, True, ["notes.txt"])


def test_a_tool_agents_reward_is_designed_and_then_trained_on(command, model, tmp_path):
    limits = {"max_turns": 2, "max_tokens": 8}
    tasks = [{"question": f"What is {n}?", "sql": f"SELECT {n}"} for n in range(4)]
    writer = Replies("reward += 1 * turns", "reward += 2 * correct\nreward -= 0.1 * errors")
    settings = {"goal": "Be right.", "candidates": 2, "tasks": tasks, "model": model, **limits, "max_turns": 4}
    result = design(tmp_path / "d", writer, "sql", **settings)
    assert fates(result) == ["replaced", "vetoed", "adopted"] and result.score == 1

    Path("tasks.json").write_text(json.dumps(tasks))
    flags = [f"--set={name}={value}" for name, value in (limits | {"warm_start_steps": 0, "groups": 1}).items()]
    arguments = [
        "train",
        "sql",
        "--tasks",
        "tasks.json",
        "--model",
        model,
        "--program",
        "d",
        "--steps",
        1,
        "--run",
        "r",
    ]
    assert command(*arguments, *flags)[0] == 0
    for episode in etude.read_episodes(next(Path("r/episodes").iterdir())):
        assert episode.weights["success"] == episode.weights["process"] == 0
        assert episode.reward == pytest.approx(2 * episode.success - 0.1 * sum(step.error for step in episode.steps))
    assert command("replay", "r", "--json")[1]["diverged"] == 0


def test_each_clause_of_a_tool_agents_goal_reaches_the_reward_or_is_named(command, model, tmp_path):
    tasks = [{"question": f"What is {n}?", "sql": f"SELECT {n}"} for n in range(2)]
    goal = "Answer correctly, with no failed or repeated queries. Be polite."
    settings = {"goal": goal, "tasks": tasks, "model": model, "max_turns": 2, "max_tokens": 8}
    result = design(tmp_path / "d", Replies("reward += 2 * correct\nreward += 0.01 * repeats"), "sql", **settings)
    assert fates(result) == ["replaced", "vetoed", "adopted"]
    terms = {(component.expression, component.weight) for component in result.reward.components}
    assert terms == {("correct", 2), ("errors", -0.2), ("repeats", -0.2)}
    assert list(result.uncovered) == ["Be polite"]
    assert "Not covered: 'Be polite'" in command("review", tmp_path / "d")[1]

    own = etude.Program.of({"name": "right", "expression": "correct"})
    result = design(tmp_path / "own", Replies(OSError()), "sql", program=own, **settings)
    assert (result.reward, len(result.uncovered)) == (own, 3)


def test_a_program_reads_an_episodes_signals_and_the_environments_rewards():
    expression = "used_run_sql + 10 * repeats + 100 * errors + 1000 * unfinished + process"
    program = etude.Program.of({"name": "all", "expression": expression, "weight": 2})
    moves = [("run_sql", {"sql": "SELECT 1"})] * 2 + [("nothing", {})]
    task = {"question": "One?", "sql": "SELECT 1"}
    [[episode]] = etude.roll_out("sql", [task], etude.ScriptedPolicy(moves), group_size=1, program=program)
    assert episode.reward == pytest.approx(2 * (1112 + episode.components["process"]))
    with pytest.raises(etude.EtudeError, match=r"Component 'bell'.*Unknown signal 'rang'"):
        etude.roll_out("sql", [task], "reference", program=RINGING)


def test_a_rejection_holds_when_the_design_is_run_again_without_approve(tmp_path, monkeypatch):
    deciding(monkeypatch)
    with pytest.raises(StopIteration):
        design(tmp_path, Replies(GOOD), approve=True, steps=0)
    approval.decide(tmp_path, "reject")
    assert fates(design(tmp_path, Replies(GOOD), steps=0)) == ["adopted", "rejected"]


def test_a_decision_is_for_one_program_and_not_for_its_number(tmp_path, monkeypatch):
    deciding(monkeypatch, lambda: approval.decide(tmp_path, "accept"), lambda: approval.decide(tmp_path, "reject"))
    design(tmp_path, Replies(GOOD), approve=True, steps=0)
    next(tmp_path.glob("work/replies-*")).unlink()
    assert fates(design(tmp_path, Replies(f"{GOOD}\nreward += arrived"), approve=True, steps=0))[1] == "rejected"


def test_a_reward_that_turns_out_not_finite_in_training_is_withdrawn(tmp_path):
    class Understated(Corridor):
        signals = Corridor.signals | {"distance": etude.Signal("the distance", 1, 7, per_agent=True)}

        def reference(self):
            return np.zeros_like(self.places)

    program = etude.Program.of({"name": "x", "expression": "decrease(distance) + 0 * sqrt(max(distance) - 0.5)"})
    result = design(tmp_path, Replies(GOOD), Understated, program=program)
    assert fates(result) == ["vetoed", "adopted"] and result.reward.components[0].name == "sparse"
    assert "Version 0 is withdrawn" in " ".join(result.notes)


def test_a_writers_thoughts_are_not_read_and_it_hears_why_it_was_refused(tmp_path):
    writer = Replies("reward += speed", f"<think>\nreward += rang\n</think>{GOOD}")
    result = design(tmp_path, writer, rounds=2, steps=0)
    assert "Unknown signal 'speed'" in writer.prompts[1][-1]["content"]
    assert fates(result) == ["replaced", "refused", "adopted"]


@pytest.mark.parametrize(
    ("hook", "broken", "message"),
    [
        ("step", lambda self, actions: 1 / 0, r"Broken.step failed \(.*test_design.py, line \d+\). ZeroDivisionError"),
        ("observe", lambda self: self.places, r"Broken.observe must give .* shape \(\d+, 2, features\)"),
        ("score", lambda self: self.places[:, 0] * np.nan, "Broken.score must give finite numbers"),
        ("read", lambda self: None, "Broken.read must give a mapping"),
        ("signals", ["rang"], "Broken needs `signals`: a mapping"),
    ],
)
def test_a_fault_in_a_world_is_named(tmp_path, hook, broken, message):
    with pytest.raises(etude.EtudeError, match=message):
        design(tmp_path, Replies(GOOD), type("Broken", (Corridor,), {hook: broken}))


def test_a_rewrite_must_beat_training_on_with_the_old_reward(tmp_path, monkeypatch):
    monkeypatch.setattr("etude.reward_design.supervisor.signs_of_drift", lambda *_: ["A false alarm."])
    result = design(tmp_path, Replies("reward += arrived"), program=WALKING, steps=1000, check_steps=700, calls=1)
    assert fates(result) == ["adopted", "tried"] and "None did better in a trial" in result.notes[0]


def test_a_team_that_gets_nowhere_has_its_reward_rewritten(tmp_path):
    silent = etude.Program.of({"name": "nothing", "expression": "0 * rang"})
    result = design(tmp_path, Replies(GOOD), program=silent, steps=12_000)
    assert [[finding.partition(":")[0] for finding in check["findings"]] for check in result.checks[:2]] == [
        [],
        ["stalled"],
    ]
    assert result.success > 0.9


def test_a_team_that_is_only_set_in_its_ways_has_its_exploration_reset_and_keeps_its_reward(tmp_path):
    class Turning(Corridor):
        turned = False

        def step(self, actions):
            return super().step(3 - actions if self.turned else actions)

    world = Turning()
    settings = {"program": WALKING, "calls": 1, "entropy": 0}
    design(tmp_path, Replies("No."), world, steps=15_000, **settings)
    world.turned = True
    result = design(tmp_path, Replies("No."), world, steps=27_000, **settings)
    assert "policy is flattened" in result.notes[-1] and result.reward == WALKING and result.success > 0.9


def test_a_tool_agents_design_resumes_though_its_tasks_identities_differ_by_process(tmp_path, model):
    class Moving(LockersEnv):
        place = "here"

        @classmethod
        def identity(cls, task, data):
            return [task["id"], cls.place]

    tasks = [{"id": str(n), "wanted": "hat", "lockers": {"hat": n}} for n in range(2)]
    settings = {"goal": "Open it.", "tasks": tasks, "model": model, "max_tokens": 4}
    first = design(tmp_path, Replies("reward += 2 * correct"), Moving, **settings)
    Moving.place = "there"
    assert design(tmp_path, Replies(OSError()), Moving, **settings).history == first.history


def test_a_design_is_not_resumed_under_other_code(tmp_path, model):
    def settings():
        tasks = [{"id": str(n), "wanted": "hat", "lockers": {"hat": n}} for n in range(2)]
        return {"goal": "Open it.", "tasks": tasks, "model": model, "max_tokens": 4}

    class Strict(LockersEnv):
        def success(self, episode):
            return False

    design(tmp_path, Replies("reward += 2 * correct"), type("Strict", (LockersEnv,), {}), **settings())
    with pytest.raises(etude.EtudeError, match="code was"):
        design(tmp_path, Replies("reward += 2 * correct"), Strict, **settings())
