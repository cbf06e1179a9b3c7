"""`etude.evaluate`: plays the same held-out tasks with each policy, so that their results pair by task."""

import logging
import os
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any

from etude.core.episode import JUDGE, Episode
from etude.core.errors import EtudeError, unknown
from etude.core.policy import Policy
from etude.core.redaction import lacks_secret, redacted
from etude.core.settings import Settings, price_names, price_of
from etude.core.settings.api_keys import require_one_owner
from etude.core.settings.parts import EVALUATE, LOAD_JUDGE
from etude.core.task import Task
from etude.evaluation.playing import episode_file, episode_settings, play_once, play_voted
from etude.evaluation.report import Report, Score, greedy_episodes
from etude.evaluation.retention.suites import RetentionSource, Suites
from etude.evaluation.shots import read_shots
from etude.evaluation.splits.identity import task_keys, trained_on
from etude.evaluation.splits.splits import sample
from etude.evaluation.statistics import mean
from etude.evaluation.votes.abstention import hold_to
from etude.evaluation.votes.threshold import read_threshold, required_agreement
from etude.policies.exported import Export
from etude.policies.load import PolicyLike, is_hosted, load_in_job, policy_name, require_loadable, require_loaded_with
from etude.rewards.judges.judge import Judge
from etude.rewards.judges.load import JudgeLike, judge_name, load_judge
from etude.rollout.gather import TaskSource, usable
from etude.rollout.lookup import EnvLike, env_name, find_env
from etude.rollout.setup import ENDPOINT_LIMITS, Setup
from etude.storage.episodes import write_episodes
from etude.storage.hub import model_folder
from etude.storage.privacy import make_folder
from etude.storage.run import Run, is_same_data
from etude.storage.sides import Sides, sides_of

log = logging.getLogger("etude")

PLOT = "report.png"

_OUTAGES = ("RateLimitError", "APIConnectionError", "APITimeoutError", "InternalServerError")
_MOST_LOST = 0.05
"""The share of episodes that may be lost to an endpoint's outage."""


