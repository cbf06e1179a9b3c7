"""How a question is put to a run's agent: in which environment, with how many votes, and at which threshold."""

import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from etude.core.episode import Episode
from etude.core.errors import EtudeError
from etude.core.policy import Policy
from etude.core.table import Table
from etude.core.task import Task, as_task
from etude.core.tools import as_text
from etude.evaluation.playing import episode_settings
from etude.evaluation.votes.threshold import ASKING_VOTES, read_threshold, required_agreement, votes_needed
from etude.evaluation.votes.voting import Poll, is_safe_to_repeat
from etude.rollout.batch import openings, play_all
from etude.rollout.lookup import EnvLike
from etude.rollout.setup import Setup
from etude.serving.agent.answer import AgentAnswer
from etude.storage.run import Run

log = logging.getLogger("etude")

_FIELDS_HINT = "Give other task fields with --field NAME VALUE, or as keywords of `ask`."
_LACKS_A_FIELD = re.compile(r"KeyError|\bfields?\b|\btask (?:needs|has no)\b")


def run_setup(run: Run, env: EnvLike | None, data: Any, settings: Mapping[str, Any]) -> Setup:
    """The run's environment, data and episode limits, but for those that are given."""
    if env is None and not run.has_env:
        raise EtudeError(f"{run.path} was trained from logs, and has no environment. Name one with --env.")
    return Setup.of(env or run.env, run.data if data is None else data, episode_settings(run), settings)


@dataclass(frozen=True)
class Asking:
    """All that answering needs, but the model."""

    setup: Setup
    min_agreement: float

    @classmethod
    def of(cls, run: Run, setup: Setup, adapter_sha256: str | None) -> "Asking":
        """It votes as the threshold of these weights was measured, unless the settings say otherwise."""
        threshold = read_threshold(run.path, adapter_sha256)
        usual: dict[str, Any] = {}
        if threshold:
            usual["vote_temperature"] = threshold.vote_temperature
        if is_safe_to_repeat(setup):
            usual["votes"] = threshold.votes if threshold else ASKING_VOTES
        elif setup.settings.votes > 1:
            log.warning(
                "%s doesn't declare `safe_to_repeat`, and its tools will run in %d episodes for each question.",
                setup.env.__name__,
                setup.settings.votes,
            )
        unset = {name: value for name, value in usual.items() if name not in setup.settings.origins}
        return cls(replace(setup, settings=setup.settings.but(**unset)), required_agreement(setup.settings, threshold))

    def require_answerable(self, fields: Mapping[str, Any]) -> None:
        """Find missing data or a missing field before any question. An environment with side effects is not tried."""
        task = _task("What is there?", fields)
        if is_safe_to_repeat(self.setup):
            try:
                [opened] = openings(self.setup, [task])
            except EtudeError as error:
                raise _explained(str(error)) from error
            _require_unbroken(opened)

    def ask(self, policy: Policy, question: str, fields: Mapping[str, Any]) -> AgentAnswer:
        """Play one vote. A fault of the environment raises an `EtudeError`, unless other episodes have an outcome."""
        task = _task(question, fields)
        poll = Poll(self.setup, task, policy, scored=False, shows=True)
        try:
            [episode] = play_all([poll.play], self.setup, policy)
        except EtudeError as error:
            raise _explained(str(error)) from error
        _require_unbroken(episode)
        vote = episode.vote
        assert vote is not None
        vote.min_agreement = self.min_agreement
        if faults := [ballot.error for ballot in vote.ballots if ballot.end == "error"]:
            log.warning("%d of %d episodes failed. The first: %s", len(faults), len(vote.ballots), faults[0])
        facts = task["question"], vote.agreement, len(vote.ballots), episode
        if not episode.is_answered(self.min_agreement):
            return AgentAnswer(*facts, reason=self._reason(episode, vote.agreeing))
        return AgentAnswer(*facts, answer=episode.answer, shown=self._checked(poll.shown), sources=self._cited(episode))

    def _reason(self, episode: Episode, agreeing: int) -> str:
        votes = self.setup.settings.votes
        needed = votes_needed(self.min_agreement, votes)
        if 0 < agreeing < needed:
            return (
                f"The agent doesn't know. No more than {agreeing} of its {votes} attempts had the same result, "
                f"and an answer needs {needed}."
            )
        sentences = ["The agent gave no answer."]
        if episode.end not in ("final", "reply"):
            sentences.append(f"Its episode ended as: {episode.end}.")
        if episode.steps and episode.steps[-1].error:
            sentences.append(f"Its last call failed. {episode.steps[-1].result}")
        return " ".join(sentences)

    def _cited(self, episode: Episode) -> list[Mapping[str, Any]]:
        return list(self.setup.env.cited_sources(episode, self.setup.data)) if self.setup.has("cited_sources") else []

    def _checked(self, shown: object) -> Mapping[str, str | Table]:
        hook = f"{self.setup.env.__name__}.show_answer"
        if not (isinstance(shown, Mapping) and all(isinstance(part, str | Table) for part in shown.values())):
            raise EtudeError(f"{hook} gave {shown!r:.80}. Return a mapping from titles to texts and `etude.Table`s.")
        for title, part in shown.items():
            if isinstance(part, Table) and any(len(row) != len(part.columns) for row in part.rows):
                raise EtudeError(f"{hook}: each row of {title!r} needs a cell for each of its columns.")
        return {str(title): part for title, part in shown.items()}


def require_other_fields(fields: Mapping[str, Any]) -> None:
    """Refuse the field `question`, which would take the place of every question that is asked."""
    if "question" in fields:
        raise EtudeError("The field `question` is the question itself, and cannot be given with --field.")


def _task(question: str, fields: Mapping[str, Any]) -> Task:
    require_other_fields(fields)
    if not (isinstance(question, str) and question.strip()):
        raise EtudeError(f"A question must be a text that is not empty, and this is {question!r:.80}.")
    return as_task({"question": as_text(question), **fields}, 0)


def _require_unbroken(episode: Episode) -> None:
    if episode.end == "error":
        raise _explained(f"The episode failed: {episode.error}.")


def _explained(fault: str) -> EtudeError:
    """The advice on fields would mislead after any other fault, such as a lost server."""
    return EtudeError(f"{fault} {_FIELDS_HINT}" if _LACKS_A_FIELD.search(fault) else fault)
