"""Trains a reward model on pairs of episodes of one task, by the Bradley-Terry loss. Whole tasks are held out."""

import os
import random
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from etude.core.episode import Episode
from etude.core.errors import EtudeError, unknown
from etude.rewards.groups import EpisodeSource, by_task, stored
from etude.rewards.judges.agreement import Agreement, agreement, judge_agreement
from etude.rewards.judges.case import Lines, lines
from etude.rewards.judges.load import REWARD_MODEL
from etude.storage.atomic import scratch_folder, write_json, writing

ENCODER = "cross-encoder/ms-marco-MiniLM-L6-v2"

Labels = Literal["judge", "success", "reward"]
Group = dict[Lines, float]
"""Distinct episodes whose labels compare."""

_LABELS: dict[str, Callable[[Episode], float | None]] = {
    "judge": lambda episode: episode.verdict.score if episode.verdict else None,
    "success": lambda episode: episode.success,
    "reward": lambda episode: episode.reward,
}
_HELD_OUT = 0.2
_GROUPS_IN_BATCH = 2
_MOST_IN_GROUP = 16


@dataclass(frozen=True)
class Fitted:
    """`agreement` is with the `labels` on held-out tasks. The other two are with success there, where it is known."""

    path: str
    labels: str
    training_groups: int
    agreement: Agreement | None
    success_agreement: Agreement | None
    judge_success_agreement: Agreement | None
    seconds: float


def train_reward_model(
    episodes: EpisodeSource,
    out: str | os.PathLike[str],
    *,
    encoder: str | os.PathLike[str] = ENCODER,
    labels: Labels | None = None,
    epochs: int = 4,
    learning_rate: float = 1e-4,
    seed: int = 0,
    on_step: Callable[[int, int], object] | None = None,
) -> Fitted:
    """Write a reward model to the new folder `out`, which then serves wherever a judge does.

    `labels` is by default the first of a judge's verdicts, success and reward that the episodes have. A fifth of the
    tasks are held out. `on_step` gets the number of each update, and their total.
    """
    started, folder = time.monotonic(), Path(out)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise EtudeError(f"{folder} exists. Give a new or empty folder for the reward model.")
    if not (epochs >= 1 and 0 < learning_rate < 1):
        raise EtudeError("epochs must be 1 or more, and learning_rate between 0 and 1.")
    if labels is not None and labels not in _LABELS:
        raise unknown("kind of labels", labels, _LABELS)
    tasks = by_task(stored(episodes))
    kinds = (name for name, label in _LABELS.items() if any(label(e) is not None for task in tasks for e in task))
    kind: str = labels or str(next(kinds, "judge"))
    tasks = [task for task in tasks if _groups([task], kind)]
    if len(tasks) < 2:
        raise EtudeError(
            f"A reward model needs at least 2 tasks whose episodes differ in their {kind} label, and has {len(tasks)}. "
            "Give several episodes of each task, labelled or scored by `etude score`."
        )
    stream = random.Random(seed)
    stream.shuffle(tasks)
    held_out = tasks[: max(round(_HELD_OUT * len(tasks)), 1)]
    groups = _groups(tasks[len(held_out) :], kind)
    model = _trained(os.fspath(encoder), groups, epochs, learning_rate, stream, on_step)
    unseen = list({lines(episode): None for task in held_out for episode in task})
    scores = dict(zip(unseen, model.scores(unseen), strict=True))

    def against(name: str) -> Agreement | None:
        return agreement([(scores[e], label) for e, label in group.items()] for group in _groups(held_out, name))

    figures = against(kind), against("success"), judge_agreement([e for task in held_out for e in task])
    fitted = Fitted(str(folder), kind, len(groups), *figures, time.monotonic() - started)
    _save(model, folder, {"encoder": os.fspath(encoder), "epochs": epochs, "seed": seed, **asdict(fitted)})
    return fitted


def _groups(tasks: Sequence[Sequence[Episode]], kind: str) -> list[Group]:
    groups: dict[object, Group] = {}
    for number, task in enumerate(tasks):
        for episode in task:
            if (label := _LABELS[kind](episode)) is not None:
                together = episode.verdict.group if episode.verdict and kind != "success" else None
                groups.setdefault((number, together), {})[lines(episode)] = float(label)
    return [group for group in groups.values() if len(set(group.values())) > 1]


def _trained(
    name: str,
    groups: list[Group],
    epochs: int,
    learning_rate: float,
    stream: random.Random,
    on_step: Callable[[int, int], object] | None,
) -> Any:
    import torch  # it takes seconds, and bad input has been refused by now

    from etude.rewards.reward_model.model import Encoder

    with torch.random.fork_rng():
        torch.manual_seed(stream.getrandbits(63))
        model = Encoder(name)
        model.network.train()
        optimizer = torch.optim.AdamW(model.network.parameters(), learning_rate, fused=True)
        order = [group for _ in range(epochs) for group in stream.sample(groups, len(groups))]
        batches = [order[start : start + _GROUPS_IN_BATCH] for start in range(0, len(order), _GROUPS_IN_BATCH)]
        for step, batch in enumerate(batches):
            share = min(10 * (step + 1) / len(batches), 1 - step / len(batches))
            optimizer.param_groups[0]["lr"] = learning_rate * share
            for group in batch:
                members = stream.sample(list(group), min(len(group), _MOST_IN_GROUP))
                logits = model.logits(members)
                labels = logits.new_tensor([group[member] for member in members])
                # A pair counts by how far apart its labels are, since a judge's near ties are mostly noise.
                weights = (labels[:, None] - labels).clamp(min=0)
                losses = torch.nn.functional.softplus(logits - logits[:, None])
                # Pairs fix only differences. Centring keeps scores where the sigmoid can tell them apart.
                ((weights * losses).sum() / weights.sum().clamp(min=1e-9) + 0.01 * logits.mean() ** 2).backward()
            torch.nn.utils.clip_grad_norm_(model.network.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
            if on_step:
                on_step(step + 1, len(batches))
    model.network.eval()
    return model


def _save(model: Any, folder: Path, record: dict[str, Any]) -> None:
    from etude.rewards.reward_model.model import REWARD_MODEL_FORMAT

    folder = folder.resolve()
    with writing(folder), scratch_folder(folder.parent, f"unfinished-{folder.name}.") as scratch:
        model.network.save_pretrained(scratch / "model")
        model.tokenizer.save_pretrained(scratch / "model")
        write_json(scratch / "model" / REWARD_MODEL, {"format": REWARD_MODEL_FORMAT, **record})
        (scratch / "model").replace(folder)
