"""A world as an arena. A trial is a short run of PPO, and its last episodes join the critic's evidence."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from statistics import fmean

import numpy as np
import torch

from etude.core.errors import EtudeError
from etude.core.seeds import derive_seed
from etude.core.settings.program import Program
from etude.reward_design.arenas.arena import Arena
from etude.reward_design.authors.critic import Evidence, criticise
from etude.reward_design.brief import Brief
from etude.reward_design.feedback import describe_extremes, describe_training
from etude.reward_design.result_cache import CachedResult, ResultCache
from etude.reward_design.settings import DesignSettings
from etude.reward_design.teams.ppo import TeamLearner, UpdateMetrics
from etude.reward_design.teams.rollouts import Rollouts, call, play
from etude.reward_design.teams.world import Values, World
from etude.reward_design.trail import CheckResult, Trial
from etude.rewards.programs.reward import Reward

_PROBES = 32
_KEPT_OF_TRIAL = 8
_MOST_EVIDENCE = 384
_NOISE = (0.0, 0.05)
"""How often the scripted solver acts at random, in its two sets of episodes."""
_RESET_KEY = "loosened"
"""Marks a reset of exploration in a team's history. Stored designs have this word in their cache keys."""


@dataclass(frozen=True)
class Snapshot:
    """A team at one moment of its training.

    `history` lists all the training that led to it, and is its key in the cache. `state` holds its weights and
    optimizer, `updates` its metrics since it began on the program `reward`, and `latest` some episodes of the last
    update.
    """

    seed: int
    history: tuple[object, ...] = ()
    state: Mapping[str, Values] | None = None
    updates: tuple[UpdateMetrics, ...] = ()
    latest: Rollouts | None = None
    reward: Program | None = None
    needs_reset: bool = False
    """Whether it is to have its exploration reset before it trains on."""

    @property
    def steps(self) -> int:
        """The world steps that it has trained for."""
        return int(self.state["steps"]) if self.state else 0


def success_level(updates: Sequence[UpdateMetrics]) -> float:
    """Return the true success over these updates, from 0 to 1: the mean of its rate and its graded score."""
    return fmean((update.success + update.score) / 2 for update in updates)


