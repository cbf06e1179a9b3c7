"""Plays several episodes of a task together, and takes the commonest outcome.

Each outcome is read before its episode is scored, and the winner is chosen by outcomes and log-probs alone. So a vote
never depends on a success or a reward.
"""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from etude.core.env import Env, find_hook
from etude.core.episode import JUDGE, Ballot, Episode, Vote, sampled_logprobs
from etude.core.errors import EtudeError, describe
from etude.core.policy import Call, Policy
from etude.core.seeds import derive_seed
from etude.core.task import Task
from etude.evaluation import statistics
from etude.policies.calling.deadline import Caller
from etude.rollout.batch import play_all, run_together
from etude.rollout.play import play
from etude.rollout.setup import Setup

_BALLOT_CHARS = 300
"""How much of an answer or a call a ballot keeps."""


@dataclass
class Voter:
    """One episode of a vote, and what its environment said of it before it was scored and closed."""

    temperature: float
    seed: int
    episode: Episode = field(init=False)
    outcome: object = None
    shown: Mapping[str, Any] = field(default_factory=dict)
    finished: float = 0.0
    """When its outcome was known, on the clock of `time.perf_counter`."""

    @property
    def logprob(self) -> float | None:
        """The total log-prob of its sampled tokens, if the policy knows them."""
        return math.fsum(sampled_logprobs([self.episode])) if self.episode.traces else None


def is_safe_to_repeat(setup: Setup) -> bool:
    """Whether the environment declares that. A declaration doesn't cover tools that a subclass adds or replaces."""
    env = setup.env
    declaring = next(cls for cls in env.__mro__ if "safe_to_repeat" in vars(cls))
    methods = ["call_tool" if tool.is_outside else name for name, tool in setup.tools.items()]
    return env.safe_to_repeat is True and all(getattr(env, name) is getattr(declaring, name, None) for name in methods)


def play_votes(
    setup: Setup,
    tasks: Sequence[Task],
    policy: Policy,
    *,
    concurrency: int | None = None,
    scored: bool = True,
    first: int = 0,
    on_vote: Callable[[], object] | None = None,
) -> list[Episode]:
    """The winning episode of each task, with its `vote`.

    `concurrency` counts votes, and not their episodes. `first` is the first task's place in a larger batch.
    """
    polls = [Poll(setup, task, policy, number, scored=scored) for number, task in enumerate(tasks, first)]
    at_once = concurrency or max(_most_episodes(setup, policy) // setup.settings.votes, 1)
    return play_all([poll.play for poll in polls], setup, policy, at_once, on_vote)


class Poll:
    """The playing of one vote. Its first episode is the very one that the task gets without a vote.

    `number` is the task's place in its batch. With `shows`, each episode's `Env.show_answer` is read too.
    """

    def __init__(
        self, setup: Setup, task: Task, policy: Policy, number: int = 0, *, scored: bool, shows: bool = False
    ) -> None:
        self._setup = setup
        self._task = task
        self._policy = policy
        self._number = number
        self._scored = scored
        self._shows = shows
        self.shown: Mapping[str, Any] = {}
        """After `play`: what the environment shows of the winner."""

    async def play(self) -> Episode:
        """The winner, with its `vote`, and with the time and the tokens of all the episodes."""
        settings = self._setup.settings
        voters = [Voter(settings.eval_temperature, derive_seed(settings.seed, self._number))]
        for place in range(1, settings.votes):
            voters.append(Voter(settings.vote_temperature, derive_seed(settings.seed, self._number, place)))
        room = asyncio.Semaphore(_most_episodes(self._setup, self._policy))
        started = time.perf_counter()
        await run_together([self._play(voter, room) for voter in voters])
        episodes = [voter.episode for voter in voters]
        self._setup.driver.finish_group(episodes)
        ballots = self._ballots(voters)
        place = winning_place(ballots)
        self.shown = voters[place].shown
        whole = {
            "vote": Vote(ballots=ballots, winner=place, greedy=self._greedy(episodes[0])),
            "seconds": max(voter.finished for voter in voters) - started,
            "prompt_tokens": sum(episode.prompt_tokens for episode in episodes),
            "completion_tokens": sum(episode.completion_tokens for episode in episodes),
        }
        return episodes[place].model_copy(update=whole)

    async def _play(self, voter: Voter, room: asyncio.Semaphore) -> None:
        read = partial(self._read, voter)
        async with room:
            voter.episode = await play(
                self._setup, self._task, self._policy, voter.temperature, voter.seed, self._scored, read
            )
        voter.finished = voter.finished or time.perf_counter()  # an episode that broke was never read

    async def _read(self, voter: Voter, env: Env, caller: Caller, episode: Episode) -> None:
        seconds = self._setup.settings.tool_timeout
        own_outcome = self._hook(env, "outcome")
        if own_outcome:
            outcome = await caller.call(partial(own_outcome, episode), seconds)
        else:
            outcome = Env.outcome(env, episode)
        show = self._hook(env, "show_answer")
        if self._shows and show and outcome is not None:
            voter.shown = await caller.call(partial(show, episode), seconds)
        voter.outcome = outcome
        voter.finished = time.perf_counter()

    def _hook(self, env: Env, name: str) -> Callable[..., Any] | None:
        return find_hook(env, name) if self._setup.has(name) else None

    def _ballots(self, voters: Sequence[Voter]) -> list[Ballot]:
        outcomes = [voter.outcome for voter in voters]
        try:
            keys = [None if outcome is None else outcomes.index(outcome) for outcome in outcomes]
        except (TypeError, ValueError) as error:
            raise EtudeError(
                f"{self._setup.env.__name__}.outcome gave values that == cannot compare ({describe(error)}). "
                "Return a text, a number or a tuple."
            ) from None
        return list(map(_ballot, voters, keys))

    def _greedy(self, episode: Episode) -> Episode:
        """The first episode, as the vote keeps it. A judge sees only winners, so under a judge it has no reward."""
        reward = None if self._setup.weights.get(JUDGE) else episode.reward
        kept: dict[str, Any] = {"traces": [], "tools": [], "reward": reward, "batched": self._policy.batched}
        return episode.model_copy(update=kept).model_copy(deep=True)


def winning_place(ballots: Sequence[Ballot]) -> int:
    """The place of the episode that stands for a vote. If no episode has an outcome, it is the first.

    Of the episodes with a commonest outcome, the first, which is greedy, wins over the likeliest sampled one.
    """
    counts: Counter[int | None] = Counter(ballot.outcome for ballot in ballots if ballot.outcome is not None)
    most = max(counts.values(), default=0)
    leaders = [place for place, ballot in enumerate(ballots) if counts[ballot.outcome] == most]
    if leaders[0] == 0:
        return 0
    return max(leaders, key=lambda place: ballots[place].logprob or 0.0)


def _ballot(voter: Voter, key: int | None) -> Ballot:
    episode = voter.episode
    return Ballot(
        outcome=key,
        temperature=voter.temperature,
        logprob=voter.logprob,
        sampled_tokens=len(sampled_logprobs([episode])),
        success=statistics.outcome(episode),
        answer=episode.answer and episode.answer[:_BALLOT_CHARS],
        calls=[str(Call(step.tool, step.arguments))[:_BALLOT_CHARS] for step in episode.steps],
        violations=episode.violations,
        end=episode.end,
        error=episode.error,
    )


def _most_episodes(setup: Setup, policy: Policy) -> int:
    """How many episodes may be in play at once."""
    return min(setup.settings.concurrency, policy.concurrency or setup.settings.concurrency)
