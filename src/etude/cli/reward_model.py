"""Train a small reward model from judged or labelled episodes."""

import argparse
from contextlib import ExitStack
from dataclasses import asdict

import etude
from etude.cli.output import Outcome


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("episodes", metavar="EPISODES", nargs="+", help="episode files or run folders")
    parser.add_argument("--out", metavar="DIR", required=True, help="a new folder")
    parser.add_argument("--encoder", metavar="M", help="a hub name or a folder (default: a 22M MiniLM)")
    parser.add_argument("--labels", choices=("judge", "success", "reward"), help="default: the first that they have")
    parser.add_argument("--epochs", metavar="N", type=int, help="passes over the groups (default: 4)")
    parser.add_argument("--learning-rate", metavar="R", type=float, help="the peak rate (default: 1e-4)")
    parser.add_argument("--seed", metavar="S", type=int, help="fixes the held-out tasks and the order (default: 0)")


def run(arguments: argparse.Namespace) -> Outcome:
    from etude.evaluation.progress import Bar
    from etude.rewards.groups import stored

    names = ("encoder", "labels", "epochs", "learning_rate", "seed")
    given = {name: value for name, value in vars(arguments).items() if name in names and value is not None}
    episodes = (episode for source in arguments.episodes for episode in stored(source))
    bar: Bar | None = None
    with ExitStack() as stack:

        def show(step: int, total: int) -> None:
            nonlocal bar
            if bar is None:  # the total is known only once training has begun
                bar = stack.enter_context(Bar("Training", total))
            bar.reach(step)

        fitted = etude.train_reward_model(episodes, arguments.out, on_step=show, **given)
    lines = [f"Trained on {fitted.training_groups} groups in {fitted.seconds:.0f} seconds. On held-out tasks:"]
    if fitted.agreement:
        lines.append(f"  it agrees with its {fitted.labels} labels on {fitted.agreement}")
    if fitted.success_agreement and fitted.labels != "success":
        lines.append(f"  it agrees with success on {fitted.success_agreement}")
    if fitted.judge_success_agreement:
        lines.append(f"  the judge agrees with success on {fitted.judge_success_agreement}")
    return Outcome(asdict(fitted), [*lines, f"Use it with --judge {fitted.path}"])