def last_quarter(updates: Sequence[UpdateMetrics]) -> Sequence[UpdateMetrics]:
    """Return the last quarter of the updates, and at least one."""
    return updates[-max(len(updates) // 4, 1) :]


class WorldArena(Arena):
    """Tries rewards by training teams in `world`, and checks them on the episodes that it has seen so far."""

    def __init__(self, world: World, brief: Brief, settings: DesignSettings, cache: ResultCache) -> None:
        super().__init__(brief, world.agents, world.sparse)
        self.world = world
        self._settings = settings
        self._cache = cache
        self._evidence: Evidence | None = None
        self._probe_count = 0

    def criticise(self, reward: Reward) -> list[CheckResult]:
        return criticise(self.world, self.samples, self.evidence, reward)

    def trials(
        self, rewards: Sequence[Reward], seed: int, halve: bool, start: Snapshot | None = None
    ) -> list[Trial | CheckResult]:
        """Train on each reward in two halves, from new weights or from those of `start`.

        Fitness is the `success_level` of the whole trial, so faster learning counts.
        """
        first = replace(start, seed=seed, updates=()) if start else Snapshot(seed)
        teams = dict.fromkeys(range(len(rewards)), first)
        results: dict[int, Trial | CheckResult] = {}

        def train_half() -> list[int]:
            """Return the numbers of the teams that are still in, the best first."""
            for number in list(teams):
                try:
                    teams[number] = self.train(teams[number], rewards[number], self._settings.trial_steps // 2)
                except NotFinite as error:
                    results[number] = CheckResult(check="trial", passed=False, reason=str(error))
                    del teams[number]
            return sorted(teams, key=lambda number: -success_level(last_quarter(teams[number].updates)))

        ranked = train_half()
        if halve:
            for number in ranked[math.ceil(len(ranked) / 2) :]:
                results[number] = self._trial(teams.pop(number), rewards[number], stopped=True)
        for number in train_half():
            results[number] = self._trial(teams[number], rewards[number], stopped=False)
        return [results[number] for number in range(len(rewards))]

    def train(self, team: Snapshot, reward: Reward, steps: int) -> Snapshot:
        """Return the team after `steps` more world steps. If the reward is new to it, its exploration is reset first.

        Raises `NotFinite` if the reward gives NaN or infinity.
        """
        resets = team.needs_reset or team.reward not in (None, reward.program)
        history = team.history
        if team.needs_reset:
            history += (_RESET_KEY,)
        history += ([team.seed, team.steps, reward.program.model_dump(), steps],)

        def compute() -> CachedResult:
            learner = self.learner(team)
            if resets:
                learner.reset_exploration()
            try:
                updates = learner.train(reward, steps)
            except FloatingPointError as error:
                return str(error), {}
            state = {f"team/{name}": value.numpy() for name, value in learner.state().items()}
            return list(map(asdict, updates)), state | learner.latest[:_PROBES].arrays("latest/")

        found, arrays = self._cache.get_or_compute("training", history, compute)
        if isinstance(found, str):
            raise NotFinite(found)
        state = {name.removeprefix("team/"): value for name, value in arrays.items() if name.startswith("team/")}
        updates = tuple(UpdateMetrics(**fields) for fields in found)
        if not resets:
            updates = team.updates + updates
        return Snapshot(team.seed, history, state, updates, Rollouts.of(arrays, "latest/"), reward.program)

    def learner(self, team: Snapshot) -> TeamLearner:
        """Return a learner with the team's weights and optimizer state."""
        learner = TeamLearner(self.world, self._settings, team.seed)
        if team.state:
            learner.restore({name: torch.from_numpy(value) for name, value in team.state.items()})
        return learner

    def store(self, played: Rollouts) -> None:
        """Add episodes to the evidence. The first random and scripted ones stay, and of the rest the oldest go."""
        others = self.evidence.others
        probes = others[: self._probe_count]
        later = Rollouts.join([others[self._probe_count :], played])[-_MOST_EVIDENCE:]
        self._evidence = replace(self.evidence, others=Rollouts.join([probes, later]))

    @property
    def evidence(self) -> Evidence:
        """The episodes that the critic checks rewards on. The first are played when they are first needed."""
        if self._evidence is None:
            _, arrays = self._cache.get_or_compute("probes", [], self._probe)
            breaches = {rule: self._breach(rule) for rule in self.brief.rules}
            self._evidence = Evidence(Rollouts.of(arrays, "idle/"), breaches, Rollouts.of(arrays, "others/"))
            self._probe_count = len(self._evidence.others)
        return self._evidence

    def _probe(self) -> CachedResult:
        """Episodes of idling, of random play, and of the world's scripted solver."""
        world = self.world
        random = np.random.default_rng(derive_seed(self._settings.seed, "probes"))

        def noisy(noise: float, count: int) -> Rollouts:
            def act(seen_BAF: Values) -> Values:
                random_BA = random.integers(world.actions, size=seen_BAF.shape[:2])
                solved_BA = call(world, "reference")
                if solved_BA is None:
                    return random_BA
                return np.where(random.random(random_BA.shape) < noise, random_BA, solved_BA)

            return play(world, act, count, random)

        idle = play(world, lambda seen_BAF: np.full(seen_BAF.shape[:2], world.idle), _PROBES, random)
        others = Rollouts.join([noisy(1.0, 4 * _PROBES), *(noisy(noise, _PROBES) for noise in _NOISE)])
        return None, idle.arrays("idle/") | others.arrays("others/")

    def _breach(self, rule: str) -> Rollouts:
        """Episodes that break a rule, by a team that was trained to."""
        reward = Reward(Program.of({"name": "breach", "expression": f"({rule}) != 0"}), self.world.signals)
        played = self.train(Snapshot(derive_seed(self._settings.seed, rule)), reward, self._settings.trial_steps).latest
        assert played
        return played[played.earnings(reward)[0] > 0]

    def _trial(self, team: Snapshot, reward: Reward, stopped: bool) -> Trial:
        assert team.latest
        self.store(team.latest[:_KEPT_OF_TRIAL])
        end = last_quarter(team.updates)
        return Trial(
            fitness=success_level(team.updates),
            success=fmean(update.success for update in end),
            score=fmean(update.score for update in end),
            steps=round(sum(update.length for update in team.updates) * self._settings.copies),
            stopped=stopped,
            feedback=f"{describe_training(team.updates)}\n{describe_extremes(self.world, team.latest, reward)}",
        )


class NotFinite(EtudeError):
    """A reward that passed the checks gave NaN or infinity in training."""
