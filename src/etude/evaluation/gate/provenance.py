"""The gate's checks that a result belongs to the candidate's weights, and is of tasks that were held out."""

from collections.abc import Iterator, Sequence

from etude.core.settings import price_names
from etude.evaluation.gate.decision import GateCheck
from etude.evaluation.gate.results import Attempt, Evaluation, run_of
from etude.evaluation.splits.identity import held_out_episodes
from etude.storage.run import Run
from etude.storage.sides import Sides, sides_of


def provenance(candidate: Evaluation, attempts: Sequence[Attempt]) -> Iterator[GateCheck]:
    """Yield the checks that fail.

    They apply where the candidate is a run, or where its episodes name a run or an export that is on this machine.
    """
    episodes = [attempt.episode for attempt in attempts if attempt.episode]
    run = run_of(candidate)
    if run:
        models = [str(run.path)]
    else:
        policies = {episode.policy for episode in episodes if episode.policy}
        models = sorted({name for policy in policies for name in price_names(policy)})
    for model in filter(Run.exists, models):
        digests = {episode.adapter_sha256 for episode in episodes if run or episode.policy == model} - {None}
        if digests - {Run(model).adapter_sha256}:
            yield GateCheck(
                "weights", False, f"The results are of other weights than {model} has now. Evaluate it again."
            )
    sides = Sides()
    for model in models:
        sides |= sides_of(model, download=False)
    held_out = {episode.task_id for episode in held_out_episodes(episodes, sides)}
    seen = dict.fromkeys(episode.task_id for episode in episodes if episode.task_id not in held_out)
    if seen:
        first = ", ".join(list(seen)[:5])
        yield GateCheck(
            "held out", False, f"The candidate was trained on {len(seen)} of these tasks. The first: {first}."
        )
