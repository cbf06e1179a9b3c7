"""Reads and checks the logs that a run learns from, and leaves out those of held-out tasks."""

import contextlib
import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from etude.core.env import Env
from etude.core.episode import Episode
from etude.core.errors import EtudeError
from etude.core.settings import Settings
from etude.core.settings.layers import Layer
from etude.core.task import Task, as_task
from etude.evaluation.splits.identity import task_keys
from etude.evaluation.splits.splits import Splits
from etude.logs.files import LogSource, log_files
from etude.logs.gaps import described
from etude.logs.importer import LogImport, logged_episodes
from etude.methods.imitation import imitation
from etude.methods.logged_episodes import LoggedEpisodes
from etude.methods.offline import Pools, best_episodes
from etude.rewards.groups import request
from etude.rewards.judges.case import lines
from etude.rollout.batch import openings
from etude.rollout.lookup import EnvLike
from etude.rollout.setup import Setup
from etude.storage.sides import Sides, prompt_key
from etude.storage.task_keys import fields_key

if TYPE_CHECKING:
    from etude.policies.local import LocalPolicy

log = logging.getLogger("etude")

DEFAULTS = Layer(
    "training from logs",
    {
        "warm_start_batch": 8,
        "warm_start_learning_rate": 5e-4,
        "steps": 30,
        "minutes": None,
        "groups": 8,
        "group_size": 4,
        "advantage_scale": "step",
        "learning_rate": 5e-5,
        "kl": 0.05,
        "audit": "off",
    },
)
"""Settings that are laid over the environment's when training is from logs."""

_MOST_IMITATION_STEPS = 64


class Logs(Env):
    """Stands in for the environment of a run that has none."""

    def prompt(self) -> str:
        raise EtudeError("This run was trained from logs alone. Name the environment to play it in.")


def offline_inputs(
    source: LogSource, env: EnvLike | None, data: Any, layers: Sequence[Mapping[str, Any]], run: Path
) -> tuple[Setup, LoggedEpisodes]:
    """The setup, and the logged episodes. They are kept on the disk of the folder `run`, which need not exist yet."""
    settings = Setup.of(env or Logs, data, DEFAULTS, *layers).settings
    if settings.steps and not settings.kl:
        raise EtudeError("Offline RL is held near its starting policy, so it needs the setting kl above 0.")
    if settings.audit != "off" or settings.teacher != "reference":
        raise EtudeError("Training from logs plays nothing, so it takes no teacher and no audit.")
    if settings.schedule or settings.program:
        raise EtudeError("Logged episodes keep their logged rewards, so --from-logs takes no schedule or program.")
    # The temporary folder is often in memory.
    logs = _load(source, next(folder for folder in (run.absolute(), *run.absolute().parents) if folder.is_dir()))
    if settings.steps and not settings.judge and not len(logs.scored):
        raise EtudeError("No logged episode has a `reward` or a `success`. Give --judge, or --steps 0 to imitate all.")
    # By default, the warm start imitates about as many episodes as there are tasks.
    steps = min(math.ceil(logs.tasks / settings.warm_start_batch), _MOST_IMITATION_STEPS)
    return Setup.of(env or Logs, data, DEFAULTS, Layer(DEFAULTS.origin, {"warm_start_steps": steps}), *layers), logs


def offline_splits(
    setup: Setup, splits: Splits, logs: LoggedEpisodes, inherited: Sides
) -> tuple[Splits, LoggedEpisodes]:
    """The held-out tasks alone, and the logged episodes that are of none of them."""
    if held_out := splits.validation + splits.test:
        logs = _without_held_out(logs, setup, held_out)
    sides = inherited | Sides(validation=splits.sides.validation, test=splits.sides.test)
    for episode in logs:
        sides.prompts.add(prompt_key(episode))
        if episode.task:
            sides.train.add(fields_key(episode.task))
    return replace(splits, train=[], sides=sides), logs


def _load(source: LogSource, folder: Path) -> LoggedEpisodes:
    counts = LogImport()
    with contextlib.closing(logged_episodes(log_files(source), counts, folder)) as episodes:
        logs = LoggedEpisodes.kept((e for e in episodes if e.turns and e.end != "error"), folder)
    if counts.skipped:
        log.warning(
            "Skipped %d records of the logs, or parts of them. The first: %s.", counts.skipped, counts.faults[0]
        )
    for sentence in described(counts.missing, counts.imported):
        log.warning("%s", sentence)
    if not logs:
        raise EtudeError("No logged episode has a turn to learn from.")
    return logs


def _without_held_out(episodes: LoggedEpisodes, setup: Setup, held_out: Sequence[Task]) -> LoggedEpisodes:
    """A log may know nothing of a task but its prompt, so that is what is compared.

    A team's first prompt is only one agent's part of the task, so there it is the task itself.
    """
    prompts = {_folded(text) for opened in openings(setup, held_out) for text in request(opened)[-1:]}
    keys = {key for own in task_keys(setup, held_out) for key in own}
    questions = "\n".join(f" {prompt} " for prompt in prompts)

    def is_held_out(episode: Episode) -> bool:
        if episode.agents:
            return not keys.isdisjoint(task_keys(setup, [setup.prepare(as_task(episode.task, 0, "the logs"))])[0])
        said = [_folded(line.text) for line in lines(episode) if line.role == "user"]
        # An environment may put words of its own around the question that a log has bare.
        return any(text in prompts or (text.count(" ") >= 3 and f" {text} " in questions) for text in said)

    if not (kept := episodes.without(is_held_out)):
        raise EtudeError("Every logged episode has the prompt of a held-out task. Give other logs, or other tasks.")
    if len(kept) < len(episodes):
        log.warning("Left out %d logged episodes that have the prompt of a held-out task.", len(episodes) - len(kept))
    return kept


def _folded(text: str) -> str:
    return " ".join(text.casefold().split())


def check_logs(episodes: Sequence[Episode], policy: "LocalPolicy", settings: Settings) -> None:
    """Refuse logs that can teach nothing, and say what the others hold. It is called once they are scored."""
    logs = LoggedEpisodes.of(episodes)
    best = best_episodes(logs)
    pools = Pools.of(logs, settings.group_size, settings.seed)
    if settings.steps and not (pools.groups or pools.batches):
        log.warning("No logged rewards differ within a task, or among tasks of one episode. RL will change nothing.")
    if settings.warm_start_steps and not best:
        raise EtudeError(
            "No logged episode is marked as good, so there is none to imitate. Score some, or give --judge."
        )
    if not any(imitation([episode], policy) for episode in logs):
        raise EtudeError(f"No logged turn fits the context of {policy.engine.context} tokens. Raise max_context.")
    unscored = len(logs) - len(logs.scored)
    if 0 < unscored < len(logs):
        log.warning("%d logged episodes have no reward, and are left out.", unscored)
    log.info(
        "Of %d logged episodes, %d are among the best, and %d have log-probs.",
        len(logs),
        len(best),
        logs.rows["has_log_probs"].sum(),
    )