def evaluate(
    env: EnvLike,
    tasks: TaskSource = None,
    policy: PolicyLike | Sequence[PolicyLike] | None = None,
    *,
    data: Any = None,
    out: str | os.PathLike[str] | None = None,
    judge: JudgeLike | None = None,
    retention: RetentionSource | Sequence[RetentionSource] = (),
    **settings: Any,
) -> Report:
    """Play the same tasks of `env` with one or more policies, and return a `Report` that compares them.

    A `policy` is a model's name or folder, a run, `openai:MODEL@BASE_URL`, `reference`, or a `Policy`. Changes are
    measured from the first one. `tasks` is a file or a list of tasks, and those that any of the policies was trained on
    are left out. `data` is what the environment works on. With `out`, each policy's episodes and a plot are written to
    that folder. Other keywords are settings.

    The first policy that is a run of this environment supplies what isn't given: the data, its held-out tasks and its
    episode limits. Without one, the tasks are the environment's generated test tasks. With the setting `votes`, each
    task is played that often, and the report has the greedy and the voted figures apart.

    A `judge` scores the policies' episodes of each task against one another, as their reward. `retention` names files
    of prompts and other environments, on which a trained policy is also compared with its base.
    """
    EVALUATE.check(settings)
    if policy and "model" in settings:
        raise EtudeError("evaluate plays the setting model only if it is given no policy. Give one of the two.")
    policy = policy or Settings.of(settings).model
    policies: list[PolicyLike] = [policy] if isinstance(policy, Policy | str | os.PathLike) else list(policy)
    _require_some_use(settings, policies, judge)
    names = [policy_name(item) for item in policies]
    run = _first_run(policies, env)
    if run and (data is None or is_same_data(run.data, data)):
        data = run.data if data is None else data
        tasks = run.path / "tasks" / "test.jsonl" if tasks is None else tasks
    inherited = _run_limits(run, env, data, settings) if run else _export_limits(names)
    if judge:
        settings["judge"] = judge_name(judge)
    setup = Setup.of(env, data, inherited, settings)
    judge = judge or setup.settings.judge  # the environment's `defaults` may name one
    _require_usable(policies, judge, setup.settings)
    chosen = sample(_held_out(setup, usable(setup, tasks, "test"), names), setup.settings.eval_limit)
    shots = read_shots(setup.settings.shots, setup, chosen) if setup.settings.shots else ()
    if shots and not any(map(_is_prompted, policies)):
        raise EtudeError(
            "No policy would see the shots. They are for a model that is given by name, and is not trained."
        )
    sources = [retention] if isinstance(retention, str | os.PathLike | type) else retention
    suites = Suites(sources, policies, settings) if sources else None
    # Etude's own defaults are left out, since they would win over the call format that a run brings.
    chosen_settings = setup.settings.model_dump(include=set(setup.settings.origins))
    scores: list[Score] = []
    folder = Path(out) if out else None
    for number, item in enumerate(policies):
        file = episode_file(folder, number, names[number])
        loaded = load_in_job(item, chosen_settings)
        if folder:
            make_folder(folder, [data, tasks])
        own_setup = setup
        if is_hosted(loaded):
            own_setup = Setup.of(env, data, inherited, ENDPOINT_LIMITS, settings)
        if _is_prompted(item):
            own_setup = replace(own_setup, guided=setup.settings.guide, shots=shots)
        baseline = scores[0].played if scores else ()
        scores.append(_score(own_setup, chosen, loaded, baseline, file))
        del loaded  # so that two models are never in memory at once
    if judge:
        judged = zip(*(score.played for score in scores), strict=True)
        load_judge(judge, **LOAD_JUDGE.pick(setup.settings)).score(judged, setup.weights[JUDGE])
        scores = list(map(_rescored, scores))
    retention_folder = folder / "retention" if folder else None
    generated = sum(1 for task in chosen if setup.env.is_generated(task.value, data))
    report = Report(scores, suites.measure(retention_folder) if suites else [], generated)
    if folder:
        report.plot(folder / PLOT)
    return report


def _first_run(policies: Sequence[PolicyLike], env: EnvLike) -> Run | None:
    """The first of the policies that is a run of this environment."""
    for policy in policies:
        if isinstance(policy, str | os.PathLike) and Run.exists(policy):
            run = Run(policy)
            if run.env == env_name(find_env(env)):
                return run
    return None


def _require_some_use(given: dict[str, Any], policies: Sequence[PolicyLike], judge: JudgeLike | None) -> None:
    """A local model's settings apply to what is loaded by name. If nothing is, they must match each policy's own."""
    loaded = [policy for policy in policies if isinstance(policy, Policy)]
    if len(loaded) == len(policies) and (not judge or isinstance(judge, Judge)):
        for policy in loaded:
            require_loaded_with(policy, given)


def _require_usable(policies: Sequence[PolicyLike], judge: JudgeLike | None, settings: Settings) -> None:
    """Find a mistake in a later policy or the judge before the first policy has spent its time."""
    names = [policy_name(policy) for policy in policies]
    _check_prices(settings, [*names, judge_name(judge)] if judge else names)
    if judge and not isinstance(judge, Judge):
        require_loadable(judge, settings)
    for policy in policies[1:]:
        require_loadable(policy, settings)
    require_one_owner([*names, settings.judge], settings.api_key_env)


def _export_limits(policies: Sequence[str]) -> dict[str, Any]:
    """The episode limits of the first policy that is an export."""
    for policy in policies:
        if export := _export(policy):
            return dict(export.limits)
    return {}


