"""A step's figures, and what they say when nothing is being learned."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from etude.core.episode import Episode, sampled_logprobs
from etude.core.settings import Settings
from etude.evaluation.statistics import mean, metric_values, success_rate
from etude.learning.advantages import deviations, is_scored
from etude.training.reporting.learning_rate import misjudged_rate

if TYPE_CHECKING:  # the viewer diagnoses a run too, and must not wait for torch
    from etude.learning.learner import Update

Row = dict[str, Any]

WINDOW = 5
"""How many steps a diagnosis looks back over."""


def component_means(episodes: Sequence[Episode]) -> dict[str, float | None]:
    names = dict.fromkeys(name for episode in episodes for name in episode.components)
    return {name: mean(e.components.get(name, 0) for e in episodes if is_scored(e)) for name in names}


def measure(groups: Sequence[Sequence[Episode]], update: "Update", seconds: float) -> Row:
    episodes = [episode for group in groups for episode in group]
    compared = [group for group in groups if sum(map(is_scored, group)) > 1]
    usable = sum(1 for group in compared if deviations(group).spread)
    logprobs = sampled_logprobs(episodes)
    return {
        "reward": mean(episode.reward for episode in episodes),
        "success": success_rate(episodes),
        "components": component_means(episodes),
        "metrics": {name: mean(values) for name, values in metric_values(episodes).items()},
        "episodes": len(episodes),
        "unscored": sum(not is_scored(episode) for episode in episodes),
        "first_error": next((episode.error for episode in episodes if episode.error), None),
        "usable_groups": usable,
        "tied": 1 - usable / len(compared) if compared else None,
        "turns": mean(episode.turns for episode in episodes),
        "ends": dict(Counter(episode.end for episode in episodes)),
        "entropy": mean(-p for p in logprobs),
        "sampled_tokens": len(logprobs),
        **asdict(update),
        "step_seconds": seconds,
        "tokens_per_second": (len(logprobs) or update.trained_tokens) / seconds,
    }


def one_line(row: Row) -> str:
    imitating = row["phase"] == "warm_start"
    shown = {"loss": ".3f"} if imitating else {"reward": ".2f", "success": ".0%", "tied": ".0%"}
    parts = [f"{name} {row[name]:{spec}}" for name, spec in shown.items() if row[name] is not None]
    if row.get("searched"):
        parts.append(f"found {row.get('found', 0)} in {row['searched']}")
    if row["unscored"] and not imitating:  # imitation needs no scores
        parts.append(f"unscored {row['unscored']}/{row['episodes']}")
    return "  ".join([*parts, f"{row['tokens_per_second']:.0f} tokens/s"])


def diagnose(rows: Sequence[Row], settings: Settings) -> str | None:
    """Why the last steps taught nothing or did harm, or None if there is no sign of that."""
    if misjudged := misjudged_rate(rows):
        return misjudged
    rl = [row for row in rows if row["phase"] == "rl"]
    if not rl:
        unfinished = len(rows) < settings.warm_start_steps
        return "The time ran out during the warm start. Run it again with more --minutes." if unfinished else None
    rows = rl[-WINDOW:]
    episodes = sum(row["episodes"] for row in rows)
    ends = sum((Counter(row["ends"]) for row in rows), Counter[str]())
    if settings.learning_rate == 0:
        return "The learning_rate is 0, so the model cannot change."
    if sum(row["unscored"] for row in rows) > episodes / 2:
        cause = next(row["first_error"] for row in rows if row["first_error"])
        return f"Most episodes could not be scored, so they teach nothing. The first error: {cause}"
    if (mean(row["tied"] for row in rows) or 0) < 0.9 or any(row.get("found") for row in rows):
        return _stalled(rl)
    tied = "Nearly every group tied, and a tie teaches nothing."
    if (mean(row["success"] for row in rows) or 0) > 0.9:
        return f"{tied} The policy already solves these tasks: stop here, or add harder ones."
    for end, setting in ("context_full", "max_context"), ("max_tokens", "max_tokens"), ("max_turns", "max_turns"):
        if ends[end] > episodes / 2:
            return f"{tied} Most episodes ran into a limit: raise {setting}, or set warm_start_steps."
    if (mean(row["entropy"] for row in rows) or 0) < 0.02:
        return f"{tied} The policy writes the same thing every time: raise temperature, or lower learning_rate."
    return f"{tied} Different episodes get the same reward: add a partial reward, easier tasks, or warm_start_steps."


def _stalled(rows: Sequence[Row]) -> str | None:
    """Judged on validation, since the training tasks get harder as disagreement draws them back."""
    rewards = [row["validation"]["reward"] for row in rows if row.get("validation", {}).get("reward") is not None]
    if len(rewards) < 3 or max(rewards[-2:]) > max(rewards[:-2]):
        return None
    if rewards[-1] < rewards[-2] < rewards[-3]:
        return "The validation reward is falling: lower learning_rate, or set kl. The best one validated is kept."
    return "The validation reward has stopped rising. Try more groups or another learning_rate, or read the episodes."
