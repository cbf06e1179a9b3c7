"""A world as an arena. A trial is a short run of PPO, and its last episodes join the critic's evidence."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from statistics import fmean

import numpy as np
import torch

from etude.core.errors import EtudeError
from etude.core.seeds import derive_seed
from etude.reward_design.arenas.arena import Arena
from etude.reward_design.authors.critic import Evidence, criticise
from etude.reward_design.brief import Brief
from etude.reward_design.feedback import process, trajectories
from etude.reward_design.memory import Kept, Memory
from etude.reward_design.settings import DesignSettings
from etude.reward_design.teams.ppo import Point, TeamLearner
from etude.reward_design.teams.rollouts import Rollouts, call, play
from etude.reward_design.teams.world import Values, World
from etude.reward_design.trail import Trial, Verdict
from etude.rewards.programs.program import Program, Reward

_PROBES = 32
_KEPT_OF_TRIAL = 8
_MOST_EVIDENCE = 384
_NOISE = (0.0, 0.05)
"""How often the scripted solver acts at random, in its two sets of episodes."""


@dataclass(frozen=True)
class Snapshot:
    """A team at one moment. `history` names all that led to it, and `points` are of its training on one reward."""

    seed: int
    history: tuple[object, ...] = ()
    state: Mapping[str, Values] | None = None
    points: tuple[Point, ...] = ()
    latest: Rollouts | None = None
    reward: Program | None = None
    restless: bool = False
    """Whether it is to be loosened before it trains on."""

    @property
    def steps(self) -> int:
        return int(self.state["steps"]) if self.state else 0


def level(points: Sequence[Point]) -> float:
    """True success over these updates, from 0 to 1: the mean of its rate and its graded score."""
    return fmean((point.success + point.score) / 2 for point in points)


def last_part(points: Sequence[Point]) -> Sequence[Point]:
    return points[-max(len(points) // 4, 1) :]


class WorldArena(Arena):
    def __init__(self, world: World, brief: Brief, settings: DesignSettings, memory: Memory) -> None:
        super().__init__(brief, world.agents, world.sparse)
        self.world, self._settings, self._memory = world, settings, memory
        self._evidence: Evidence | None = None

    def criticise(self, reward: Reward) -> list[Verdict]:
        return criticise(self.world, self.draws, self.evidence, reward)

    def trials(
        self, rewards: Sequence[Reward], seed: int, halve: bool, start: Snapshot | None = None
    ) -> list[Trial | Verdict]:
        """From new weights, or from those of `start`. Fitness is the mean `level`, so faster learning counts."""
        teams = dict.fromkeys(range(len(rewards)), replace(start, seed=seed, points=()) if start else Snapshot(seed))
        results: dict[int, Trial | Verdict] = {}
        for is_last in False, True:
            for number in list(teams):
                try:
                    teams[number] = self.train(teams[number], rewards[number], self._settings.trial_steps // 2)
                except NotFinite as error:
                    results[number] = Verdict(check="trial", passed=False, reason=str(error))
                    del teams[number]
            ranked = sorted(teams, key=lambda number: -level(last_part(teams[number].points)))
            for number in ranked if is_last else ranked[math.ceil(len(ranked) / 2) :] * halve:
                results[number] = self._trial(teams.pop(number), rewards[number], stopped=not is_last)
        return [results[number] for number in range(len(rewards))]

    def train(self, team: Snapshot, reward: Reward, steps: int) -> Snapshot:
        """A team that trained on another reward is loosened first."""
        is_new = team.restless or team.reward not in (None, reward.program)
        history = (
            *team.history,
            *["loosened"] * team.restless,
            [team.seed, team.steps, reward.program.model_dump(), steps],
        )

        def compute() -> Kept:
            learner = self.learner(team)
            if is_new:
                learner.loosen()
            try:
                points = learner.train(reward, steps)
            except FloatingPointError as error:
                return str(error), {}
            state = {f"team/{name}": value.numpy() for name, value in learner.state().items()}
            return list(map(asdict, points)), state | learner.latest[:_PROBES].arrays("latest/")

        found, arrays = self._memory.keep("training", history, compute)
        if isinstance(found, str):
            raise NotFinite(found)
        state = {name.removeprefix("team/"): value for name, value in arrays.items() if name.startswith("team/")}
        points = (*team.points * (not is_new), *(Point(**fields) for fields in found))
        return Snapshot(team.seed, history, state, points, Rollouts.of(arrays, "latest/"), reward.program)

    def learner(self, team: Snapshot) -> TeamLearner:
        learner = TeamLearner(self.world, self._settings, team.seed)
        if team.state:
            learner.restore({name: torch.from_numpy(value) for name, value in team.state.items()})
        return learner

    def store(self, played: Rollouts) -> None:
        """The probes always stay. Of the rest, the oldest go first."""
        others, probes = self.evidence.others, self._probed
        later = Rollouts.join([others[probes:], played])[-_MOST_EVIDENCE:]
        self._evidence = replace(self.evidence, others=Rollouts.join([others[:probes], later]))

    @property
    def evidence(self) -> Evidence:
        if self._evidence is None:
            arrays = self._memory.keep("probes", [], self._probe)[1]
            breaches = {rule: self._breach(rule) for rule in self.brief.rules}
            self._evidence = Evidence(Rollouts.of(arrays, "idle/"), breaches, Rollouts.of(arrays, "others/"))
            self._probed = len(self._evidence.others)
        return self._evidence

    def _probe(self) -> Kept:
        world, random = self.world, np.random.default_rng(derive_seed(self._settings.seed, "probes"))

        def noisy(noise: float, count: int) -> Rollouts:
            def act(seen_BAF: Values) -> Values:
                wild_BA, solved_BA = random.integers(world.actions, size=seen_BAF.shape[:2]), call(world, "reference")
                if solved_BA is None:
                    return wild_BA
                return np.where(random.random(wild_BA.shape) < noise, wild_BA, solved_BA)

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
        end = last_part(team.points)
        return Trial(
            fitness=level(team.points),
            success=fmean(point.success for point in end),
            score=fmean(point.score for point in end),
            steps=round(sum(point.length for point in team.points) * self._settings.copies),
            stopped=stopped,
            feedback=f"{process(team.points)}\n{trajectories(self.world, team.latest, reward)}",
        )


class NotFinite(EtudeError):
    """A reward that passed the checks gave NaN or infinity in training."""
