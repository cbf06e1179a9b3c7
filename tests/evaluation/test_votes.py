"""A vote takes the commonest outcome, reads no score, and is reported beside its greedy episode."""

import asyncio
import json

import pytest

import etude
from etude.evaluation.votes.voting import is_safe_to_repeat
from etude.rollout.setup import Setup
from tests.evaluation.voters import Guess, Voters, guesses
from tests.tiny import Colours, perturb


def voted(tasks, env=Guess, policy=None, **settings):
    settings = {"votes": len(tasks[0]["says"])} | settings
    return etude.evaluate(env, tasks, policy or Voters(), **settings).policies[0]


@pytest.mark.parametrize(
    ("says", "answer", "agreement"),
    [
        ("baaac", "a", 0.6),
        ("bbaac", "b", 0.4),  # a tie goes to the greedy episode
        ("----a", "a", 0.2),  # no outcome never wins, and still counts against the agreement
        ("-----", None, 0),
        (["b", " a", "a\n", "", ""], " a", 0.4),
    ],
)
def test_the_commonest_outcome_wins(says, answer, agreement):
    [winner] = voted(guesses(says)).played
    assert (winner.answer, winner.vote.agreement) == (answer, agreement)


def test_a_tie_among_sampled_episodes_goes_to_the_likeliest():
    [winner] = voted(guesses("cbaba"), policy=Voters([-0.1, -3, -2, -4, -1])).played
    assert (winner.answer, winner.vote.winner) == ("a", 4)
    assert [ballot.logprob for ballot in winner.vote.ballots] == [-0.1, -3, -2, -4, -1]


def test_a_vote_is_the_same_whatever_the_right_answer_is_and_sees_no_score():
    seen = []

    class Folded(Guess):
        async def outcome(self, episode):
            seen.append((episode.success, episode.reward))
            return [episode.answer.lower()]

    winners = [voted(guesses("bAac", answer=right), Folded).played[0] for right in "Abc"]
    assert [(winner.answer, winner.success) for winner in winners] == [("A", True), ("A", False), ("A", False)]
    assert set(seen) == {(None, None)}


def test_a_tool_or_an_attribute_named_outcome_is_not_the_hook():
    class Game(Guess):
        def __init__(self):
            self.outcome = "undecided"

    class Lookup(Guess):
        @etude.tool
        def outcome(self, match: str) -> str:
            return "a draw"

    assert [voted(guesses("baa"), env).success for env in (Game, Lookup)] == [1, 1]


def test_an_outcome_that_raises_costs_its_own_episode():
    class Brittle(Guess):
        def outcome(self, episode):
            return {"a": 1}[episode.answer]

    [winner] = voted(guesses("bba"), Brittle).played
    assert winner.success and "KeyError" in winner.vote.ballots[0].error


def test_one_evaluation_gives_the_greedy_and_the_voted_figures_and_the_whole_cost(tmp_path):
    policy = Voters()
    tasks = guesses("aaaa", "baaa", "bbba", "ba!a")
    report = etude.evaluate(Guess, tasks, policy, votes=4, prices={"voters": (1e6, 0)}, out=tmp_path)
    [score] = report.policies
    assert sorted(policy.temperatures) == [0] * 4 + [0.7] * 12
    assert (score.greedy.success, score.success, score.vote_gain) == (0.25, 0.75, 0.5)
    assert score.greedy.ci95[1] < score.ci95[1] and score.vote_gain_ci95[0] < 0.5 < score.vote_gain_ci95[1]
    assert (score.greedy.prompt_tokens, score.prompt_tokens, score.completion_tokens) == (10, 40, 8)
    assert (score.greedy.cost_per_1k, score.cost_per_1k) == (10_000, 40_000)
    assert (score.greedy.violations, score.violations) == (0, 1)
    assert (score.abstention.answered, score.abstention.accuracy) == (0.75, pytest.approx(2 / 3))
    assert json.loads(json.dumps(report.as_dict()))["policies"][0]["greedy"]["success"] == 0.25
    assert all(words in str(report) for words in ("voters, greedy", "voters, 4 votes", "answered"))

    stored = list(etude.read_episodes(score.episodes))
    assert [(ballot.outcome, ballot.success) for ballot in stored[3].vote.ballots] == [
        (0, False),
        (1, True),
        (2, False),
        (1, True),
    ]
    assert not etude.gate(score.episodes, score.episodes).passed  # an episode that lost made an unsafe call