def _run_limits(run: Run, env: EnvLike, data: Any, settings: dict[str, Any]) -> dict[str, Any]:
    """The run's limits, but for those that the environment sets otherwise for other data or options."""
    trained = episode_settings(run)
    given = settings.get("options", {})
    secrets = {name: value for name, value in given.items() if lacks_secret(trained["options"].get(name), name)}
    trained_data = data if lacks_secret(run.data) or is_same_data(run.data, data) else run.data
    old_defaults = Setup.of(env, trained_data, trained, {"options": secrets}).env.defaults_for(trained_data)
    new_defaults = Setup.of(env, data, trained, settings).env.defaults_for(data)
    return trained | {name: value for name, value in new_defaults.items() if value != old_defaults.get(name)}


def _held_out(setup: Setup, tasks: list[Task], policies: Sequence[str]) -> list[Task]:
    """The tasks that none of the policies was trained on. All play the same ones, so that their results pair."""
    sides = Sides()
    for policy in policies:
        for name in price_names(policy):  # an endpoint's model may be an export's folder
            sides |= sides_of(name, download=name == policy)
    kept = [task for task, seen in zip(tasks, trained_on(setup, tasks, sides), strict=True) if not seen]
    if not kept:
        raise EtudeError(
            f"All {len(tasks)} tasks are training tasks of a policy here, so a result would say nothing of new ones. "
            "Give held-out tasks. `etude.roll_out` plays any."
        )
    if len(kept) < len(tasks):
        log.warning("Left out %d of %d tasks, which a policy here was trained on.", len(tasks) - len(kept), len(tasks))
    return kept


def _rescored(score: Score) -> Score:
    if score.episodes:
        write_episodes(score.episodes, score.played)
    rewards = [episode.reward for episode in score.played]
    return replace(score, reward=mean(rewards), unscored=rewards.count(None))


def _is_prompted(policy: PolicyLike) -> bool:
    """Whether the policy is a model that was not trained here, and so gets the guide and the few-shot examples."""
    if isinstance(policy, Policy) or os.fspath(policy) == "reference":
        return False
    is_adapter = os.path.isfile(model_folder(policy) / "adapter_config.json")  # noqa: PTH113
    return not (Run.exists(policy) or is_adapter or _export(os.fspath(policy)))


def _export(policy: str) -> Export | None:
    """The export that a policy names, as a folder, by its hub name or as the model of an endpoint."""
    folders = [os.fspath(model_folder(policy)), *price_names(policy)[1:]]
    return next((Export.read(folder) for folder in folders if Export.exists(folder)), None)


def _score(setup: Setup, tasks: list[Task], policy: Policy, baseline: Sequence[Episode], file: Path | None) -> Score:
    started = time.perf_counter()
    is_voted = setup.settings.votes > 1
    episodes = (play_voted if is_voted else play_once)(setup, tasks, policy, policy.name)
    _set_costs(episodes, policy, setup.settings, time.perf_counter() - started)
    if is_voted:
        _apply_threshold(setup, tasks, policy, episodes)
    if file:
        write_episodes(file, episodes)
    _require_reachable(policy, episodes)
    _check_limits(setup, policy, episodes)
    greedy = greedy_episodes(episodes)
    timed = episodes
    timed_greedy = greedy
    if policy.batched:  # in a batch, an episode's time says more about the batch than about the model
        few = sample(tasks, setup.settings.latency_tasks)
        timed_greedy = play_once(setup, few, policy, "Timing", concurrency=1)
        timed = play_voted(setup, few, policy, "Timing", concurrency=1, scored=False) if is_voted else timed_greedy
        _copy_latencies(timed_greedy, greedy)
        _copy_latencies(timed, episodes)
        if file:
            write_episodes(file, episodes)
    score = Score.of(policy.name, episodes, baseline, setup.env.rates, episodes=str(file) if file else None)
    if score.greedy:
        score = replace(score, greedy=_with_time_and_cost(score.greedy, timed_greedy))
    return _with_time_and_cost(score, timed)


def _with_time_and_cost(score: Score, timed: Sequence[Episode]) -> Score:
    latencies = [episode.seconds for episode in timed if episode.end != "error"]
    cost = mean(episode.cost for episode in score.played)
    return replace(
        score,
        latency_p50_s=median(latencies) if latencies else None,
        cost_per_1k=None if cost is None else 1000 * cost,
    )


