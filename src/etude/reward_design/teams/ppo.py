"""PPO for a team whose agents share one small network. The same seed gives the same team.

The axes are T for steps, B for episodes, A for agents, F for features, K for actions and N for trained samples.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from etude.core.seeds import derive_seed
from etude.learning.losses import ppo
from etude.reward_design.teams.rollouts import Actor, Rollouts, play, start
from etude.reward_design.teams.settings import TeamSettings
from etude.reward_design.teams.world import Values, World
from etude.rewards.programs.program import Reward

_MOST_SPREAD = 0.5
"""Of the logits after `loosen`."""


@dataclass(frozen=True)
class Point:
    """One update's episodes, as means. `steps` counts all that the team has played."""

    steps: int
    success: float
    score: float
    length: float
    components: dict[str, float]

    @property
    def reward(self) -> float:
        return sum(self.components.values())


class TeamLearner:
    """`latest` holds the episodes of the last update."""

    latest: Rollouts

    def __init__(self, world: World, settings: TeamSettings, seed: int) -> None:
        self.world, self.settings, self.seed = world, settings, seed
        self.steps, self._scale = 0, 0.0
        features = start(world, 1, np.random.default_rng(0)).shape[-1]
        generator = torch.Generator().manual_seed(derive_seed(seed, "weights"))
        self._counterfactual = settings.credit == "counterfactual"
        self._central = settings.critic == "central" or self._counterfactual
        seen = features * (world.agents if self._central else 1) + 1
        seen += self._counterfactual * (world.agents - 1) * world.actions
        self.actor = _network(features, settings.hidden, world.actions, 0.01, generator)
        self._critic = _network(seen, settings.hidden, world.actions if self._counterfactual else 1, 0.1, generator)
        self._networks = nn.ModuleDict({"actor": self.actor, "critic": self._critic})
        self._optimizer = torch.optim.Adam(self._networks.parameters(), settings.learning_rate, eps=1e-5, fused=True)

    def train(self, reward: Reward, steps: int) -> list[Point]:
        """Learn for at least `steps` more world steps. A reward that isn't finite is a `FloatingPointError`."""
        points, end = [], self.steps + steps
        with _one_thread():
            while self.steps < end:
                points.append(self._update(reward, np.random.default_rng(derive_seed(self.seed, self.steps))))
        return points

    def test(self, count: int, seed: int) -> Rollouts:
        """Episodes from starts that training never draws. Actions are sampled, as in training."""
        random = np.random.default_rng(derive_seed("test", seed))
        with _one_thread():
            return play(self.world, self.sampler(random), count, random)

    def sampler(self, random: np.random.Generator) -> Actor:
        layers = [(layer.weight.detach().numpy().T, layer.bias.detach().numpy()) for layer in _linears(self.actor)]

        def act(seen_BAF: Values) -> Values:  # on arrays this small, NumPy has far less overhead
            hidden = seen_BAF.reshape(-1, seen_BAF.shape[-1]).astype(np.float32, copy=False)
            for weight, bias in layers[:-1]:
                hidden = np.maximum(hidden @ weight + bias, 0)
            logits = hidden @ layers[-1][0] + layers[-1][1]
            return np.asarray((logits + random.gumbel(size=logits.shape)).argmax(-1).reshape(seen_BAF.shape[:2]))

        return act

    @torch.no_grad()
    def loosen(self) -> None:
        """For a new reward: forget the old one's values, and flatten the policy so that it explores again."""
        seen: list[Values] = []
        random = np.random.default_rng(derive_seed(self.seed, self.steps, "loosen"))
        play(self.world, _watched(self.sampler(random), seen, []), 8, random)
        spread = float(self.actor(torch.from_numpy(np.stack(seen)).float()).std(-1).mean())
        for network, factor in (self.actor, min(1.0, _MOST_SPREAD / (spread + 1e-9))), (self._critic, 0.0):
            for parameter in _linears(network)[-1].parameters():
                parameter.mul_(factor)
        self._optimizer.state.clear()
        self._scale = 0.0

    def state(self) -> dict[str, Tensor]:
        """A copy of all that training depends on."""
        state = {name: value.clone() for name, value in self._networks.state_dict().items()}
        for number, moments in self._optimizer.state_dict()["state"].items():
            state |= {f"adam.{number}.{name}": value.clone() for name, value in moments.items()}
        return state | {"steps": torch.tensor(self.steps), "scale": torch.tensor(self._scale, dtype=torch.float64)}

    def restore(self, state: Mapping[str, Tensor]) -> None:
        self._networks.load_state_dict({name: state[name] for name in self._networks.state_dict()})
        moments: dict[int, dict[str, Tensor]] = {}
        for key, value in state.items():
            if key.startswith("adam."):
                _, number, name = key.split(".")
                moments.setdefault(int(number), {})[name] = value.clone()
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": moments})
        self.steps, self._scale = int(state["steps"]), float(state["scale"])

    def _update(self, reward: Reward, random: np.random.Generator) -> Point:
        seen: list[Values] = []
        taken: list[Values] = []
        played = play(self.world, _watched(self.sampler(random), seen, taken), self.settings.copies, random)
        paid_CTBA = played.pay(reward)[:, : len(seen)]
        for name, paid_TBA in zip(reward.expressions, paid_CTBA, strict=True):
            if not np.isfinite(paid_TBA).all():
                raise FloatingPointError(f"The component {name!r} gave a value that is not finite, in training.")
        rewards_TBA = paid_CTBA.sum(0)
        if self.settings.credit != "agent":
            rewards_TBA = np.broadcast_to(rewards_TBA.mean(-1, keepdims=True), rewards_TBA.shape)
        self._learn(np.stack(seen), np.stack(taken), rewards_TBA, played.alive_TB[: len(seen)], random)
        self.latest, self.steps = played, self.steps + int(played.steps_B.sum())
        earned = dict(zip(reward.expressions, paid_CTBA.sum(1).mean((1, 2)).tolist(), strict=True))
        means = (float(values.mean()) for values in (played.success_B, played.score_B, played.steps_B))
        return Point(self.steps, next(means), next(means), next(means), earned)

    def _learn(
        self, seen_TBAF: Values, taken_TBA: Values, rewards_TBA: Values, alive_TB: Values, random: np.random.Generator
    ) -> None:
        settings, alive = self.settings, torch.from_numpy(alive_TB)
        seen, taken = torch.from_numpy(seen_TBAF).float(), torch.from_numpy(taken_TBA)
        views_NF, states_NF = seen[alive].flatten(0, 1), self._critic_input(seen, taken)[alive].flatten(0, 1)
        taken_N1 = taken[alive].reshape(-1, 1)
        valued_N1 = taken_N1 if self._counterfactual else torch.zeros_like(taken_N1)
        with torch.no_grad():
            old_NK, values_NK = self.actor(views_NF).log_softmax(-1), self._critic(states_NF)
        values_TBA = np.zeros(taken_TBA.shape)
        values_TBA[alive_TB] = values_NK.gather(1, valued_N1).view(-1, self.world.agents).numpy()
        spread = float(lambda_returns(rewards_TBA, 0 * values_TBA, settings.discount, 1.0)[alive_TB].std())
        self._scale = 0.9 * self._scale + 0.1 * spread if self._scale else spread
        returns_TBA = lambda_returns(
            rewards_TBA / (self._scale or 1.0), values_TBA, settings.discount, settings.trace_decay
        )
        returns_N = torch.from_numpy(returns_TBA[alive_TB]).float().flatten()
        advantages_N = returns_N - ((old_NK.exp() * values_NK).sum(1) if self._counterfactual else values_NK[:, 0])
        # With the floor, a batch that earned nothing doesn't have the critic's noise blown up into a signal.
        advantages_N = (advantages_N - advantages_N.mean()) / advantages_N.std(correction=0).clamp(min=0.05)
        old_N = old_NK.gather(1, taken_N1)[:, 0]
        columns = views_NF, states_NF, taken_N1, valued_N1, old_N, advantages_N, returns_N
        for _ in range(settings.epochs):
            for rows in torch.from_numpy(random.permutation(len(old_N))).chunk(settings.minibatches):
                self._optimizer.zero_grad()
                self._loss(*(column.index_select(0, rows) for column in columns)).backward()
                nn.utils.clip_grad_norm_(self._networks.parameters(), 1.0, foreach=True)
                self._optimizer.step()

    def _loss(self, *columns: Tensor) -> Tensor:
        views_NF, states_NF, taken_N1, valued_N1, old_N, advantages_N, returns_N = columns
        new_NK, clip = self.actor(views_NF).log_softmax(-1), self.settings.clip
        policy_N = ppo(new_NK.gather(1, taken_N1)[:, 0], old_N, advantages_N, clip, clip)
        errors_N: Tensor = self._critic(states_NF).gather(1, valued_N1)[:, 0] - returns_N
        entropy_N: Tensor = -(new_NK.exp() * new_NK).sum(1)
        return (policy_N + 0.5 * errors_N**2 - self.settings.entropy * entropy_N).mean()

    def _critic_input(self, seen_TBAF: Tensor, taken_TBA: Tensor) -> Tensor:
        """An agent's own view and the time, then its partners' views, then their actions. Never its own action."""
        partners = range(1, self.world.agents)
        time = torch.arange(len(seen_TBAF)).view(-1, 1, 1, 1) / self.world.horizon
        parts = [seen_TBAF, time.expand(*taken_TBA.shape, 1)]
        if self._central:
            parts += [seen_TBAF.roll(-shift, 2) for shift in partners]
        if self._counterfactual:
            chosen_TBAK = nn.functional.one_hot(taken_TBA, self.world.actions).float()
            parts += [chosen_TBAK.roll(-shift, 2) for shift in partners]
        return torch.cat(parts, -1)


