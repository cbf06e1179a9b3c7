"""An episode as the page shows it. Its words are all written here, so that the search reads what is on the screen."""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import takewhile

from etude.core.episode import REASONING, Episode, Message, is_turn
from etude.core.tools import as_text
from etude.evaluation.statistics import outcome
from etude.rewards.judges.case import Line, lines
from etude.serving.viewer.folder import Json, Stored
from etude.serving.viewer.places import place_of

TAGS: Mapping[str, Callable[[Episode], object]] = {
    "solved": outcome,
    "failed": lambda episode: outcome(episode) is False,
    "unscored": lambda episode: episode.reward is None,
    "tool error": lambda episode: any(step.error for step in episode.steps),
    "violation": lambda episode: episode.violations > 0,
    "hit a limit": lambda episode: episode.end in ("max_turns", "max_tokens", "context_full"),
    "judged": lambda episode: episode.verdict,
    "fork": lambda episode: episode.forked_at is not None,
}
"""The kinds of episode that the page labels and filters by, each with its test."""

WELL_FORMED = "well_formed"
"""The metric that each episode has if it was scored by constraints. At 0, none of them was checked."""

_PROMPT_CHARS = 300


def listed(stored: Stored) -> Json:
    """What a row of a list shows. A link holds the `digest`, so that it cannot open another episode in this place."""
    episode = stored.episode
    identity = json.dumps([episode.id, episode.task_id, episode.seconds, episode.messages])
    return {
        "file": stored.file,
        "line": stored.line,
        "digest": hashlib.sha256(identity.encode()).hexdigest()[:8],
        "place": place_of(stored.file, episode.policy),
        "task_id": episode.task_id,
        "prompt": prompt_of(episode)[:_PROMPT_CHARS] or episode.task_id,
        "tags": [tag for tag, holds in TAGS.items() if holds(episode)],
        "reward": None if episode.reward is None else _figure(episode.reward),
        "turns": episode.turns,
    }


def shown(stored: Stored) -> Json:
    """The whole episode. `reasons` explain its reward, each as a text and whether that is a fault."""
    episode = stored.episode
    return listed(stored) | {
        "task": [[name, as_text(value)] for name, value in episode.task.items()],
        "headline": "no reward" if episode.reward is None else f"reward {_figure(episode.reward)}",
        "advantage": _advantage(episode),
        "reasons": list(_reasons(episode)),
        "lines": _transcript(episode),
        "forked_at": episode.forked_at,
    }


def prompt_of(episode: Episode) -> str:
    """The user's last message before the policy's first turn. Few-shot examples come before it."""
    opening = takewhile(lambda message: not is_turn(message), episode.messages)
    asked = [message for message in opening if message["role"] == "user"]
    return _message_lines(asked[-1])[0].text if asked else ""


def _transcript(episode: Episode) -> list[Json]:
    """Each line has a `role` and a `text`, its `agent` in a team, and its `turn` if the policy wrote it."""
    found: list[Json] = []
    turns = 0
    for message in episode.messages:
        turn = None
        if is_turn(message):
            turn = turns
            turns += 1
        if message.get("repeated"):
            continue
        agent = message.get("agent") if episode.agents else None
        found += [line._asdict() | {"agent": agent, "turn": turn} for line in _message_lines(message)]
    if episode.end == "final" and found and (found[-1]["role"], found[-1]["text"]) == ("result", "null"):
        found.pop()  # a final tool that returns nothing
    ending = lines(Episode(task_id="", end=episode.end, returned_answer=episode.returned_answer))
    return found + [line._asdict() | {"agent": None, "turn": None} for line in ending]


def _message_lines(message: Message) -> Sequence[Line]:
    said = lines(Episode(task_id="", messages=[message | {"repeated": False}]))
    if reasoning := message.get(REASONING):
        return [Line("reasoning", as_text(reasoning)), *said]
    return said


def _advantage(episode: Episode) -> str | None:
    """One figure if all turns agree, and else one for each turn. A fork trains only its own turns."""
    figures = list(map(_signed, (episode.advantages or [])[episode.forked_at :]))
    if not figures:
        return None
    return f"advantage {figures[0]}" if len(set(figures)) == 1 else f"advantage by turn {' '.join(figures)}"


def _reasons(episode: Episode) -> Iterator[tuple[str, bool]]:
    parts = [_component(episode, name) for name in episode.components]
    yield " · ".join([*parts, f"ended: {episode.end}"]), False
    if episode.credit:
        credits = (f"{agent} {_figure(value)}" for agent, value in episode.credit.items())
        yield f"Each agent's own credit: {', '.join(credits)}", False
    if episode.verdict:
        yield f"Judge {_figure(episode.verdict.score)}. {episode.verdict.reason}", False
    if episode.vote:
        yield f"Won a vote, in which {episode.vote.agreeing} of {len(episode.vote.ballots)} agreed.", False
    for step in episode.steps:
        if step.reward:
            yield f"Turn {step.turn + 1}, {step.tool}: earned {_figure(step.reward)}", False
        if step.violation:
            yield f"Turn {step.turn + 1}, {step.tool}: an unsafe call", True
    if episode.metrics.get(WELL_FORMED) == 0:
        yield "It gave no well-formed answer, so no constraint was checked.", True
    for rule in episode.constraints:
        if not rule.met:
            yield f"{rule.name}: {rule.reason}", True
    if episode.error:
        yield episode.error, True


def _component(episode: Episode, name: str) -> str:
    weight = episode.weights.get(name, 1)
    text = f"{name} {_figure(episode.components[name])}"
    return text if weight == 1 else f"{text} \N{MULTIPLICATION SIGN} {_figure(weight)}"


def _figure(value: float) -> str:
    """Three significant digits, and no exponent at ordinary sizes."""
    return f"{float(f'{value:.3g}'):zg}"


def _signed(value: float) -> str:
    """Two decimals, or more where those would round a value to 0."""
    if not value:
        return "0"
    return f"{value:+.2f}" if abs(value) >= 0.01 else f"{value:+.1g}"
