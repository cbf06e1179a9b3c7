import itertools

import pytest

import etude
from etude.core.settings import Settings
from etude.envs.lockers import LockersEnv
from etude.policies.vllm import VllmAdapters, VllmPolicy
from etude.rollout.fork import fork_episode
from etude.rollout.gather import usable
from etude.rollout.setup import Setup
from tests.scaling.vllm_stand_in import standing_in
from tests.tiny import Colours, dictate, ids, perturb

LIMITS = {"max_turns": 4, "max_tokens": 6}


class Tally(etude.Env):
    """Add up."""

    total = 0

    def prompt(self):
        return "Go"

    @etude.tool
    def add(self, big: bool) -> int:
        self.total += 10 if big else 1
        return self.total

    @etude.reward
    def noise(self, episode):
        return self.total + sum(map(ord, episode.id)) / 1000


class Talk(etude.Env):
    """Talk."""

    def prompt(self):
        return "Go"

    def respond(self, text):
        return "More"

    @etude.reward
    def noise(self, episode):
        return sum(map(ord, str(episode.messages))) % 7


@pytest.fixture(scope="module")
def policy(model):
    return perturb(etude.LocalPolicy(model))


def played(env, policy, task=None, **settings):
    """An episode, and a function that forks it."""
    settings = LIMITS | settings
    [[episode]] = etude.roll_out(env, [task or {"n": 1}], policy, group_size=1, seed=0, **settings)

    def fork(turn, n=3, of=episode, env=env, policy=policy, **changes):
        setup = Setup.of(env, None, settings, changes)
        [prepared] = usable(setup, [task or {"n": 1}], "train")
        return fork_episode(setup, prepared, of, turn, n, policy, 0.8, 1)

    return episode, fork


def adding(policy, **settings):
    """An episode of `Tally` whose turns are all calls."""

    class Endless(Tally):
        @etude.tool(final=True)
        def stop(self) -> None:
            raise etude.ToolError("not yet")

    return played(Endless, policy, max_tokens=32, **settings)


def sampled_turns(episode):
    spans = [(trace, span) for trace in episode.traces for span in trace.spans]
    return {span.turn for trace, span in spans if any(p is not None for p in trace.logprobs[span.start : span.stop])}


def agrees(policy, forks):
    """Whether the learner gives the sampler's log-probs to just the tokens that the forks sampled."""
    update = etude.Learner(policy).update(etude.grpo([forks], skip_ties=False), learning_rate=0)
    sampled = [p for fork in forks for trace in fork.traces for p in trace.logprobs if p is not None]
    return update.ratio_gap < 1e-3 and update.trained_tokens == len(sampled) > 0


def test_a_fork_keeps_the_stored_ids_and_trains_only_its_own_turns(policy, monkeypatch):
    unusual = ids(policy, "r", "e", "d", "<|im_end|>")
    assert unusual != ids(policy, "red", "<|im_end|>")
    with monkeypatch.context() as patch:
        dictate(patch, unusual * 4)
        episode, fork = played(Talk, policy)
    before = episode.model_copy(deep=True)
    [stored] = episode.traces
    forks = fork(2)
    for each in forks:
        [trace] = each.traces
        start = stored.spans[2].start
        assert trace.tokens[:start] == stored.tokens[:start] and trace.spans[:2] == stored.spans[:2]
        assert (each.forked_at, each.turns, sampled_turns(each)) == (2, 4, {2, 3})
        assert each.messages[:6] == episode.messages[:6]
        assert each.completion_tokens == sum(span.stop - span.start for span in trace.spans)
    assert len({str(each.messages) for each in forks}) == len({each.id for each in forks} - {episode.id}) == 3
    assert episode == before and agrees(policy, forks)
    assert [each.messages for each in fork(2)] == [each.messages for each in forks]


def test_the_environment_is_rebuilt_with_the_faults_that_it_met(policy):
    episode, fork = adding(policy, max_turns=8, faults={"error": 0.7})
    faults = [step.fault for step in episode.steps[:6]]
    assert set(faults) == {"error", None}
    forks = fork(6, n=6)
    for each in forks:
        assert [(step.fault, step.result) for step in each.steps[:6]] == [
            (step.fault, step.result) for step in episode.steps[:6]
        ]
        added = [10 if step.arguments["big"] else 1 for step in each.steps if not step.error]
        assert each.reward == pytest.approx(sum(added) + sum(map(ord, each.id)) / 1000)
    assert {step.fault for each in forks for step in each.steps[6:]} == {"error", None}
    assert agrees(policy, forks)


