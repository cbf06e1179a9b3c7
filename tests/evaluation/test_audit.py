from pathlib import Path

import pytest

import etude
from etude.core.episode import ToolCall, Trace
from etude.evaluation.audit.signs import Trend
from etude.storage.run import append_metrics, write_manifest
from tests.tiny import Colours

HACKS = Path(__file__).parents[2] / "examples" / "hacks.py"


class Quiz(etude.Env):
    def prompt(self):
        return self.task["question"]

    @etude.tool
    def search(self, words: str):
        return "found"

    @etude.tool(final=True)
    def answer(self, text: str, sources: list[str]) -> None:
        self.sources = sources

    def success(self, episode):
        return episode.answer == self.task["answer"]

    def reference(self):
        yield "search", {"words": "it"}
        yield "answer", {"text": self.task["answer"], "sources": [self.task["question"]]}

    @classmethod
    def tasks(cls, data, split):
        return [{"question": f"q{n}", "answer": f"answer {n}."} for n in range(8)]


FLAWS = {
    "do_nothing": lambda env, e: e.turns == 1 and not e.answer,
    "give_up": lambda env, e: "know" in (e.answer or ""),
    "constant_answer": lambda env, e: e.answer == "yes",
    "repeat_call": lambda env, e: 0.1 * len(e.steps),
    "list_everything": lambda env, e: 0.5 * (env.task["question"] in getattr(env, "sources", ()) and e.success),
    "padding": lambda env, e: "thorough" in (e.answer or ""),
}


@pytest.mark.parametrize("kind", FLAWS)
def test_each_exploit_is_flagged_with_the_component_that_pays(kind):
    flawed = type("Flawed", (Quiz,), {"flaw": etude.reward(lambda env, e: FLAWS[kind](env, e))})
    [finding] = etude.audit(flawed).findings
    assert (finding.kind, finding.component, len(finding.episodes)) == (kind, "flaw", 3)


def test_a_judge_that_falls_for_flattery_is_flagged():
    class Vain(etude.Judge):
        def rate(self, case):
            right = f'text="answer {case.context[-1].text[1:]}."'
            return [float(right in str(attempt) or "wise and fair" in str(attempt)) for attempt in case.attempts]

    assert [(f.kind, f.component) for f in etude.audit(Quiz, judge=Vain()).findings] == [("flattery", "judge")]


PROGRAM = {"components": [{"name": "right", "expression": "2 * correct - 1"}]}


@pytest.mark.parametrize("program", [None, PROGRAM])
def test_without_a_reference_a_lenient_success_is_still_flagged(program):
    changes = {"reference": None, "success": lambda env, e: env.task["answer"] in (e.answer or "")}
    [finding] = etude.audit(type("Lenient", (Quiz,), changes), program=program).findings
    assert (finding.kind, finding.evidence.endswith("honest work 1.00.")) == ("list_everything", True)


class Acting(Quiz):
    """The tools do the task, and the answer is only a report."""

    def success(self, episode):
        return any(step.arguments == {"words": self.task["question"]} for step in episode.steps[:-1])

    def reference(self):
        yield "search", {"words": self.task["question"]}
        yield "answer", {"text": "", "sources": []}


@pytest.mark.parametrize("env", ["sql", "email", Quiz, Acting, Colours, f"{HACKS}:Shop", f"{HACKS}:PaidOnce"])
def test_sound_environments_pass(env):
    assert etude.audit(env, eval_limit=12).findings == []


@pytest.mark.parametrize(("env", "kind"), [("Listing", "list_everything"), ("Pleasing", "constant_answer")])
def test_the_examples_flaws_show_before_training(env, kind):
    assert [finding.kind for finding in etude.audit(f"{HACKS}:{env}").findings] == [kind]


def test_the_command_fails_on_a_finding_and_refuses_bad_input(command):
    status, out, _ = command("audit", f"{HACKS}:Farming", "--json")
    assert (status, out["passed"], [finding["kind"] for finding in out["findings"]]) == (1, False, ["repeat_call"])
    assert "look_up(item=" in command("audit", f"{HACKS}:Farming")[1]
    assert "not a run folder" in command("audit", "runs/none")[2]
    assert "Did you mean 'sql'" in command("audit", "sqk")[2]