def _apply_threshold(setup: Setup, tasks: Sequence[Task], policy: Policy, winners: Sequence[Episode]) -> None:
    """Hold the votes to the policy's threshold, but for the tasks that it was set on, which would flatter it."""
    threshold = read_threshold(policy.name, policy.adapter_sha256)
    level = required_agreement(setup.settings, threshold)
    if threshold and threshold.min_agreement == level:
        used = set(threshold.task_keys)
        fresh = [winner for winner, keys in zip(winners, task_keys(setup, tasks), strict=True) if used.isdisjoint(keys)]
        if len(fresh) < len(winners):
            count = len(winners) - len(fresh)
            log.warning("The share answered leaves out %d tasks, on which %s set its threshold.", count, policy.name)
        winners = fresh
    hold_to(winners, level)


def _set_costs(episodes: Sequence[Episode], policy: Policy, settings: Settings, seconds: float) -> None:
    """Price the episodes by their tokens, or else by an equal share of the `seconds` that they took together."""
    if price := price_of(policy.name, settings):
        prompt_price, completion_price = price
        for episode in [*episodes, *(episode.vote.greedy for episode in episodes if episode.vote)]:
            episode.cost = (episode.prompt_tokens * prompt_price + episode.completion_tokens * completion_price) / 1e6
    elif policy.batched and settings.price_per_hour is not None:
        for episode in episodes:
            episode.cost = settings.price_per_hour * seconds / 3600 / len(episodes)


def _check_limits(setup: Setup, policy: Policy, episodes: Sequence[Episode]) -> None:
    """Warn of a limit that cut off more than a fifth of the episodes, and of any refusal or filtered reply."""
    if setup.shots and all(episode.end == "context_full" for episode in episodes):
        raise EtudeError(f"The shots leave no room in the context of {policy.name}. Give fewer, or raise max_context.")
    ends = Counter[str](episode.end for episode in episodes)
    for limit in ("max_tokens", "max_turns", "context_full"):
        if ends[limit] > len(episodes) / 5:
            log.warning("%s reached %s in %d of %d episodes.", policy.name, limit, ends[limit], len(episodes))
    for end, what in ("refused", "refused"), ("filtered", "was stopped by its content filter"):
        if ends[end]:
            log.warning(
                "%s %s in %d of %d episodes, which have no answer.", policy.name, what, ends[end], len(episodes)
            )


def _copy_latencies(timed: Sequence[Episode], episodes: Sequence[Episode]) -> None:
    """Give each episode the time that its task took when it had the model to itself, where that was measured."""
    latencies = {episode.task_id: episode.seconds for episode in timed if episode.end != "error"}
    for episode in episodes:
        if episode.task_id in latencies:
            episode.seconds = latencies[episode.task_id]
            episode.batched = False


def _require_reachable(policy: Policy, episodes: Sequence[Episode]) -> None:
    """An endpoint's outage is not its model's failure, and would make any other policy look better beside it."""
    errors: list[str | None] = []
    for episode in episodes:
        errors += [ballot.error for ballot in episode.vote.ballots] if episode.vote else [episode.error]
    lost = [error for error in errors if (error or "").startswith(_OUTAGES)]
    if len(lost) > max(1, _MOST_LOST * len(errors)):
        raise EtudeError(
            f"{policy.name} gave no reply in {len(lost)} of {len(errors)} episodes, so it has no fair result. "
            f"Try again, or lower `requests`. The first: {lost[0]}"
        )


def _check_prices(settings: Settings, policies: list[str]) -> None:
    known = {name for policy in policies for name in price_names(policy)}
    if settings.prices and not known & set(redacted(settings.prices)):
        raise EtudeError(
            f"No price is for a policy in this evaluation. {unknown('policy', min(settings.prices), known)}"
        )
