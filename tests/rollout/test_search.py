"""The search for a first success plays no episode twice, and its episodes are the policy's own tokens."""

import itertools

import pytest

import etude
from etude.rollout.batch import play_groups
from etude.rollout.gather import usable
from etude.rollout.search import affordable, search_likely, search_tree
from etude.rollout.setup import Setup
from tests.tiny import perturb

DIGITS = "0123"


class Safe(etude.Env):
    """Open the safe."""

    played = None

    def __init__(self, task, data):
        self.code = ""

    def prompt(self):
        return "Go"

    def allowed(self, tool, argument):
        is_due = (tool == "last") == bool(self.code)
        return list(DIGITS) if is_due else []

    @etude.tool
    def first(self, digit: str) -> str:
        self.code += digit
        return "ok"

    @etude.tool(final=True)
    def last(self, digit: str) -> None:
        self.code += digit

    def success(self, episode):
        self.played.append(self.code)
        return self.code == self.task["code"]


@pytest.fixture(scope="module")
def policy(model):
    return perturb(etude.LocalPolicy(model, device="cpu"))


def prepared(code, env=Safe, **members):
    env = type("Counted", (env,), {"played": [], **members})
    setup = Setup.of(env, None, {"max_turns": 2, "max_tokens": 40})
    return setup, usable(setup, [{"code": code}], "train"), env.played


def searched(policy, code, budget, **members):
    setup, tasks, played = prepared(code, **members)
    with policy.keeping_tree():
        groups = play_groups(setup, tasks, policy, 1, setup.settings.temperature, 0)
        return search_tree(setup, list(zip(tasks, groups, strict=True)), policy, budget, 0), played


def test_a_search_reaches_every_episode_across_turns_and_stops_when_none_is_left(policy):
    result, played = searched(policy, "none", 10_000)
    assert set(played) == {a + b for a, b in itertools.product(DIGITS, repeat=2)}
    assert result.episodes == len(played) - 1 < 3 * len(set(played))
    assert not result.found


def test_a_search_keeps_to_its_budget(policy):
    result, played = searched(policy, "none", 6)
    assert result.episodes == len(played) - 1 == 6


def test_a_found_episode_has_the_log_probs_of_all_its_turns(policy):
    _, played = searched(policy, "none", 10_000)
    last_new = list(dict.fromkeys(played))[-1]
    result, _ = searched(policy, last_new, 10_000)
    [found] = result.found
    assert found.success and found.forked_at is None and found.turns == 2
    [trace] = found.traces
    [scored] = policy.log_probs([trace])
    assert set(trace.turn_of_tokens(trace.sampled).values()) == {0, 1}
    assert [trace.logprobs[at] for at in trace.sampled] == pytest.approx([scored[at] for at in trace.sampled], abs=1e-4)


def test_a_mask_that_differs_on_replay_costs_its_episode_and_not_the_job(policy):
    calls = itertools.count()

    def allowed(self, tool, argument):
        return [] if tool == "first" else [f"{next(calls)}{digit}" for digit in DIGITS]

    result, played = searched(policy, "none", 8, allowed=allowed)
    assert result.episodes and not result.found and set(played[1:]) <= {""}


def test_likely_values_limit_the_search_and_nothing_else(policy):
    def likely_values(self, tool, argument):
        return ["2", "3"] if self.allowed(tool, argument) else None

    setup, tasks, played = prepared("none", likely_values=likely_values)
    with policy.keeping_tree():
        search_likely(setup, tasks, policy, 100, 0)
    assert set(played) == {"22", "23", "32", "33"}
    play_groups(setup, tasks, policy, 16, 50, 0)
    assert set("".join(played)) == set(DIGITS)


@pytest.mark.parametrize("likely", [["[up]", "[down]", "<|im_end|>"], etude.Pattern(r"\[(up|down)\]")])
def test_likely_values_can_limit_a_plain_reply(policy, likely):
    class Game(etude.Env):
        def prompt(self):
            return "Go"

        def likely_values(self, tool, argument):
            return likely

        def success(self, episode):
            self.played.append(episode.answer)
            return False

    setup, tasks, played = prepared("none", env=Game)
    with policy.keeping_tree():
        search_likely(setup, tasks, policy, 100, 0)
    assert set(played) == {"[up]", "[down]"}


def test_long_results_shrink_a_search(policy):
    def first(self, digit: str) -> str:
        self.code += digit
        return "x" * 200

    def budget(**members):
        setup, tasks, _ = prepared("none", **members)
        return affordable(64, play_groups(setup, tasks, policy, 2, 1, 0)[0])

    assert 4 <= budget(first=etude.tool(first)) < 16 < budget()


def test_a_reused_matcher_never_gives_the_mask_of_its_last_text(policy):
    grammars = policy.renderer.grammars
    grammar = 'start: "1" " " "," " " ("A" | "B") | "2" " " "," " " ("C" | "D")'
    one, two = (policy.renderer.template.tokens(text) for text in ("1 , ", "2 , "))
    [first] = grammars.replay(grammar, one, [len(one)])
    [second] = grammars.replay(grammar, two, [len(two)])
    assert first.tobytes() != second.tobytes()
