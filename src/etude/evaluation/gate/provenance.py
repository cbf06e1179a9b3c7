"""The gate's checks that a result belongs to the candidate's weights, and is of tasks that were held out."""

from collections.abc import Iterator, Sequence

from etude.core.settings import price_names
from etude.evaluation.gate.decision import Check
from etude.evaluation.gate.results import Evaluation, Row, run_of
from etude.evaluation.splits.identity import with_trained_prompts
from etude.storage.run import Run
from etude.storage.sides import Sides, sides_of
from etude.storage.task_keys import fields_key


def provenance(candidate: Evaluation, rows: Sequence[Row]) -> Iterator[Check]:
    """They apply where the candidate is a run, or its episodes name a run or an export that is on this machine."""
    episodes = [row.episode for row in rows if row.episode]
    run = run_of(candidate)
    models = [str(run.path)] if run else sorted({name for e in episodes if e.policy for name in price_names(e.policy)})
    for model in filter(Run.exists, models):
        digests = {episode.adapter_sha256 for episode in episodes if run or episode.policy == model} - {None}
        if digests - {Run(model).adapter_sha256}:
            yield Check("weights", False, f"The results are of other weights than {model} has now. Evaluate it again.")
    sides = Sides()
    for model in models:
        sides |= sides_of(model)
    by_prompt = with_trained_prompts(episodes, sides)
    seen = {
        episode.task_id: None
        for episode, has_prompt in zip(episodes, by_prompt, strict=True)
        if has_prompt or fields_key(episode.task) in sides.train
    }
    if seen:
        first = ", ".join(list(seen)[:5])
        yield Check("held out", False, f"The candidate was trained on {len(seen)} of these tasks. The first: {first}.")
