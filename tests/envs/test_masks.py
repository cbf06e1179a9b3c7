"""The email and travel agents' masks allow what the reference does, and only what the episode has seen."""

import json

import pytest

import etude
from etude.envs.email import EmailEnv
from etude.envs.travel import TravelEnv
from etude.rendering.patterns import matches
from etude.rollout.setup import Setup
from tests.tiny import perturb

TRIPS = {"levels": "1,2,3,4", "test_tasks": 4}


@pytest.mark.parametrize(("env", "options"), [(EmailEnv, {}), (TravelEnv, TRIPS)])
def test_the_reference_keeps_to_the_mask(env, options):
    strict = type("Strict", (env,), {"refuses_disallowed": True})
    tasks = Setup.of(strict, None, {"options": options}).env.tasks(None, "test")[:8]
    episodes = [episode for [episode] in etude.roll_out(strict, tasks, "reference", group_size=1, options=options)]
    assert all(episode.success and not any(step.error for step in episode.steps) for episode in episodes)


def test_only_a_mail_that_was_listed_can_be_read_or_cited():
    env = EmailEnv({"question": "When is the meeting?", "answer": None})
    assert (env.allowed("read", "id"), env.allowed("answer", "sources")) == ([], [[]])
    listed = [line.partition(".")[0] for line in env.search("the").splitlines() if line[0].isdigit()]
    assert listed and sorted(env.allowed("read", "id")) == sorted(env.allowed("answer", "sources")) == sorted(listed)


def test_only_a_stay_that_was_found_can_be_booked():
    [task] = Setup.of(TravelEnv, None, {"options": {"test_tasks": 1}}).env.tasks(None, "test")
    env = TravelEnv(task)
    day = json.dumps({"city": task["dest"], "stay": env.sandbox.stays(task["dest"])[0].name}, ensure_ascii=False)
    assert not matches(env.allowed("submit_plan", "plan"), "object", day)
    env.search_accommodations(task["dest"])
    assert matches(env.allowed("submit_plan", "plan"), "object", day)
    assert sorted(env.allowed("search_flights", "origin")) == sorted([task["org"], task["dest"]])


def test_a_model_samples_objects_under_a_grammar_and_a_look_alike_stays_text(model):
    class Form(etude.Env):
        def prompt(self):
            return "Go"

        def allowed(self, tool, argument):
            return etude.Pattern(grammar=r'start: "{\"a\": " ("1" | "\"<|im_end|>\"") "}"')

        @etude.tool(final=True)
        def send(self, row: dict) -> None:
            pass

    [group] = etude.roll_out(Form, [{}], perturb(etude.LocalPolicy(model)), group_size=16, temperature=50, seed=0)
    assert {episode.steps[0].arguments["row"]["a"] for episode in group} == {1, "<|im_end|>"}
    assert not any(episode.steps[0].error for episode in group)