def lambda_returns(rewards: Values, values: Values, discount: float, decay: float) -> Values:
    """Time is the first axis. Both arrays are 0 after an episode's end, so nothing is carried over it."""
    returns, ahead = np.zeros(rewards.shape), np.zeros(rewards.shape[1:])
    for time in reversed(range(len(rewards))):
        returns[time] = rewards[time] + discount * ahead
        ahead = decay * returns[time] + (1 - decay) * values[time]
    return returns


def _watched(actor: Actor, seen: list[Values], taken: list[Values]) -> Actor:
    def act(seen_BAF: Values) -> Values:
        seen.append(np.array(seen_BAF, np.float32))  # a world may write into the same array at each step
        taken.append(actor(seen[-1]))
        return taken[-1].copy()

    return act


def _network(inputs: int, hidden: int, outputs: int, last_gain: float, generator: torch.Generator) -> nn.Sequential:
    network = nn.Sequential(
        nn.Linear(inputs, hidden), nn.ReLU(True), nn.Linear(hidden, hidden), nn.ReLU(True), nn.Linear(hidden, outputs)
    )
    for layer, gain in zip(_linears(network), (2**0.5, 2**0.5, last_gain), strict=True):
        nn.init.orthogonal_(layer.weight, gain, generator)
        nn.init.zeros_(layer.bias)
    return network


def _linears(network: nn.Sequential) -> list[nn.Linear]:
    return [layer for layer in network if isinstance(layer, nn.Linear)]


@contextmanager
def _one_thread() -> Iterator[None]:
    """Networks this small gain nothing from more, and the result then doesn't depend on the number of cores."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
