"""The benchmark's submission files: writing one from episodes, and scoring one."""

import logging
import os
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Any

import etude
from etude.envs.travel.data.files import open_sandbox
from etude.envs.travel.data.made_up import sandbox_of
from etude.envs.travel.plans import checker
from etude.envs.travel.query import Query, decoded, index_of

log = logging.getLogger("etude")

File = str | os.PathLike[str]


def score_plans(data: File, tasks: File, plans: File, *, strict: bool = False) -> dict[str, Any]:
    """Score a submission. Return the six official metrics, as shares, and under `plans` each query's verdicts.

    `data` is the database folder, `tasks` the file of queries, and `plans` the submission. `strict` checks the rules as
    they were meant, and not as the benchmark does.

    Plans are matched to queries by `idx`. A row without one has its place in the file, from 1. A query without a plan
    counts as undelivered.
    """
    sandbox = open_sandbox(data)
    queries = _by_index(tasks)
    given = _by_index(plans)
    if not any("plan" in row for row in given.values()):
        raise etude.EtudeError(
            f"{plans}: no row has a `plan`. Its fields are: {', '.join(next(iter(given.values())))}."
        )
    if strays := [index for index in given if index not in queries]:
        if len(strays) == len(given):
            raise etude.EtudeError(f"{plans}: no idx is that of a query in {tasks}. The first is {strays[0]}.")
        if unplanned := [index for index in queries if index not in given]:
            raise etude.EtudeError(
                f"{plans}: idx {strays[0]} is that of no query in {tasks}, and the query {unplanned[0]} has no plan. "
                "The two files seem to be numbered differently. Give each plan the idx of its query."
            )
        log.warning("%s: %d plans are for no query in %s. The first has idx %d.", plans, len(strays), tasks, strays[0])
    verdicts = {}
    delivered = {}
    for index, row in queries.items():
        try:
            query = Query.of(row)
            if query.budget is None:
                raise etude.EtudeError("the query has no budget. Only the leaderboard can score the test split.")
            query.require_in(sandbox.states)
        except etude.EtudeError as error:
            raise etude.EtudeError(f"{row.origin}: {error}") from None
        plan = decoded(given.get(index, {}).get("plan"))
        verdicts[index] = checker.check(plan, query, sandbox_of(query, sandbox), strict=strict)
        delivered[index] = bool(plan)
    metrics = {"delivery_rate": fmean(delivered.values())}
    for category in checker.COMMONSENSE, checker.HARD:
        met = [_met(own, category) for own in verdicts.values()]
        metrics[f"{category}_micro"] = fmean(flag for flags in met for flag in flags.values())
        metrics[f"{category}_macro"] = fmean(all(flags.values()) for flags in met)
    rows = [{"idx": index, "delivered": delivered[index]} | _shown(own) for index, own in verdicts.items()]
    final = fmean(row["final_pass"] for row in rows)
    return {"mode": "strict" if strict else "official", **metrics, "final_pass_rate": final, "plans": rows}


def export_plans(episodes: Iterable[etude.Episode]) -> list[dict[str, Any]]:
    """Return the rows of a submission, in the order of `idx`. A task without one has its row in its file, from 1."""
    rows: dict[int, dict[str, Any]] = {}
    for number, episode in enumerate(episodes, 1):
        if "org" not in episode.task:
            raise etude.EtudeError(f"Episode {number} is not of the travel environment.")
        place = int(episode.task_id) + 1 if "id" not in episode.task and episode.task_id.isdecimal() else number
        index = index_of(episode.task.get("idx", place))
        if index in rows:
            raise etude.EtudeError(f"Episode {number} is a second one for idx {index}. A submission has one a query.")
        plan = decoded(episode.answer) if episode.end == "final" else None
        rows[index] = {"idx": index, "query": episode.task.get("query"), "plan": plan}
    return [rows[index] for index in sorted(rows)]


def _by_index(file: File) -> dict[int, Any]:
    rows: dict[int, Any] = {}
    for number, row in enumerate(etude.read_tasks(file), 1):
        try:
            index = number if row.get("idx") in (None, "") else index_of(row["idx"])
        except etude.EtudeError as error:
            raise etude.EtudeError(f"{row.origin}: {error}") from None
        if index in rows:
            raise etude.EtudeError(f"{row.origin}: idx {index} is already used ({rows[index].origin}).")
        rows[index] = row
    return rows


def _met(verdicts: Sequence[etude.Constraint], category: str) -> dict[str, bool]:
    return {verdict.name: verdict.met for verdict in verdicts if verdict.category == category}


def _shown(verdicts: Sequence[etude.Constraint]) -> dict[str, Any]:
    return {
        "final_pass": checker.passes(verdicts),
        checker.COMMONSENSE: _met(verdicts, checker.COMMONSENSE),
        checker.HARD: _met(verdicts, checker.HARD),
        "reasons": {verdict.name: verdict.reason for verdict in verdicts if not verdict.met},
    }