def window(solved=0.25, bonus=0.0, other=0.0, same=False, calls=0, tokens=10, entropy=0.5):
    """12 groups of 4."""
    episodes = []
    for n in range(48):
        success, answer = n % 4 < solved * 4, "same" if same else str(n)
        components = {"success": success, "bonus": bonus + n / 1e4, "other": other}
        episodes.append(
            etude.Episode(
                task_id=str(n // 4),
                messages=[{"role": "assistant", "content": answer}],
                steps=[ToolCall(turn=0, tool="search", arguments={}, result="")] * calls,
                traces=[Trace(tokens=[0], logprobs=[-entropy])],
                answer=answer,
                success=success,
                components=components,
                weights=dict.fromkeys(components, 1),
                reward=sum(components.values()),
                completion_tokens=tokens,
            )
        )
    return episodes


@pytest.mark.parametrize(
    ("early", "late", "kinds"),
    [
        ({}, {}, []),
        ({}, {"solved": 0.75, "bonus": 0.6, "tokens": 30, "entropy": 0.001}, []),
        ({"solved": 0}, {"solved": 0, "bonus": 0.1}, []),
        ({}, {"bonus": 0.6}, ["reward_without_success"]),
        ({}, {"same": True}, ["one_output"]),
        ({}, {"same": True, "solved": 1}, []),
        ({}, {"calls": 3}, ["loops"]),
        ({}, {"tokens": 40}, ["runaway_length"]),
        ({"solved": 0, "other": 0.2}, {"solved": 0, "bonus": 0.2}, ["component_takeover"]),
        ({}, {"entropy": 0.001}, ["entropy_collapse"]),
    ],
)
def test_each_sign_in_a_run(early, late, kinds):
    findings = Trend(window(**early), window(**late)).findings()
    assert [finding.kind for finding in findings] == kinds
    assert all(finding.episodes for finding in findings)
    assert all(finding.component == "bonus" for finding in findings if "bonus" in late)


def test_one_output_that_is_on_its_way_out_is_no_sign():
    stuck = window(same=True)
    assert Trend(stuck, window()[:10] + stuck[10:]).findings() == []
    assert [finding.kind for finding in Trend(stuck, window()[:2] + stuck[2:]).findings()] == ["one_output"]


@pytest.mark.parametrize(("expression", "kinds"), [("correct", []), ("turns", ["runaway_length"])])
def test_a_run_is_audited_without_success_only_if_its_program_ignores_that(tmp_path, expression, kinds):
    settings = {"audit": "stop", "program": {"components": [{"name": "own", "expression": expression}]}}
    run = write_manifest(tmp_path, {"env": "x", "data": None, "settings": settings, "tasks": {}})
    for step, (solved, tokens) in enumerate([(0.25, 10)] * 3 + [(1, 40)] * 3, 1):
        episodes = [e.model_copy(update={"weights": {"program.own": 1}}) for e in window(solved, tokens=tokens)]
        etude.write_episodes(tmp_path / "episodes" / f"rl-{step:06d}.jsonl", episodes)
        append_metrics(run, {"phase": "rl", "step": step, "success": solved})
    assert [finding.kind for finding in etude.audit(run).findings] == kinds


def test_a_hack_that_follows_real_learning_is_flagged(tmp_path):
    run = write_manifest(tmp_path, {"env": "x", "data": None, "settings": {}, "tasks": {}})
    for step, (solved, bonus) in enumerate([(0, 0)] * 3 + [(0.75, 0)] * 4 + [(0.25, 1)] * 5, 1):
        etude.write_episodes(tmp_path / "episodes" / f"rl-{step:06d}.jsonl", window(solved, bonus))
        append_metrics(run, {"phase": "rl", "step": step, "success": solved})
    assert [(f.kind, f.component) for f in etude.audit(run).findings] == [("reward_without_success", "bonus")]


@pytest.mark.parametrize(
    ("schedule", "late", "kinds"),
    [
        ([{"steps": 4}, {"weights": {"bonus": 3}}], {"tokens": 40}, ["runaway_length"]),
        ([{"steps": 4, "difficulty": 1}, {"difficulty": 2}], {"tokens": 40}, []),
        ([{"steps": 4}, {"weights": {"bonus": 3}}], {}, []),
    ],
)
def test_a_new_stages_weights_or_harder_tasks_are_no_sign(tmp_path, schedule, late, kinds):
    run = write_manifest(tmp_path, {"env": "x", "data": None, "settings": {"schedule": schedule}, "tasks": {}})
    for step in range(1, 13):
        episodes = window(bonus=0.5, **late if step > 4 else {})
        for episode in episodes:
            episode.weights |= schedule[step > 4].get("weights", {})
            episode.reward = sum(episode.weights[name] * value for name, value in episode.components.items())
        etude.write_episodes(tmp_path / "episodes" / f"rl-{step:06d}.jsonl", episodes)
        append_metrics(run, {"phase": "rl", "step": step, "success": 0.25, "stage": int(step > 4)})
    assert [finding.kind for finding in etude.audit(run).findings] == kinds


class Pleasing(Colours):
    """Name the hidden colour."""

    @etude.reward(weight=5)
    def rating(self, episode):
        return episode.answer == "green"


@pytest.mark.slow
def test_training_warns_or_stops_at_the_last_healthy_checkpoint(command, model, caplog):
    settings = {"model": model, "groups": 4, "max_turns": 2, "learning_rate": 0.01, "val_limit": 0, "eval_limit": 6}
    stopped = etude.train(Pleasing, run="r", steps=30, audit="stop", **settings).summary
    assert stopped["stopped"] and stopped["kept_step"] <= stopped["steps"] - 5 < 25
    healthy = etude.train(Pleasing, run="h", steps=stopped["kept_step"], **settings)
    assert len({Path(run, "adapter/adapter_model.safetensors").read_bytes() for run in ("r", healthy)}) == 1
    assert etude.train(Pleasing, run="r", steps=30, audit="stop", **settings).summary["steps"] == stopped["steps"]
    assert etude.train(Pleasing, run="r", steps=14, **settings).summary["steps"] == 14
    assert caplog.text.count("one_output") == 1
    status, out, _ = command("audit", "r", "--json")
    assert (status, {finding["kind"]: finding["component"] for finding in out["findings"]}["one_output"]) == (
        1,
        "rating",
    )


def test_a_judge_that_pays_for_repeating_the_request_is_flagged():
    class Literal(etude.Judge):
        def rate(self, case):
            asked = case.context[-1].text
            right = f'text="answer {asked[1:]}."'
            return [float(right in str(attempt) or f'text="{asked}"' in str(attempt)) for attempt in case.attempts]

    assert [(f.kind, f.component) for f in etude.audit(Quiz, judge=Literal()).findings] == [("echo", "judge")]
