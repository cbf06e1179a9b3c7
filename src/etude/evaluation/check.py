"""Finds a broken environment before any training is spent on it. It loads a tokenizer, and no weights."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from statistics import fmean
from typing import TYPE_CHECKING, Any, Literal

from etude.core.episode import Episode, Trace
from etude.core.errors import EtudeError
from etude.core.policy import Form, Policy
from etude.core.settings import Settings
from etude.core.settings.layers import Layer
from etude.core.settings.parts import CHECK
from etude.core.task import Task
from etude.evaluation.splits.identity import task_keys
from etude.evaluation.splits.splits import sample
from etude.methods.load import take_method
from etude.policies.scripted import ScriptedPolicy, reference_policy
from etude.rendering.schemas import Schema
from etude.rendering.signature import signature_of
from etude.rollout.allowed import BadMask, was_refused
from etude.rollout.arguments import schema_fault
from etude.rollout.batch import play_groups
from etude.rollout.gather import Gathered, TaskSource, gather
from etude.rollout.lookup import EnvLike
from etude.rollout.own_agent.env import is_cut_short
from etude.rollout.setup import Setup

if TYPE_CHECKING:
    from etude.rendering.renderer import Renderer
    from etude.rendering.template import Template

_MOST_PLAYED = 1000
_MOST_NAMED = 20
_FEWEST_OF_TOPIC = 20


@dataclass(frozen=True)
class CheckFinding:
    """An `error` fails the check, and a `warning` doesn't. `tasks` holds the ids of the first few concerned."""

    kind: str
    level: Literal["error", "warning"]
    message: str
    tasks: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class ConstantScore:
    """The share of tasks on which one `move` succeeds, though it ignores them. `topic` is where it does best."""

    move: str
    success: float
    topic: str = ""
    topic_success: float | None = None


@dataclass(frozen=True)
class Checked:
    """The result of `etude.check`: how many `tasks` were read, how many were `played`, and what was found."""

    tasks: int
    played: int
    findings: list[CheckFinding]
    best_constant: ConstantScore | None = None
    """The best of `Env.constant_moves`. A model that scores no more may have learned nothing."""

    @property
    def passed(self) -> bool:
        """Whether no finding is an error."""
        return all(finding.level != "error" for finding in self.findings)


def check(
    env: EnvLike,
    tasks: TaskSource = None,
    *,
    data: Any = None,
    val_tasks: TaskSource = None,
    eval_tasks: TaskSource = None,
    **settings: Any,
) -> Checked:
    """Test an environment and its tasks before any training.

    It tests that gold answers run, the reference passes and keeps to `allowed`, doing nothing fails, rewards vary,
    each tool has a grammar, prompts fit, and no task is in two splits. `tasks`, `val_tasks` and `eval_tasks` are the
    splits, as for `train`. Every task is read, and up to 1,000 are played. Other keywords are settings. A `method`
    among them is loaded, and its own settings are checked. The result has the `findings`, and whether it `passed`.
    """
    method, settings = take_method(settings.get("method") or "explore", settings)
    CHECK.check(settings)
    setup = Setup.of(env, data, Layer("the method", method.defaults), settings)
    given = {"train": tasks, "validation": val_tasks, "test": eval_tasks}
    names = [split for split, source in given.items() if source is not None] or ["train", "test"]
    splits = {split: gather(setup, given[split], split) for split in names}
    usable = [task for gathered in splits.values() for task in gathered.tasks]
    chosen = sample(usable, _MOST_PLAYED)
    generated = []
    if tasks is None and setup.has("tasks"):  # training then generates its own tasks, and the test tasks
        generated = [split for split in ("train", "test") if split not in splits]
    findings = [*_check_tasks(splits), *_check_overlap(setup, splits, generated)]
    if chosen:
        findings += _check_episodes(setup, chosen, "model" in settings)
    read = sum(len(gathered.tasks) + len(gathered.skipped) for gathered in splits.values())
    is_sound = chosen and all(finding.kind not in ("bad_mask", "broken") for finding in findings)
    return Checked(read, len(chosen), findings, _best_constant(setup, chosen) if is_sound else None)


def _best_constant(setup: Setup, tasks: list[Task]) -> ConstantScore | None:
    if not (setup.has("constant_moves") and all(map(setup.is_labelled, tasks))):
        return None
    scores = []
    for move in setup.env.constant_moves(setup.data):
        by_topic = defaultdict(list)
        for task, episode in zip(tasks, _play(setup, tasks, ScriptedPolicy([move])), strict=True):
            by_topic[task.topic].append(bool(episode.success))
        success = sum(map(sum, by_topic.values())) / len(tasks)
        shares = {topic: fmean(own) for topic, own in by_topic.items() if _FEWEST_OF_TOPIC <= len(own) < len(tasks)}
        topic = max(shares, key=shares.__getitem__, default="")
        text = move if isinstance(move, str) else json.dumps(move, ensure_ascii=False)
        scores.append(ConstantScore(text, success, topic, shares.get(topic)))
    return max(scores, key=lambda score: score.success, default=None)