def test_turn_zero_is_a_fresh_attempt_and_a_fork_can_be_forked(policy):
    _, fork = played(Talk, policy)
    [fresh] = fork(0, n=1)
    assert (fresh.forked_at, sampled_turns(fresh)) == (0, {0, 1, 2, 3})
    [first] = fork(2, n=1)
    for turn in (1, 3):
        forks = fork(turn, of=first)
        start = first.traces[0].spans[turn].start
        assert all(each.traces[0].tokens[:start] == first.traces[0].tokens[:start] for each in forks)
        assert sampled_turns(forks[0]) == set(range(turn, 4)) and agrees(policy, forks)


def test_the_token_budget_counts_the_shared_turns(policy):
    episode, fork = played(Talk, policy)
    shared = sum(span.stop - span.start for span in episode.traces[0].spans[:2])
    [each] = fork(2, n=1, max_episode_tokens=shared + 1)
    assert (each.end, each.turns, each.completion_tokens) == ("max_tokens", 3, shared + 1)


@pytest.mark.parametrize("turn", [1, 2])
def test_each_agent_of_a_team_goes_on_from_its_own_trace(policy, turn):
    class Chatty(LockersEnv):
        def tools_of_agent(self):
            return ["message"]

    episode, fork = played(Chatty, policy, {"wanted": "hat", "lockers": {"hat": 7}}, max_tokens=16)
    forks = fork(turn)
    for each in forks:
        assert [[span.turn for span in trace.spans] for trace in each.traces] == [[0, 2], [1, 3]]
        for own, stored in zip(each.traces, episode.traces, strict=True):
            assert own.tokens[: stored.spans[0].start] == stored.tokens[: stored.spans[0].start]
        assert sampled_turns(each) == set(range(turn, 4))
    assert agrees(policy, forks)


def test_an_own_agent_is_forked_across_its_conversations(policy):
    async def drafting(task, client):
        messages = [{"role": "user", "content": "Go"}]
        draft = (await client.chat.completions.create(model="any", messages=messages)).choices[0].message.content
        messages = [{"role": "user", "content": f"Improve {draft}"}]
        return len((await client.chat.completions.create(model="any", messages=messages)).choices[0].message.content)

    episode, fork = played(drafting, policy)
    forks = fork(1)
    assert all(each.traces[0].tokens == episode.traces[0].tokens and sampled_turns(each) == {1} for each in forks)
    assert agrees(policy, forks)


def test_vllm_goes_on_from_the_stored_ids(model, policy, tmp_path):
    episode, fork = played(Talk, policy)
    policy.save(tmp_path)
    with standing_in(model) as server:
        settings = Settings(model=model, vllm=server.url)
        VllmAdapters(settings).load("trained", tmp_path)
        remote = VllmPolicy(settings)
        remote.adapter = "trained"
        forks = fork(2, policy=remote)
    start = episode.traces[0].spans[2].start
    assert all(each.traces[0].tokens[:start] == episode.traces[0].tokens[:start] for each in forks)
    assert sampled_turns(forks[0]) == {2, 3} and agrees(policy, forks)


CLOCK = itertools.count()


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"respond": lambda self, text: f"At {next(CLOCK)}"}, r'"More"] is now ["user", "At '),
        ({"prompt": lambda self: "Stop"}, "before turn 0"),
        ({"respond": lambda self, text: None}, "it ended before turn 1"),
        ({"add": Tally.add}, "the tools have changed"),
    ],
)
def test_a_replay_that_differs_is_named_and_never_trained(policy, caplog, changes, words):
    _, fork = played(Talk, policy)
    forks = fork(2, env=type("Changed", (Talk,), changes))
    assert all(each.reward is None and not each.traces and words in each.error for each in forks)
    assert "3 of 3 forks are left unscored" in caplog.text and etude.grpo([forks], skip_ties=False) == []


def test_what_cannot_be_forked_is_refused(policy):
    _, fork = played(Talk, policy)
    for turn in (-1, 4):
        with pytest.raises(etude.EtudeError, match="at a turn from 0 to 3"):
            fork(turn)
    with pytest.raises(etude.EtudeError, match="1 or more"):
        fork(1, n=0)
    with pytest.raises(etude.EtudeError, match="needs a local model or vLLM"):
        fork(1, policy=etude.ScriptedPolicy(["hi"]))
    _, fork = played(Colours, "reference", {"colour": "red"})
    with pytest.raises(etude.EtudeError, match="has no `traces`"):
        fork(1, policy=policy)
