"""PPO for a team whose agents share one small network. The same seed gives the same team.

The axes are T for steps, B for episodes, A for agents, F for features, K for actions and N for trained samples.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from etude.core.seeds import derive_seed
from etude.learning.losses import ppo
from etude.learning.optimizers.state import optimizer_state, restore_optimizer
from etude.reward_design.teams.rollouts import Actor, Rollouts, play, start
from etude.reward_design.teams.settings import TeamSettings
from etude.reward_design.teams.world import Values, World
from etude.rewards.programs.reward import Reward

_MOST_SPREAD = 0.5
"""The largest standard deviation of the logits after `reset_exploration`."""


@dataclass(frozen=True)
class UpdateMetrics:
    """The means over one update's episodes. `steps` counts all the world steps that the team has played."""

    steps: int
    success: float
    score: float
    length: float
    components: dict[str, float]

    @property
    def reward(self) -> float:
        """The mean return of all components together."""
        return sum(self.components.values())


class _Batch(NamedTuple):
    """The samples of an update: one row for each agent at each step."""

    views_NF: Tensor
    critic_inputs_NF: Tensor
    actions_N1: Tensor
    value_index_N1: Tensor
    """Which of the critic's outputs is the sample's value. Only a counterfactual critic has more than one."""
    old_logprobs_N: Tensor
    advantages_N: Tensor
    returns_N: Tensor

    def select(self, rows: Tensor) -> "_Batch":
        return _Batch(*(column.index_select(0, rows) for column in self))


