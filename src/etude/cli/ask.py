"""Put questions to a trained agent."""

import argparse
import io
import sys
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, cast

import etude
from etude.cli import options
from etude.cli.output import Outcome, transcript

if TYPE_CHECKING:
    from etude.serving.agent.answer import AgentAnswer


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run folder")
    question = parser.add_argument(
        "question", metavar="QUESTION", help="the task's `question`; without it, each line of standard input is one"
    )
    question.required = False  # with nargs="?", Python 3.11 would miss a question that follows an option
    options.add_agent(parser)


def run(arguments: argparse.Namespace) -> Outcome | Iterator[Outcome]:
    from etude.serving.agent.asking import require_other_fields

    fields = dict(arguments.field)
    require_other_fields(fields)
    agent = etude.Agent(arguments.run, env=arguments.env, data=arguments.data or None, **options.settings(arguments))
    if arguments.question is not None:
        return _outcome(agent.ask(arguments.question, **fields))
    agent.check(**fields)
    outcomes = _session(agent, fields)
    if not arguments.json:
        return outcomes
    answered = list(outcomes)
    return Outcome({"answers": [each.data for each in answered]}, [], any(each.failed for each in answered))


def _session(agent: "etude.Agent", fields: Mapping[str, str]) -> Iterator[Outcome]:
    """A question that fails costs no other. In a terminal, it doesn't change the exit status either."""
    is_terminal = sys.stdin.isatty()
    for question in _typed_questions() if is_terminal else _piped_questions():
        try:
            outcome = _outcome(agent.ask(question, **fields))
        except etude.EtudeError as error:
            outcome = Outcome({"question": question, "answer": None, "reason": str(error)}, [str(error)], failed=True)
        echo = [] if is_terminal else [f"> {question}"]
        yield Outcome(outcome.data, [*echo, *outcome.parts, ""], outcome.failed and not is_terminal)


def _typed_questions() -> Iterator[str]:
    print("Ask one question on each line. Ctrl-D ends.", file=sys.stderr)
    while True:
        print("> ", end="", file=sys.stderr, flush=True)
        line = sys.stdin.readline()
        if not line:
            print(file=sys.stderr)
            return
        if line.strip():
            yield line.strip()


def _piped_questions() -> Iterator[str]:
    with etude.open_text(cast(io.BufferedReader, sys.stdin.buffer)) as lines:
        yield from filter(None, map(str.strip, lines))


def _outcome(answer: "AgentAnswer") -> Outcome:
    return Outcome(answer.as_dict(), _parts(answer), failed=answer.answer is None)


def _parts(answer: "AgentAnswer") -> list[str]:
    """What the environment shows, or else the episode. One that too few votes agreed with would look like an answer."""
    episode = answer.episode
    is_withheld = answer.answer is None and answer.agreement > 0 and episode.answer is not None
    if answer.shown or is_withheld:
        return [str(answer)]
    if answer.answer is None:
        return [transcript(episode), f"\n{answer}"]
    if answer.sources or answer.support or episode.returned_answer is not None:
        return [transcript(episode), f"\nAnswer: {answer}"]
    return [transcript(episode)]
