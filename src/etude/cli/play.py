"""Play one episode by hand. It needs no model."""

import argparse
from functools import partial
from typing import Any

import etude
from etude.cli import options
from etude.cli.output import Outcome, transcript


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_env(parser)
    parser.add_argument("--tasks", metavar="FILE", help="the task file (default: generated tasks)")
    parser.add_argument("--eval-tasks", metavar="FILE", help="another task file to look in")
    parser.add_argument("--task", metavar="ID", required=True, help="the task's id, or its row number from 0")
    # Both flags add to one list, which keeps the moves in their order.
    add_move = partial(parser.add_argument, dest="moves", action="append", default=[])
    add_move("--call", nargs=2, metavar=("TOOL", "JSON"), help="one turn's call; may be repeated")
    add_move("--say", metavar="TEXT", help="one turn's plain reply")


def run(arguments: argparse.Namespace) -> Outcome:
    from etude.policies.scripted import one_episode_policy
    from etude.rollout.batch import play_groups
    from etude.rollout.gather import find_task
    from etude.rollout.setup import Setup

    moves = [move if isinstance(move, str) else tuple(move) for move in arguments.moves]
    settings = options.settings(arguments)
    setup = Setup.of(arguments.env, arguments.data, settings)
    if "max_turns" not in settings and len(moves) > setup.settings.max_turns:  # a person may look around at leisure
        setup = Setup.of(arguments.env, arguments.data, settings, {"max_turns": len(moves)})
    task = find_task(setup, [file for file in (arguments.tasks, arguments.eval_tasks) if file], arguments.task)
    [[episode]] = play_groups(setup, [task], one_episode_policy(moves, "hand"), 1, 0, 0)
    if episode.end == "error":
        raise etude.EtudeError(f"{task.origin}: the environment failed. {episode.error}")
    data = episode.model_dump(
        mode="json", include={"task_id", "success", "reward", "components", "metrics", "constraints", "end", "steps"}
    )
    return Outcome(data | {"answer": episode.answer, "error": episode.error}, _shown(episode))


def _shown(episode: "etude.Episode") -> list[str]:
    from etude.rollout.own_agent.env import is_cut_short

    parts = [message["content"] for message in episode.messages if message["role"] == "system"]
    parts.append(f"Tools: {', '.join(_signature(tool['function']) for tool in episode.tools)}\n")
    parts.append(transcript(episode))
    if episode.returned_answer is not None:
        parts.append(f"\nAnswer: {episode.answer}")
    scores = {"end": episode.end, **episode.components, "success": episode.success, "reward": episode.reward}
    parts.append("\n" + "  ".join(f"{name} {_rounded(value)}" for name, value in scores.items()))
    parts += [f"Not met: {rule.name}. {rule.reason}".strip() for rule in episode.constraints if not rule.met]
    if episode.end == "stopped" and is_cut_short(episode):
        parts.append("The agent asks for another turn. Give it with --call or --say.")
    elif episode.error:
        parts.append(episode.error)
    return parts


def _signature(function: dict[str, Any]) -> str:
    parameters = (function.get("parameters") or {}).get("properties", ())
    return f"{function['name']}({', '.join(parameters)})"


def _rounded(value: object) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)
