import numpy as np
import pytest
from gymnasium import spaces
from mpe2 import simple_spread_v4
from PIL import Image

import etude
from etude.reward_design.teams.animation import animate
from etude.reward_design.teams.ppo import TeamLearner
from etude.reward_design.teams.rollouts import play
from etude.reward_design.teams.settings import TeamSettings
from etude.reward_design.teams.worlds.assembly import GRIP, RELEASE, Assembly
from etude.reward_design.teams.worlds.foraging import LIFT, Foraging
from etude.reward_design.teams.worlds.grid import DOWN, LEFT, RIGHT, STAY
from etude.reward_design.teams.worlds.spread import Spread


def at_random(world, count):
    random = np.random.default_rng(0)
    return play(world, lambda seen: random.integers(world.actions, size=seen.shape[:2]), count, random)


@pytest.mark.parametrize("make", [Assembly, Foraging, lambda: Foraging(5), lambda: Foraging(8), Spread])
def test_the_reference_succeeds_idling_fails_and_signals_keep_to_their_ranges(make):
    world = make()
    solved = play(world, lambda _: world.reference(), 8, np.random.default_rng(0))
    idle = play(world, lambda seen: np.full(seen.shape[:2], world.idle), 4, np.random.default_rng(0))
    assert solved.success_B.mean() > 0.8
    assert not idle.success_B.any()
    for played in solved, at_random(world, 8):
        for name, signal in world.signals.items():
            values = played.signals[name][1:][played.alive_TB]
            assert signal.low <= values.min() and values.max() <= signal.high, name
        last = played.signals[world.sparse][played.steps_B, np.arange(len(played)), 0, 0]
        assert (last == played.success_B).all()


def bench(hands, screw):
    world = Assembly()
    world.reset(1, np.random.default_rng(0))
    world.hands_BA2[0] = hands
    world.screws_BP2[0] = [screw, (0, 2), (0, 2), (0, 2)]
    world.locate()
    return world


def events(world, *actions):
    world.step(np.array([actions]))
    return {name for name, value in world.read().items() if world.signals[name].event and value.any()}


def test_a_screw_is_picked_handed_over_and_fitted():
    world = bench([(3, 1), (4, 1)], (3, 1))
    moves = [(GRIP, GRIP), (STAY, GRIP), (STAY, RIGHT), (STAY, DOWN), (RELEASE, RELEASE), (STAY, GRIP)]
    assert [events(world, *pair) for pair in moves] == [{"picked"}, {"handed"}, set(), set(), {"fitted"}, set()]
    assert (world.score()[0], world.read()["screws_left"][0]) == (0.25, 3)


def test_a_screw_is_dropped_by_choice_or_in_a_collision_and_lost_in_the_bin():
    world = bench([(2, 0), (4, 0)], (2, 0))
    moves = [(GRIP, STAY), (RELEASE, STAY), (GRIP, STAY), (RIGHT, LEFT), (GRIP, STAY), (LEFT, STAY), (LEFT, STAY)]
    found = [events(world, *pair) for pair in [*moves, (RELEASE, STAY), (GRIP, STAY)]]
    picked = {"picked"}
    dropped = {"dropped"}
    assert found == [picked, dropped, picked, {"collided", "dropped"}, picked, set(), set(), {"thrown"}, set()]
    assert (world.score()[0], world.read()["screws_left"][0]) == (0, 3)


def test_no_screw_is_made_or_lost_and_no_arm_leaves_its_reach():
    signals = at_random(Assembly(), 256).signals
    gone = (signals["fitted"] + signals["thrown"]).cumsum(0)
    assert (signals["screws_left"] + gone == 4).all()
    in_hand = (signals["picked"] - signals["dropped"]).sum(2, keepdims=True).cumsum(0) - gone
    assert (in_hand == signals["holding"].sum(2, keepdims=True)).all()
    assert signals["position"][:, :, 0, 0].max() == 3 == signals["position"][:, :, 1, 0].min()


def test_heavy_food_takes_two_who_lift_together():
    world = Foraging()
    world.reset(1, np.random.default_rng(0))
    world.food_BP2[0] = [(8, 8), (1, 1), (8, 7), (8, 6)]
    world.places_BA2[0] = [(0, 1), (2, 1)]
    world.locate()
    assert events(world, LIFT, STAY) == {"failed"}
    assert events(world, LIFT, LIFT) == {"collected", "cooperated"}
    assert world.score()[0] == 0.25


def test_spreads_signals_give_the_packages_own_reward():
    world = Spread()
    world.signals = {**world.signals, "env_reward": etude.Signal("its own", -9, 0, per_agent=True)}
    now = at_random(world, 6).now
    assert isinstance(world.envs[0].unwrapped, simple_spread_v4.raw_env)
    assert now["collided"].any()
    assert now["env_reward"] == pytest.approx(-0.5 * now["gap"] - 0.5 * now["collided"])


class Uneven:
    """A parallel environment whose agents differ, and leave at different times."""

    possible_agents = ("short", "long")

    def action_space(self, name):
        return spaces.Discrete(2, start=5) if name == "short" else spaces.Discrete(3)

    def observation_space(self, name):
        return spaces.Discrete(2) if name == "short" else spaces.Box(0, 9, (3,))

    def reset(self, seed):
        self.agents = list(self.possible_agents)
        self.taken = []
        return {"short": 1, "long": np.ones(3)}, {}

    def step(self, actions):
        self.taken.append(actions)
        self.agents = self.agents[1:]
        return dict.fromkeys(self.agents, np.full(3, 2.0)), dict.fromkeys(actions, 1.0), {}, {}, {}


class UnevenWorld(etude.PettingZooWorld):
    horizon = 5
    sparse = "env_reward"
    signals = {"env_reward": etude.Signal("its own", per_agent=True, event=True)}  # noqa: RUF012

    def make(self):
        return Uneven()

    def measure(self, env):
        return {}

    def succeeded(self, env):
        return 0.5


def test_pettingzoo_agents_may_differ_and_leave_early():
    world = UnevenWorld()
    seen = []

    def act(view):
        seen.append(view.tolist())
        return np.full((1, 2), 2)

    played = play(world, act, 1, np.random.default_rng(0))
    assert world.envs[0].taken == [{"short": 5, "long": 2}, {"long": 2}]
    assert seen == [[[[0, 1, 0], [1, 1, 1]]], [[[0, 0, 0], [2, 2, 2]]]]
    assert played.signals["env_reward"].sum(0).ravel().tolist() == [1, 2]
    assert (played.steps_B[0], played.success_B[0], played.score_B[0]) == (2, False, 0.5)


def test_a_signal_that_is_missing_is_named():
    world = UnevenWorld()
    world.signals = {"speed": etude.Signal("how fast")}
    with pytest.raises(etude.EtudeError, match="UnevenWorld: the signal 'speed' is missing"):
        at_random(world, 1)


@pytest.mark.parametrize("make", [Assembly, Foraging, Spread])
def test_an_animation_has_a_frame_for_each_state(make, tmp_path):
    world = make()
    world.horizon = 2
    animate(TeamLearner(world, TeamSettings(), 0), "A team", tmp_path / "team.gif")
    with Image.open(tmp_path / "team.gif") as image:
        assert image.n_frames == 3
