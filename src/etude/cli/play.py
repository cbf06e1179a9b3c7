"""Play one episode by hand. It needs no model."""

import argparse

import etude
from etude.cli import options
from etude.cli.output import Outcome, transcript


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_env(parser)
    parser.add_argument("--tasks", metavar="FILE", help="the task file (default: generated tasks)")
    parser.add_argument("--eval-tasks", metavar="FILE", help="another task file to look in")
    parser.add_argument("--task", metavar="ID", required=True, help="the task's id, or its row number from 0")
    move = {"dest": "moves", "action": "append", "default": []}
    parser.add_argument("--call", nargs=2, metavar=("TOOL", "JSON"), help="one turn's call; may be repeated", **move)  # type: ignore[arg-type]
    parser.add_argument("--say", metavar="TEXT", help="one turn's plain reply", **move)  # type: ignore[arg-type]


def run(arguments: argparse.Namespace) -> Outcome:
    from etude.rollout.batch import play_groups
    from etude.rollout.gather import find_task
    from etude.rollout.setup import Setup

    moves = [move if isinstance(move, str) else (move[0], move[1]) for move in arguments.moves]
    settings = options.settings(arguments)
    setup = Setup.of(arguments.env, arguments.data, settings)
    setup.require_tools_at_hand("play")
    if "max_turns" not in settings and len(moves) > setup.settings.max_turns:  # a person may look around at leisure
        setup = Setup.of(arguments.env, arguments.data, settings, {"max_turns": len(moves)})
    task = find_task(setup, [file for file in (arguments.tasks, arguments.eval_tasks) if file], arguments.task)
    [[episode]] = play_groups(setup, [task], etude.ScriptedPolicy(moves, "hand"), 1, 0, 0)
    if episode.end == "error":
        raise etude.EtudeError(f"{task.origin}: the environment failed. {episode.error}")
    data = episode.model_dump(
        mode="json", include={"task_id", "success", "reward", "components", "metrics", "constraints", "end", "steps"}
    )
    scores = {"end": episode.end, **episode.components, "success": episode.success, "reward": episode.reward}
    verdict = "  ".join(
        f"{name} {value:.3g}" if type(value) is float else f"{name} {value}" for name, value in scores.items()
    )
    system = [message["content"] for message in episode.messages if message["role"] == "system"]
    tools = ", ".join(
        f"{name}({', '.join(tool.parameters.get('properties', ()))})" for name, tool in setup.tools.items()
    )
    unmet = [f"Not met: {rule.name}. {rule.reason}".strip() for rule in episode.constraints if not rule.met]
    notes = [*unmet, *filter(None, [episode.error])]
    parts = [*system, f"Tools: {tools}\n", transcript(episode), f"\n{verdict}", *notes]
    return Outcome(data | {"answer": episode.answer, "error": episode.error}, parts)
