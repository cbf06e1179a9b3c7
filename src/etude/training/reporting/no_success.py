"""Says what a model tried when nothing succeeded, and what would help."""

from collections import Counter
from collections.abc import Sequence

from etude.core.episode import Episode, is_turn
from etude.core.policy import calls_of
from etude.rollout.setup import Setup
from etude.training.reporting.metrics import Row

_PATIENCE = 8  # steps
_MOST_SHOWN = 3
_LIMITS = {"context_full": "max_context", "max_tokens": "max_tokens", "max_turns": "max_turns"}


def has_searched_in_vain(rows: Sequence[Row]) -> bool:
    """Whether RL has searched in each of its steps, and has had no success and no rewards that differ."""
    rl = [row for row in rows if row["phase"] == "rl"]
    return len(rl) >= _PATIENCE and all(row.get("searched") and not _gave_signal(row) for row in rl)


def explain_no_success(rows: Sequence[Row], episodes: Sequence[Episode], setup: Setup) -> str:
    """`episodes` are the run's latest."""
    played = sum(row["episodes"] + row["searched"] for row in rows if row["phase"] == "rl")
    lines = [f"RL stopped early, since none of {played:,} episodes succeeded. The commonest last turns:"]
    last_turns = Counter(_last_turn(episode) for episode in episodes if episode.turns)
    lines += [f"  {count} x {text!r:.200}" for text, count in last_turns.most_common(_MOST_SHOWN)]
    errors = Counter(step.result for episode in episodes for step in episode.steps if step.error)
    lines += [f"The commonest error, {count} times: {text!r:.200}" for text, count in errors.most_common(1)]
    advice = []
    for end, count in Counter(episode.end for episode in episodes).items():
        if end in _LIMITS and count > len(episodes) / 2:
            advice.append(f"a higher {_LIMITS[end]}, which most episodes ran into")
    if not (setup.has("allowed") or setup.has("likely_values")):
        advice.append("an `allowed` or `likely_values` method that narrows what the model may write")
    advice += ["some easier tasks", "a partial reward", "a warm start from a `teacher`", "a larger model"]
    lines.append(f"Check with `etude play` that a right answer counts as a success. Then try {', or '.join(advice)}.")
    return "\n".join(lines)


def _gave_signal(row: Row) -> bool:
    return bool(row["success"] or row.get("found") or row["usable_groups"])


def _last_turn(episode: Episode) -> str:
    *_, message = filter(is_turn, episode.messages)
    return " ".join(map(str, calls_of(message))) or str(message["content"])
