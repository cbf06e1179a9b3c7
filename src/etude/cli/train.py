"""Train a model in an environment or from logs, or resume a run."""

import argparse
import shlex

import etude
from etude.cli import options
from etude.cli.output import Outcome, judge_usage, transcript


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_env(parser, optional=True)
    options.add_splits(parser)
    parser.add_argument("--from-logs", metavar="FILE", action="append", help="learn from logs or episodes alone")
    parser.add_argument("--run", metavar="DIR", help="the run folder (default: runs/ENV); alone, it resumes that run")
    parser.add_argument("--method", metavar="NAME", help="of RL: explore, grpo, best_of, distill, or FILE.py:Class")
    parser.add_argument("--model", metavar="M", help="a hub name, a model folder, or a run to start from")
    parser.add_argument("--steps", metavar="N", type=int, help="the run's total of RL steps")
    parser.add_argument("--minutes", metavar="M", type=float, help="the run's total time")
    parser.add_argument("--seed", metavar="S", type=int, help="fixes all that is random (default: 0)")
    parser.add_argument("--program", metavar="FILE", help="a reward program, or the folder of `etude design`")
    parser.add_argument("--workers", metavar="N", type=int, help="play episodes on this many Ray workers")
    parser.add_argument("--ray-address", metavar="ADDRESS", help="join this Ray cluster, and start none")
    parser.add_argument("--vllm", metavar="BASE_URL", help="sample through this vLLM server")
    parser.add_argument("--tensorboard", metavar="DIR", help="also write the metrics there, for TensorBoard")
    options.add_judge(parser)


def run(arguments: argparse.Namespace) -> Outcome:
    from etude.learning.launch import is_follower

    names = "model", "method", "steps", "minutes", "seed", "program", "workers", "ray_address", "vllm"
    flags = {name: getattr(arguments, name) for name in names} | options.judge_flags(arguments)
    settings = options.settings(arguments, **flags)
    trained = etude.train(
        arguments.env,
        arguments.tasks,
        run=arguments.run,
        data=arguments.data,
        from_logs=arguments.from_logs,
        val_tasks=arguments.val_tasks,
        eval_tasks=arguments.eval_tasks,
        on_step=etude.TensorBoard(arguments.tensorboard) if arguments.tensorboard else None,
        **settings,
    )
    if is_follower():
        return Outcome(None, [])
    env = arguments.env or (trained.env if trained.has_env else None)
    return Outcome(trained.summary, _ending(trained, env), failed=bool(trained.summary["stopped"]))


def _ending(run: "etude.Run", env: str | None) -> list[object]:
    from etude.evaluation.report import generated_notice
    from etude.evaluation.splits.identity import held_out_episodes
    from etude.evaluation.votes.threshold import read_threshold
    from etude.storage.sides import sides_of
    from etude.training.reporting.summary import STAGES, compare_stages

    summary = run.summary
    files = {stage: run.path / "eval" / f"{stage}.jsonl" for stage in STAGES}
    sides = sides_of(run)
    tested = {
        stage: held_out_episodes(list(etude.read_episodes(file)), sides)
        for stage, file in files.items()
        if file.exists()
    }
    kept = "the start" if summary["kept_start"] else f"RL step {summary['kept_step']}"
    parts: list[object] = [
        f"\n{summary['warm_start_steps']} warm-start steps and {summary['steps']} RL steps took "
        f"{summary['seconds'] / 60:.1f} minutes. The checkpoint kept is that of {kept}."
    ]
    if tested["final"]:
        sample = tested["final"][0]
        verdict = {True: "solved", False: "not solved", None: "played"}[sample.success]
        parts += ["\nOn the held-out tasks:", compare_stages(tested, list(summary["rates"]["final"]))]
        if generated := summary.get("generated_test_tasks"):
            parts.append(f"\n{generated_notice(generated, summary['test_tasks'])}")
        parts += [f"\nThe first held-out task, {verdict} by the trained model:", transcript(sample)]
    elif env:
        parts.append("There were too few tasks to hold any out. Give --eval-tasks to measure the result.")
    if threshold := read_threshold(run.path, summary["adapter_sha256"]):
        parts.append(f"\n{threshold}")
    if summary["diagnosis"]:
        parts.append(f"\n{summary['diagnosis']}")
    folder = str(run.path)
    judged = ["--judge", run.settings.judge] if run.settings.judge and summary["success"]["final"] is None else []
    if summary["judge"]:
        parts.append(f"\n{judge_usage(summary['judge'])}")
    if findings := summary["stopped"] or summary["findings"]:
        heading = "The audit stopped RL" if summary["stopped"] else "The audit found signs of reward hacking"
        parts += [f"\n{heading}. {shlex.join(['etude', 'audit', folder])} shows the episodes.", *findings]
    ask = ["etude", "ask", folder, "your question"]
    if not env:
        ask += ["--env", "ENV"]
    return [
        *parts,
        f"\nLearning curve: {run.path / 'curve.png'}\nAdapter: {summary['adapter']}\n\nNext:",
        "  " + shlex.join(ask),
        "  " + shlex.join(["etude", "eval", env or "ENV", "--policy", run.settings.model, "--policy", folder, *judged]),
        "  " + shlex.join(["etude", "view", folder]),
        "  " + shlex.join(["etude", "serve", folder]),
    ]
