"""Put a question to a trained agent."""

import argparse

import etude
from etude.cli import options
from etude.cli.output import Outcome, transcript


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run folder")
    parser.add_argument("question", metavar="QUESTION", help="becomes the task's `question` field")
    parser.add_argument(
        "--field", nargs=2, metavar=("NAME", "VALUE"), action="append", default=[], help="another field"
    )
    parser.add_argument("--env", metavar="ENV", help="the environment, if its file has moved since training")
    options.add_data(parser)


def run(arguments: argparse.Namespace) -> Outcome:
    from etude.core.settings.layers import merge
    from etude.core.settings.parts import LOAD_POLICY
    from etude.core.task import as_task
    from etude.evaluation.playing import episode_settings
    from etude.rollout.batch import play_groups
    from etude.rollout.setup import Setup

    trained = etude.Run(arguments.run)
    settings = merge(episode_settings(trained), options.settings(arguments))
    setup = Setup.of(arguments.env or trained.env, arguments.data or trained.data, settings)
    task = as_task({"question": arguments.question, **dict(arguments.field)}, 0)
    policy = etude.load_policy(trained, **LOAD_POLICY.pick(settings))
    hint = "Give other task fields with --field NAME VALUE."
    try:
        [[episode]] = play_groups(setup, [task], policy, 1, setup.settings.eval_temperature, 0, scored=False)
    except etude.EtudeError as error:
        raise etude.EtudeError(f"{error} {hint}") from error
    if episode.end == "error":
        raise etude.EtudeError(f"The episode failed: {episode.error}. {hint}")
    cites = setup.has("cited_sources")
    cited = list(setup.env.cited_sources(episode, setup.data)) if cites and episode.answer else []
    ending = []
    if episode.answer is None and episode.end == "final":
        ending = ["\nThe agent gave no answer."]
    elif episode.answer is None:
        ending = [f"\nThe agent gave no answer. Its episode ended as: {episode.end}."]
    elif cites:
        sources = [f"  {'  '.join(map(str, source.values()))}" for source in cited] or ["  none"]
        ending = [f"\nAnswer: {episode.answer}", "Sources:", *sources]
    elif episode.returned_answer is not None:
        ending = [f"\nAnswer: {episode.answer}"]
    data = episode.model_dump(mode="json", include={"answer", "end", "steps", "seconds"})
    return Outcome(data | {"sources": cited}, [transcript(episode), *ending])