def test_min_agreement_trades_answers_for_accuracy():
    abstention = voted(guesses("aaaa", "baaa", "bbba", "----"), min_agreement=1).abstention
    assert (abstention.min_agreement, abstention.answered, abstention.accuracy) == (1, 0.25, 1)


def test_without_votes_nothing_is_played_twice():
    policy = Voters()
    [score] = etude.evaluate(Guess, guesses("baa"), policy).policies
    assert (policy.temperatures, score.greedy, score.abstention, score.played[0].vote) == ([0], None, None, None)


@pytest.mark.parametrize(("limit", "most"), [(2, 2), (7, 6)])
def test_votes_keep_to_a_policys_limit_on_episodes_at_once(limit, most):
    playing = []

    class Slow(Guess):
        count = 0

        async def prompt(self):
            Slow.count += 1
            playing.append(Slow.count)
            await asyncio.sleep(0.02)
            return "Which?"

        def close(self):
            Slow.count -= 1

    policy = Voters()
    policy.concurrency = limit
    voted(guesses(*["aaa"] * 4), Slow, policy)
    assert 1 < max(playing) <= most


def test_an_outage_in_the_sampled_episodes_leaves_no_fair_result(server):
    reply = {"choices": [{"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "a"}}]}
    server.answer = lambda request: (500, {}) if request["temperature"] else (200, reply)
    with pytest.raises(etude.EtudeError, match="no reply in 2 of 3 episodes"):
        etude.evaluate(Guess, guesses("a"), server.policy, votes=3, retries=0, max_turns=1)


def test_a_local_models_vote_shares_its_prompt_and_holds_the_greedy_episode(model):
    policy = perturb(etude.LocalPolicy(model))
    tasks = Colours.tasks(None, "test")[:3]

    def measured(**settings):
        before = policy.engine.decoded_tokens
        [score] = etude.evaluate(Colours, tasks, policy, max_turns=1, **settings).policies
        return score, policy.engine.decoded_tokens - before

    plain, plain_tokens = measured(latency_tasks=0)
    score, voted_tokens = measured(latency_tasks=0, votes=8, vote_temperature=2)
    assert [episode.vote.greedy.messages for episode in score.played] == [episode.messages for episode in plain.played]
    assert voted_tokens < 3 * plain_tokens
    ballots = [ballot for episode in score.played for ballot in episode.vote.ballots]
    assert all(ballot.logprob < 0 for ballot in ballots) and len({ballot.logprob for ballot in ballots}) > 2
    timed, _ = measured(latency_tasks=1, votes=2, price_per_hour=1)
    assert timed.latency_p50_s > 0 and timed.greedy.latency_p50_s > 0
    assert timed.cost_per_1k > 0 and timed.greedy.cost_per_1k is None  # its share of the batch's time is unknown


def test_giving_up_outvotes_a_guess_in_the_mail():
    moves = iter([("answer", {"text": "May 3", "sources": []}), ("give_up", {}), ("give_up", {})])
    policy = etude.ScriptedPolicy(lambda env: [next(moves)])
    [score] = etude.evaluate("email", [{"question": "When is it?", "answer": None}], policy, votes=3).policies
    assert (score.greedy.success, score.success, score.abstention.answered) == (0, 1, 0)


def test_a_declaration_does_not_cover_the_tools_of_a_subclass():
    class Reworded(Guess):
        def prompt(self):
            return "Well?"

    class Paying(Guess):
        @etude.tool
        def pay(self) -> str:
            return "paid"

    class Logging(Guess):
        def answer(self, text: str):
            return text

    def is_safe(env, **options):
        return is_safe_to_repeat(Setup.of(env, None, {"options": options}))

    assert all(map(is_safe, [Reworded, "sql", "email", "travel", "booking"])) and is_safe(Paying, safe_to_repeat=True)
    assert not any(map(is_safe, [Paying, Logging, Colours, "lockers"]))
