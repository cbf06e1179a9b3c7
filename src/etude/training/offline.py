"""The training loop on logged episodes. Its warm start imitates the best of them, and its RL plays nothing."""

import logging
import random
from collections.abc import Sequence
from typing import Any

from etude.core.episode import Episode
from etude.core.errors import EtudeError
from etude.core.seeds import derive_seed
from etude.learning.examples import Example, advantage_weighted, imitation
from etude.rollout.backends.sampling import Groups
from etude.training.logged import Pools
from etude.training.loop import Loop

log = logging.getLogger("etude")


class OfflineLoop(Loop):
    def __init__(self, logs: Sequence[Episode], *arguments: Any) -> None:
        super().__init__(*arguments)
        settings = self.settings
        self.pools = pools = Pools.of(logs, settings.group_size, settings.seed)
        if settings.steps and not (pools.groups or pools.batches):
            log.warning(
                "No logged rewards differ within a task, or among tasks of one episode. RL will change nothing."
            )
        if settings.warm_start_steps and not pools.best:
            raise EtudeError(
                "No logged episode is marked as good, so there is none to imitate. Score some, or give --judge."
            )
        if not any(imitation([episode], self.policy) for episode in logs):
            raise EtudeError(
                f"No logged turn fits the context of {self.policy._model.context} tokens. Raise max_context."
            )
        if 0 < (unscored := sum(episode.reward is None for episode in logs)) < len(logs):
            log.warning("%d logged episodes have no reward, and are left out.", unscored)
        known = sum(bool(episode.traces or episode.turn_logprobs) for episode in logs)
        log.info(
            "Of %d logged episodes, %d are among the best, and %d have log-probs.", len(logs), len(pools.best), known
        )

    def _warm_start(self) -> None:
        self._phase("warm_start", self.settings.warm_start_steps, self._imitate_best)

    def _imitate_best(self, step: int) -> tuple[Groups, list[Example], float]:
        numbers = self._turn(len(self.pools.best), self.settings.warm_start_batch, "warm_start", step)
        chosen = [self.pools.best[number] for number in numbers]
        return [[episode] for episode in chosen], imitation(chosen, self.policy), self._imitation_rate(step)

    def _reinforce(self, step: int) -> tuple[Groups, list[Example], float]:
        """Episodes that are alone with their tasks form one group, so their baseline is the batch's mean."""
        settings, pools = self.settings, self.pools
        stream = random.Random(derive_seed(settings.seed, "logged", step))
        groups, batch = [], list[Episode]()
        for number in self._turn(len(pools.groups) + len(pools.batches), settings.groups, "rl", step):
            if number < len(pools.groups):
                groups.append(stream.sample(pools.groups[number], min(len(pools.groups[number]), settings.group_size)))
            else:
                batch += pools.batches[number - len(pools.groups)]
        groups += [batch] if batch else []
        examples = advantage_weighted(groups, self.policy, settings.advantage_scale, settings.negative_weight)
        return groups, examples, settings.learning_rate

    def _turn(self, total: int, count: int, phase: str, step: int) -> list[int]:
        """A step's part of an endless order of `total` things, which is shuffled anew for each pass."""
        count = min(count, total)
        places = [divmod(place, total) for place in range((step - 1) * count, step * count)]
        orders = {
            epoch: random.Random(derive_seed(self.settings.seed, phase, epoch)).sample(range(total), total)
            for epoch in {epoch for epoch, _ in places}
        }
        return [orders[epoch][index] for epoch, index in places]
