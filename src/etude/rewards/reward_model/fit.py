"""Trains a reward model on pairs of episodes of one task, by the Bradley-Terry loss. Whole tasks are held out."""

import os
import random
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from etude.core.episode import Episode
from etude.core.errors import EtudeError, unknown
from etude.models.rates import warmup_and_decay
from etude.rewards.groups import EpisodeSource, by_task, stored
from etude.rewards.judges.agreement import Agreement, agreement, judge_agreement
from etude.rewards.judges.case import Lines, lines
from etude.rewards.reward_model.folder import write_record
from etude.storage.atomic import scratch_folder, writing

if TYPE_CHECKING:
    from torch import Tensor

    from etude.rewards.reward_model.model import Encoder

ENCODER = "cross-encoder/ms-marco-MiniLM-L6-v2"

Labels = Literal["judge", "success", "reward"]
Group = dict[Lines, float]
"""The label of each distinct episode, among episodes whose labels can be compared."""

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
    """The result of `train_reward_model`. Each agreement is measured on held-out tasks, and is None if they have no
    pairs.

    `agreement` is the model's with the `labels` that it was trained on. `success_agreement` is the model's with
    success, and `judge_success_agreement` that of the stored verdicts with success.
    """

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
    """Train a small reward model on pairs of episodes of one task. Its folder then serves wherever a judge does.

    - `episodes` is an episode file, a run folder, or episodes. At least two tasks need episodes whose labels differ.
    - `out` is a new or empty folder for the model.
    - `encoder` is the text encoder to start from: a hub name or a folder.
    - `labels` is `judge`, `success` or `reward`. By default it is the first of these that the episodes have.
    - `epochs` is the number of passes over the groups, and `learning_rate` the peak rate.
    - `seed` fixes the order of training, and which fifth of the tasks is held out.
    - `on_step` is called after each update, with its number and the total.

    Returns the model's `path`, and its `agreement` with the labels on the held-out tasks.
    """
    started = time.monotonic()
    folder = Path(out)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise EtudeError(f"{folder} exists. Give a new or empty folder for the reward model.")
    if not (epochs >= 1 and 0 < learning_rate < 1):
        raise EtudeError("epochs must be 1 or more, and learning_rate between 0 and 1.")
    if labels is not None and labels not in _LABELS:
        raise unknown("kind of labels", labels, _LABELS)
    tasks = by_task(stored(episodes))
    kind = labels or _first_kind_of_labels(tasks)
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
    held_out_episodes = list(chain.from_iterable(held_out))
    unseen = list(dict.fromkeys(map(lines, held_out_episodes)))
    scores = dict(zip(unseen, model.scores(unseen), strict=True))

    def agreement_with(name: str) -> Agreement | None:
        scored = []
        for group in _groups(held_out, name):
            scored.append([(scores[episode], label) for episode, label in group.items()])
        return agreement(scored)

    fitted = Fitted(
        path=str(folder),
        labels=kind,
        training_groups=len(groups),
        agreement=agreement_with(kind),
        success_agreement=agreement_with("success"),
        judge_success_agreement=judge_agreement(held_out_episodes),
        seconds=time.monotonic() - started,
    )
    _save(model, folder, {"encoder": os.fspath(encoder), "epochs": epochs, "seed": seed, **asdict(fitted)})
    return fitted


def _first_kind_of_labels(tasks: Sequence[Sequence[Episode]]) -> str:
    for kind, label_of in _LABELS.items():
        if any(label_of(episode) is not None for episode in chain.from_iterable(tasks)):
            return kind
    return "judge"


def _groups(tasks: Sequence[Sequence[Episode]], kind: str) -> list[Group]:
    """The groups whose labels differ. A judge's scores compare only among episodes that it judged together."""
    groups: dict[object, Group] = {}
    for number, task in enumerate(tasks):
        for episode in task:
            label = _LABELS[kind](episode)
            if label is None:
                continue
            judged_with = episode.verdict.group if episode.verdict and kind != "success" else None
            group = groups.setdefault((number, judged_with), {})
            group[lines(episode)] = float(label)
    return [group for group in groups.values() if len(set(group.values())) > 1]


def _trained(
    name: str,
    groups: list[Group],
    epochs: int,
    learning_rate: float,
    stream: random.Random,
    on_step: Callable[[int, int], object] | None,
) -> "Encoder":
    import torch  # it takes seconds, and bad input has been refused by now

    from etude.rewards.reward_model.model import Encoder

    with torch.random.fork_rng():
        torch.manual_seed(stream.getrandbits(63))
        model = Encoder(name)
        model.network.train()
        optimizer = torch.optim.AdamW(model.network.parameters(), learning_rate, fused=True)
        order = [group for _ in range(epochs) for group in stream.sample(groups, len(groups))]
        batches = [order[start : start + _GROUPS_IN_BATCH] for start in range(0, len(order), _GROUPS_IN_BATCH)]
        for step, batch in enumerate(batches, 1):
            optimizer.param_groups[0]["lr"] = learning_rate * warmup_and_decay(step, len(batches))
            for group in batch:
                members = stream.sample(list(group), min(len(group), _MOST_IN_GROUP))
                loss = _loss(model.logits(members), [group[member] for member in members])
                torch.autograd.backward(loss)
            torch.nn.utils.clip_grad_norm_(model.network.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
            if on_step:
                on_step(step, len(batches))
    model.network.eval()
    return model


def _loss(logits: "Tensor", group_labels: Sequence[float]) -> "Tensor":
    """The Bradley-Terry loss over all pairs of one group."""
    import torch

    labels = logits.new_tensor(group_labels)
    # A pair counts by how far apart its labels are, since a judge's near ties are mostly noise.
    weights = (labels[:, None] - labels).clamp(min=0)
    losses = torch.nn.functional.softplus(logits - logits[:, None])
    # Pairs fix only differences. Centring keeps scores where the sigmoid can tell them apart.
    return (weights * losses).sum() / weights.sum().clamp(min=1e-9) + 0.01 * logits.mean() ** 2


def _save(model: "Encoder", folder: Path, record: dict[str, Any]) -> None:
    """The folder appears whole or not at all."""
    folder = folder.resolve()
    with writing(folder), scratch_folder(folder.parent, f"unfinished-{folder.name}.") as scratch:
        model.network.save_pretrained(scratch / "model")
        model.tokenizer.save_pretrained(scratch / "model")
        write_record(scratch / "model", record)
        (scratch / "model").replace(folder)