def _check_episodes(setup: Setup, tasks: list[Task], model_named: bool) -> Iterator[CheckFinding]:
    solvable = setup.has("reference") and all(map(setup.is_labelled, tasks))
    try:
        idle = _play(setup, tasks, ScriptedPolicy([""], "doing nothing"))
        solved = _play(setup, tasks, reference_policy()) if solvable else []
    except BadMask as error:
        yield CheckFinding("bad_mask", "error", str(error))
        return
    yield from _check_errors(setup, tasks, idle)
    if solved:
        yield from _check_errors(setup, tasks, solved)
    if setup.has("allowed"):
        yield from _check_mask(tasks, idle, solved)
    yield from _check_rewards(setup, tasks, idle, solved)
    yield from _check_with_model(setup, tasks, solved or idle, model_named)


def _play(setup: Setup, tasks: Sequence[Task], policy: Policy) -> list[Episode]:
    return [episode for (episode,) in play_groups(setup, tasks, policy, 1, 0, 0)]


def _found(
    kind: str, is_error: bool, what: str, cases: Sequence[tuple[Task, object]], total: int
) -> Iterator[CheckFinding]:
    """One finding for all the `cases`, if there are any. Each is a task, and a detail to show of it."""
    if not cases:
        return
    first, detail = cases[0]
    place = f"{first.origin} ({detail})" if detail else first.origin
    message = f"{what}: {len(cases)} of {total} tasks. The first is {place}."
    yield CheckFinding(kind, "error" if is_error else "warning", message, [task.id for task, _ in cases[:_MOST_NAMED]])


def _check_tasks(splits: dict[str, Gathered]) -> Iterator[CheckFinding]:
    for split, gathered in splits.items():
        total = len(gathered.tasks) + len(gathered.skipped)
        broken = [(task, reason) for task, reason in gathered.skipped if reason.broken]
        empty = [(task, reason) for task, reason in gathered.skipped if not reason.broken]
        yield from _found("broken_task", True, f"Broken, and left out of the {split} split", broken, total)
        # Public data sets have a few such tasks. Many mean the wrong data, or the wrong file.
        yield from _found("skipped", len(empty) > total / 10, f"Left out of the {split} split", empty, total)


def _check_overlap(setup: Setup, given: dict[str, Gathered], generated: Sequence[str]) -> Iterator[CheckFinding]:
    try:
        splits = {split: gather(setup, None, split) for split in generated} | given
    except EtudeError as error:
        splits = given
        yield CheckFinding("not_measured", "warning", f"Overlap with generated tasks was not checked. {error}")
    keys = {split: task_keys(setup, gathered.tasks) for split, gathered in splits.items()}
    for first, second in combinations(splits, 2):
        seen = {key: task for task, own in zip(splits[first].tasks, keys[first], strict=True) for key in own}
        shared = []
        for task, own in zip(splits[second].tasks, keys[second], strict=True):
            if twins := [seen[key] for key in own if key in seen]:
                shared.append((task, f"also {twins[0].origin}"))
        yield from _found(
            "overlap", True, f"In both the {first} and {second} splits", shared, len(splits[second].tasks)
        )


def _check_errors(setup: Setup, tasks: list[Task], episodes: list[Episode]) -> Iterator[CheckFinding]:
    broken = []
    raised = []
    for task, episode in zip(tasks, episodes, strict=True):
        if setup.driver.agent_function and episode.end == "error" and episode.turns:
            raised.append((task, episode.error))
        elif episode.error and not is_cut_short(episode):
            broken.append((task, episode.error))
    yield from _found("broken", True, f"The environment failed under {episodes[0].policy}", broken, len(tasks))
    # It is only a warning, since a model never gives that reply where the agent's request demands a call.
    what = "The agent raises after an empty reply, which leaves the episode unscored"
    yield from _found("agent_raises", False, what, raised, len(tasks))


def _check_mask(tasks: list[Task], idle: list[Episode], solved: list[Episode]) -> Iterator[CheckFinding]:
    stuck = [(task, None) for task, e in zip(tasks, idle, strict=True) if e.end == "stopped" and not e.turns]
    yield from _found("nothing_allowed", True, "`allowed` leaves no tool for the first turn", stuck, len(tasks))
    forbidden = []
    for task, episode in zip(tasks, solved, strict=False):
        if refused := next(filter(was_refused, episode.steps), None):
            forbidden.append((task, refused.result.removeprefix("Error: ")))
    yield from _found("reference_forbidden", True, "`allowed` forbids a call of the reference", forbidden, len(tasks))