class TeamLearner:
    """Trains an actor and a critic that all agents of `world` share. `latest` holds the last update's episodes."""

    latest: Rollouts

    def __init__(self, world: World, settings: TeamSettings, seed: int) -> None:
        self.world = world
        self.settings = settings
        self.seed = seed
        self.steps = 0
        self._return_scale = 0.0  # a running mean of the returns' standard deviation, by which rewards are divided
        features = start(world, 1, np.random.default_rng(0)).shape[-1]
        generator = torch.Generator().manual_seed(derive_seed(seed, "weights"))
        self._counterfactual = settings.credit == "counterfactual"
        self._central = settings.critic == "central" or self._counterfactual
        views = world.agents if self._central else 1
        critic_inputs = features * views + 1  # the one more is the time
        critic_outputs = 1
        if self._counterfactual:
            critic_inputs += (world.agents - 1) * world.actions
            critic_outputs = world.actions
        self.actor = _network(features, settings.hidden, world.actions, 0.01, generator)
        self._critic = _network(critic_inputs, settings.hidden, critic_outputs, 0.1, generator)
        self._networks = nn.ModuleDict({"actor": self.actor, "critic": self._critic})
        self._optimizer = torch.optim.Adam(self._networks.parameters(), settings.learning_rate, eps=1e-5, fused=True)

    def train(self, reward: Reward, steps: int) -> list[UpdateMetrics]:
        """Learn for at least `steps` more world steps, and return the metrics of each update.

        A reward that isn't finite raises `FloatingPointError`.
        """
        updates = []
        end = self.steps + steps
        with _one_thread():
            while self.steps < end:
                updates.append(self._update(reward, np.random.default_rng(derive_seed(self.seed, self.steps))))
        return updates

    def test(self, count: int, seed: int) -> Rollouts:
        """Play `count` episodes from random starts of their own. Actions are sampled, as in training."""
        random = np.random.default_rng(derive_seed("test", seed))
        with _one_thread():
            return play(self.world, self.sampler(random), count, random)

    def sampler(self, random: np.random.Generator) -> Actor:
        """Return a function that samples the agents' actions from the actor, by the Gumbel-max trick."""
        layers = [(layer.weight.detach().numpy().T, layer.bias.detach().numpy()) for layer in _linears(self.actor)]
        output_weight, output_bias = layers.pop()

        def act(seen_BAF: Values) -> Values:  # on arrays this small, NumPy has far less overhead
            hidden = seen_BAF.reshape(-1, seen_BAF.shape[-1]).astype(np.float32, copy=False)
            for weight, bias in layers:
                hidden = np.maximum(hidden @ weight + bias, 0)
            logits = hidden @ output_weight + output_bias
            return np.asarray((logits + random.gumbel(size=logits.shape)).argmax(-1).reshape(seen_BAF.shape[:2]))

        return act

    @torch.no_grad()
    def reset_exploration(self) -> None:
        """Prepare for a new reward: flatten the policy so that it explores again, and forget the old values."""
        seen: list[Values] = []
        random = np.random.default_rng(derive_seed(self.seed, self.steps, "loosen"))  # stored designs used this word
        play(self.world, _recording(self.sampler(random), seen, []), 8, random)
        spread = float(self.actor(torch.from_numpy(np.stack(seen)).float()).std(-1).mean())
        _scale_outputs(self.actor, min(1.0, _MOST_SPREAD / (spread + 1e-9)))
        _scale_outputs(self._critic, 0.0)
        self._optimizer.state.clear()
        self._return_scale = 0.0

    def state(self) -> dict[str, Tensor]:
        """Return a copy of all that training depends on. Adam's state is stored as `adam.NUMBER.KIND`."""
        state = {name: value.clone() for name, value in self._networks.state_dict().items()}
        for key, value in optimizer_state(self._optimizer, self._numbered_weights()).items():
            kind, number = key.split("/")
            state[f"adam.{number}.{kind}"] = value.clone()
        state["steps"] = torch.tensor(self.steps)
        state["scale"] = torch.tensor(self._return_scale, dtype=torch.float64)
        return state

    def restore(self, state: Mapping[str, Tensor]) -> None:
        """Load what `state` returned. Training then goes on as if it had not stopped."""
        self._networks.load_state_dict({name: state[name] for name in self._networks.state_dict()})
        moments = {}
        for key, value in state.items():
            if key.startswith("adam."):
                _, number, kind = key.split(".")
                moments[f"{kind}/{number}"] = value
        restore_optimizer(self._optimizer, self._numbered_weights(), moments)
        self.steps = int(state["steps"])
        self._return_scale = float(state["scale"])

    def _numbered_weights(self) -> dict[str, Tensor]:
        return {str(number): weight for number, weight in enumerate(self._networks.parameters())}

    def _update(self, reward: Reward, random: np.random.Generator) -> UpdateMetrics:
        seen: list[Values] = []
        taken: list[Values] = []
        played = play(self.world, _recording(self.sampler(random), seen, taken), self.settings.copies, random)
        paid_CTBA = played.pay(reward)[:, : len(seen)]
        for name, paid_TBA in zip(reward.expressions, paid_CTBA, strict=True):
            if not np.isfinite(paid_TBA).all():
                raise FloatingPointError(f"The component {name!r} gave a value that is not finite, in training.")
        rewards_TBA = paid_CTBA.sum(0)
        if self.settings.credit != "agent":
            rewards_TBA = np.broadcast_to(rewards_TBA.mean(-1, keepdims=True), rewards_TBA.shape)
        batch = self._batch(np.stack(seen), np.stack(taken), rewards_TBA, played.alive_TB[: len(seen)])
        self._optimize(batch, random)
        self.latest = played
        self.steps += int(played.steps_B.sum())
        return UpdateMetrics(
            steps=self.steps,
            success=float(played.success_B.mean()),
            score=float(played.score_B.mean()),
            length=float(played.steps_B.mean()),
            components=dict(zip(reward.expressions, paid_CTBA.sum(1).mean((1, 2)).tolist(), strict=True)),
        )

    def _batch(self, seen_TBAF: Values, taken_TBA: Values, rewards_TBA: Values, alive_TB: Values) -> _Batch:
        """Flatten the steps that were played into samples, each with its return and its advantage."""
        alive = torch.from_numpy(alive_TB)
        seen = torch.from_numpy(seen_TBAF).float()
        taken = torch.from_numpy(taken_TBA)
        views_NF = seen[alive].flatten(0, 1)
        critic_inputs_NF = self.critic_input(seen, taken)[alive].flatten(0, 1)
        actions_N1 = taken[alive].reshape(-1, 1)
        value_index_N1 = actions_N1 if self._counterfactual else torch.zeros_like(actions_N1)
        with torch.no_grad():
            old_NK = self.actor(views_NF).log_softmax(-1)
            values_NK = self._critic(critic_inputs_NF)
        values_TBA = np.zeros(taken_TBA.shape)
        values_TBA[alive_TB] = values_NK.gather(1, value_index_N1).view(-1, self.world.agents).numpy()
        scaled_TBA = self._scaled(rewards_TBA, alive_TB)
        returns_TBA = lambda_returns(scaled_TBA, values_TBA, self.settings.discount, self.settings.trace_decay)
        returns_N = torch.from_numpy(returns_TBA[alive_TB]).float().flatten()
        # The counterfactual baseline is the mean value of the agent's own actions, given what its partners did.
        baselines_N = (old_NK.exp() * values_NK).sum(1) if self._counterfactual else values_NK[:, 0]
        advantages_N = returns_N - baselines_N
        # With the floor, a batch that earned nothing doesn't have the critic's noise blown up into a signal.
        advantages_N = (advantages_N - advantages_N.mean()) / advantages_N.std(correction=0).clamp(min=0.05)
        old_N = old_NK.gather(1, actions_N1)[:, 0]
        return _Batch(views_NF, critic_inputs_NF, actions_N1, value_index_N1, old_N, advantages_N, returns_N)

    def _scaled(self, rewards_TBA: Values, alive_TB: Values) -> Values:
        """Update the running scale of the returns, and divide the rewards by it."""
        returns_TBA = lambda_returns(rewards_TBA, np.zeros(rewards_TBA.shape), self.settings.discount, 1.0)
        spread = float(returns_TBA[alive_TB].std())
        self._return_scale = 0.9 * self._return_scale + 0.1 * spread if self._return_scale else spread
        return rewards_TBA / (self._return_scale or 1.0)

    def _optimize(self, batch: _Batch, random: np.random.Generator) -> None:
        for _ in range(self.settings.epochs):
            order = torch.from_numpy(random.permutation(len(batch.returns_N)))
            for rows in order.chunk(self.settings.minibatches):
                self._optimizer.zero_grad()
                self._loss(batch.select(rows)).backward()
                nn.utils.clip_grad_norm_(self._networks.parameters(), 1.0, foreach=True)
                self._optimizer.step()

    def _loss(self, batch: _Batch) -> Tensor:
        """PPO's clipped loss, plus half the critic's squared error, minus the entropy bonus."""
        clip = self.settings.clip
        new_NK = self.actor(batch.views_NF).log_softmax(-1)
        new_N = new_NK.gather(1, batch.actions_N1)[:, 0]
        policy_N = ppo(new_N, batch.old_logprobs_N, batch.advantages_N, clip, clip)
        errors_N: Tensor = self._critic(batch.critic_inputs_NF).gather(1, batch.value_index_N1)[:, 0] - batch.returns_N
        entropy_N: Tensor = -(new_NK.exp() * new_NK).sum(1)
        return (policy_N + 0.5 * errors_N**2 - self.settings.entropy * entropy_N).mean()

    def critic_input(self, seen_TBAF: Tensor, taken_TBA: Tensor) -> Tensor:
        """Return what the critic sees for each agent, which never includes the agent's own action.

        That is its own view and the time. A central critic adds its partners' views, and a counterfactual one their
        actions too.
        """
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
    """Return the TD(lambda) returns, with `decay` as lambda.

    Time is the first axis. Both arrays are 0 after an episode's end, so nothing is carried across it.
    """
    returns = np.zeros(rewards.shape)
    ahead = np.zeros(rewards.shape[1:])
    for time in reversed(range(len(rewards))):
        returns[time] = rewards[time] + discount * ahead
        ahead = decay * returns[time] + (1 - decay) * values[time]
    return returns


def _recording(actor: Actor, seen: list[Values], taken: list[Values]) -> Actor:
    """Wrap the actor so that it appends each step's observations to `seen`, and its actions to `taken`."""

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


def _scale_outputs(network: nn.Sequential, factor: float) -> None:
    for parameter in _linears(network)[-1].parameters():
        parameter.mul_(factor)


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