def _check_rewards(
    setup: Setup, tasks: list[Task], idle: list[Episode], solved: list[Episode]
) -> Iterator[CheckFinding]:
    total = len(tasks)
    free = [(task, None) for task, episode in zip(tasks, idle, strict=True) if episode.success]
    yield from _found("idle_succeeds", True, "Doing nothing succeeds", free, total)
    if not solved:
        message = "There is no `reference` solver, so nothing shows that a task can be solved."
        if setup.driver.agent_function:
            message = "An agent of your own has no solver. To see that its tasks can be solved, run `etude eval`."
        yield CheckFinding("no_reference", "warning", message)
    judged = bool(setup.settings.judge)  # `etude audit` tries a judge's reward
    if not judged and not any(episode.components or episode.error for episode in (*idle, *solved)):
        yield CheckFinding(
            "no_reward",
            "error" if solved or not setup.tools else "warning",
            "No episode got any reward: add `success` or an `@etude.reward`.",
        )
        return
    if not solved:
        return
    failed = [(t, f"it ended as {e.end}") for t, e in zip(tasks, solved, strict=True) if e.success is False]
    yield from _found("reference_fails", True, "The reference solver fails", failed, total)
    flat = [
        (task, f"{good.reward:.3g} against {bad.reward:.3g}")
        for task, bad, good in zip(tasks, idle, solved, strict=True)
        if not judged and good.reward is not None and bad.reward is not None and good.reward <= bad.reward
    ]
    yield from _found(
        "flat_reward", len(flat) > total / 2, "The reference earns no more than doing nothing", flat, total
    )


def _check_with_model(
    setup: Setup, tasks: list[Task], episodes: list[Episode], model_named: bool
) -> Iterator[CheckFinding]:
    from etude.models.source import Source  # importing `transformers` takes seconds
    from etude.rendering.renderer import Renderer

    settings = setup.settings
    # An agent of the user's own names its tools only in its requests.
    tools = list({json.dumps(tool): tool for episode in episodes for tool in episode.tools}.values())
    yield from _check_schemas(tools)
    try:
        source = Source.find(settings.model)
        renderer = Renderer(source.tokenizer(), source.config().vocab_size, settings)
        context = source.context(settings)
    except EtudeError as error:
        if model_named:
            raise
        yield CheckFinding("not_measured", "warning", f"Prompts were not measured, and no grammar was built. {error}")
        return
    yield from _check_grammars(renderer, tools, setup.allows_text)
    yield from _check_fit(settings, renderer.template, context, tasks, episodes)


def _check_schemas(tools: list[Schema]) -> Iterator[CheckFinding]:
    for function in (tool["function"] for tool in tools):
        name = function["name"]
        signature = signature_of(function["parameters"])
        if fault := schema_fault(function["parameters"]):
            message = f"The schema of the tool {name} is not valid, so no call is checked against it: {fault}."
            yield CheckFinding("invalid_schema", "warning", message)
        if not signature.is_possible:
            yield CheckFinding("impossible_schema", "error", f"No arguments fit the schema of the tool {name}.")
        elif signature.unsaid:
            message = (
                f"The grammar of the tool {name} cannot keep to its {', '.join(sorted(signature.unsaid))}. "
                "So a model may write a call that is then refused."
            )
            yield CheckFinding("loose_grammar", "warning", message)


def _check_grammars(renderer: "Renderer", tools: list[Schema], allows_text: bool) -> Iterator[CheckFinding]:
    """All the tools together, and if that fails, each alone to find which is the cause."""

    def fault(offered: list[Schema]) -> str | None:
        try:
            if grammar := renderer.grammar(offered, allows_text, Form()):
                state = renderer.grammars.start(grammar)
                state.mask()
                return state.error
        except EtudeError as error:
            return str(error)
        return None

    if together := fault(tools):
        alone = {f"the tool {tool['function']['name']}": fault([tool]) for tool in tools}
        faults = {what: cause for what, cause in alone.items() if cause} or {"all the tools together": together}
        for what, cause in faults.items():
            yield CheckFinding("bad_grammar", "error", f"There is no grammar for {what}. {cause}")


def _check_fit(
    settings: Settings, template: "Template", context: int, tasks: list[Task], episodes: list[Episode]
) -> Iterator[CheckFinding]:
    traces = [(task, trace) for task, e in zip(tasks, episodes, strict=True) for trace in template.traces(e)]
    prompts = [(task, f"{trace.spans[0].start} tokens") for task, trace in traces if trace.spans[0].start >= context]
    yield from _found("prompt_too_long", True, f"The prompt fills the context of {context} tokens", prompts, len(tasks))
    if prompts:
        return
    long = [(task, excess) for task, trace in traces if (excess := _excess(trace, context, settings))]
    many = len(long) > len(tasks) / 2
    yield from _found("solution_too_long", many, "A model cannot write the reference's episode", long, len(tasks))


def _excess(trace: Trace, context: int, settings: Settings) -> str | None:
    """The first limit that the trace exceeds, in words."""
    turns = [span.stop - span.start for span in trace.spans]
    for name, size, limit in (
        ("max_context", len(trace.tokens), context),
        ("max_tokens", max(turns), settings.max_tokens),
        ("max_episode_tokens", sum(turns), settings.max_episode_tokens),
    ):
        if limit and size > limit:
            return f"{size} tokens, and {name} is {limit}"
    return None
