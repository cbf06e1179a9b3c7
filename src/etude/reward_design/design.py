"""`etude.design_reward`: from a goal in words to a reward, and for a world to a team that is trained on it."""

import inspect
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from etude.core.env import Env
from etude.core.errors import EtudeError
from etude.core.redaction import redacted
from etude.core.settings import Settings
from etude.core.settings.api_keys import require_one_owner
from etude.core.settings.program import Program
from etude.core.task import fingerprint
from etude.evaluation.splits.splits import Splits, sample
from etude.evaluation.statistics import Interval, wilson
from etude.policies.load import PolicyLike, policy_name, require_loadable
from etude.reward_design.arenas.agents import AgentArena, agent_brief
from etude.reward_design.arenas.arena import Arena
from etude.reward_design.arenas.worlds import Snapshot, WorldArena
from etude.reward_design.authors.adviser import Adviser
from etude.reward_design.authors.reviewer import Reviewer
from etude.reward_design.authors.writer import RANDOM, Writer
from etude.reward_design.brief import Brief
from etude.reward_design.result_cache import ResultCache
from etude.reward_design.search import search
from etude.reward_design.settings import DEFAULT_WRITER, DesignSettings, split_settings
from etude.reward_design.subject import Subject, find_subject, make_world
from etude.reward_design.supervisor import supervise
from etude.reward_design.teams.animation import animate
from etude.reward_design.teams.rollouts import Actor
from etude.reward_design.teams.world import World
from etude.reward_design.trail import TRAIL_FILE, Trail, Version
from etude.reward_design.versions import RewardVersions
from etude.rewards.programs.files import read_program
from etude.rewards.programs.reward import Reward
from etude.rollout.gather import TaskSource
from etude.rollout.setup import Setup
from etude.storage.atomic import write_bytes, writing
from etude.storage.code_digest import code_sha256
from etude.storage.lock import exclusive_lock
from etude.storage.privacy import make_folder
from etude.storage.run import data_name

_MAX_GOAL_CHARS = 2000
_AGENT_TASKS = 16
_MAY_CHANGE = {"steps", "animate", "test_episodes"}


@dataclass(frozen=True)
class Design:
    """The result of `design_reward`.

    - `path` is the design's folder, and `reward` the program that it ended with.
    - For a world, `success` is the trained team's success rate on new episodes, `ci95` its 95% interval, and `score`
      the mean graded score. `act` maps observations (copies, agents, features) to actions (copies, agents).
    - For a tool agent nothing is trained, so `ci95` and `act` are None. `success` is that of the episodes which the
      reward pays best in each group, and `score` is how often it ranks a success above a failure of the same task.
    - `history` holds every version that was proposed, `checks` what the supervisor saw during training, and `notes`
      what happened, in words.
    - For a tool agent, `uncovered` has each clause of the goal that the reward doesn't cover, with the reason.
    """

    path: Path
    reward: Program
    success: float
    ci95: Interval | None
    score: float
    history: list[dict[str, Any]] = field(repr=False)
    checks: list[dict[str, Any]] = field(repr=False)
    notes: list[str]
    act: Actor | None = field(default=None, repr=False)
    uncovered: dict[str, str] = field(default_factory=dict)

    def as_dict(self) -> dict[str, Any]:
        """Return every field but `act`, as data that JSON can hold."""
        fields = {name: value for name, value in vars(self).items() if name != "act"}
        return fields | {"path": str(self.path), "reward": self.reward.model_dump(mode="json")}


def design_reward(
    world: Subject,
    goal: str | None = None,
    *,
    run: str | os.PathLike[str],
    writer: PolicyLike = DEFAULT_WRITER,
    reviewer: PolicyLike | None = None,
    rules: Sequence[str] = (),
    program: Program | str | os.PathLike[str] | None = None,
    approve: bool = False,
    tasks: TaskSource = None,
    data: Any = None,
    **settings: Any,
) -> Design:
    """Design a reward program for a goal in words. For a world, also train a team on it. Returns a `Design`.

    - `world` is a `World`, an `Env` class, or the name of either.
    - `goal` says what is wanted, in at most 2,000 characters. A world may have a default.
    - `run` is the design's folder. The same call resumes there, and a higher `steps` trains on.
    - `writer` is the policy that writes candidates, or `"random"`. `reviewer` is the one that reviews them: by default
      the writer's model, asked afresh.
    - `rules` are expressions that are true when a safety rule is broken.
    - `program` is a reward, or its file, to start from in place of a search.
    - With `approve`, a person decides on each version before it is used.
    - `tasks` and `data` are the training tasks and the data of an `Env`.
    - Other keywords are settings.
    """
    subject = find_subject(world)
    folder = Path(run)
    is_env = isinstance(subject, type) and issubclass(subject, Env)
    design_settings, other_settings = split_settings({} if is_env else subject.defaults, settings)
    rules = [rules] if isinstance(rules, str) else list(rules)
    goal = _one_line_goal(goal, "" if is_env else getattr(subject, "goal", ""))
    start = read_program(program) if isinstance(program, str | os.PathLike) else Settings.of(program=program).program
    cache = ResultCache(folder / "work", lambda: versions.save())
    arena, identity = _arena(subject, goal, rules, design_settings, other_settings, tasks, data, cache)
    if start:
        Reward(start, arena.brief.signals)  # refuses an expression that the signals cannot give
        may_be_asked = design_settings.calls > 0 and not is_env
    else:
        may_be_asked = design_settings.rounds > 0 or design_settings.calls > 0
    writing_model, reviewing_model = _advisers(writer, reviewer, other_settings, may_be_asked)
    job = {
        **identity,
        "goal": goal,
        "rules": rules,
        "writer": writing_model.name,
        "reviewer": reviewing_model.name,
        "program": start.model_dump() if start else None,
        **design_settings.model_dump(exclude=_MAY_CHANGE),
        "signals": {name: asdict(signal) for name, signal in arena.brief.signals.items()},
    }
    job["options"] = redacted(job["options"])
    versions = RewardVersions(
        folder,
        Trail(job=json.loads(json.dumps(job, default=repr))),
        cache,
        arena,
        Writer(writing_model, arena.brief, design_settings.temperature),
        None if reviewing_model.name == RANDOM else Reviewer(reviewing_model, arena.brief, arena.samples, cache),
        design_settings,
        approve,
    )
    _require_same_design(folder, versions.trail.job, design_settings)
    make_folder(folder, [data, tasks])
    with exclusive_lock(folder, folder / ".lock", "give --run another folder"):
        if start is None:
            search(versions)
        elif not versions.adopt_own(start, "start"):
            raise EtudeError(versions.trail.notes[-1])
        figures = _train_team(versions, arena, folder) if isinstance(arena, WorldArena) else _rank_episodes(versions)
        versions.save()
    assert versions.current and versions.current.program
    trail = versions.trail.model_dump(mode="json")
    return Design(
        folder,
        versions.current.program,
        history=trail["versions"],
        checks=trail["checks"],
        notes=trail["notes"],
        **figures,
    )


def _one_line_goal(given: str | None, default: str) -> str:
    goal = " ".join((given or default).split())
    if not 0 < len(goal) <= _MAX_GOAL_CHARS:
        raise EtudeError(f"Give the goal in words with --goal, in at most {_MAX_GOAL_CHARS} characters.")
    return goal


def _advisers(
    writer: PolicyLike, reviewer: PolicyLike | None, settings: Mapping[str, Any], may_be_asked: bool
) -> tuple[Adviser, Adviser]:
    """The writer's model and the reviewer's. One that could not be loaded is refused now, before any work."""
    reviewer = reviewer or writer
    require_one_owner([policy_name(writer), policy_name(reviewer)], Settings.of(settings).api_key_env)
    for model in writer, reviewer:
        if may_be_asked and policy_name(model) != RANDOM:
            require_loadable(model, Settings.of(settings))
    writing_model = Adviser(writer, settings)
    if reviewer == writer:
        return writing_model, writing_model
    return writing_model, Adviser(reviewer, settings)


def _arena(
    subject: World | type[World] | type[Env],
    goal: str,
    rules: Sequence[str],
    settings: DesignSettings,
    other_settings: Mapping[str, Any],
    tasks: TaskSource,
    data: Any,
    cache: ResultCache,
) -> tuple[Arena, dict[str, Any]]:
    """Return the arena, and the facts that identify it, so that a design is never resumed in another."""
    if isinstance(subject, type) and issubclass(subject, Env):
        given = {**other_settings, "options": settings.options, "seed": settings.seed}
        setup = Setup.of(subject, data, given)
        chosen = sample(Splits.of(setup, tasks, None, None).train, _AGENT_TASKS)
        identity = {
            "world": subject.__name__,
            "tasks": [fingerprint(task.stored()) for task in chosen],
            "model": setup.settings.model,
            "code": code_sha256(subject.__mro__),
            "data": data_name(data),
        }
        return AgentArena(setup, chosen, agent_brief(setup, goal, rules), given, cache), identity
    if tasks is not None or data is not None:
        raise EtudeError("--tasks and --data are for a tool agent's environment. A world has its own.")
    world = make_world(subject, settings.options)
    description = " ".join((inspect.getdoc(world) or "").split())
    arena = WorldArena(world, Brief(description, goal, world.signals, rules), settings, cache)
    return arena, {"world": type(world).__name__, "code": code_sha256(type(world).__mro__)}


def _require_same_design(folder: Path, job: Mapping[str, Any], settings: DesignSettings) -> None:
    """Refuse a folder that holds another design, or files that are no design's."""
    if (folder / TRAIL_FILE).exists():
        earlier = Trail.read(folder)
        before = {**job, **earlier.job}  # release 0.1.0 stored no digest of the code, and no data
        changes = [f"{n} was {before[n]!r:.80} and is now {job[n]!r:.80}" for n in job if before[n] != job[n]]
        if len(earlier.checks) > 1 and earlier.checks[-2].steps >= settings.steps:
            changes.append(f"it has trained for {earlier.checks[-1].steps} steps, and steps is now {settings.steps}")
        if changes:
            raise EtudeError(f"{folder} holds another design: {'; '.join(changes)}. Give --run another folder.")
    elif folder.is_dir() and any(not file.name.startswith(".") and file.name != "work" for file in folder.iterdir()):
        raise EtudeError(f"{folder} holds other files. Give --run a new or empty folder.")
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)


def _train_team(versions: RewardVersions, arena: WorldArena, folder: Path) -> dict[str, Any]:
    def draw(version: Version, team: Snapshot) -> None:
        if versions.settings.animate:
            animate(arena.learner(team), f"Reward {version.number}", folder / f"version-{version.number}.gif")

    team = supervise(versions, arena, draw)
    assert versions.current
    learner = arena.learner(team)
    weights = {name: value.numpy() for name, value in learner.actor.state_dict().items()}
    write_bytes(folder / "team.safetensors", safetensors.numpy.save(weights, {"format": "1"}))
    draw(versions.current, team)
    tested = learner.test(versions.settings.test_episodes, versions.settings.seed)
    return {
        "success": float(tested.success_B.mean()),
        "ci95": wilson(tested.success_B.tolist()),
        "score": float(tested.score_B.mean()),
        "act": learner.sampler(np.random.default_rng(versions.settings.seed)),
    }


def _rank_episodes(versions: RewardVersions) -> dict[str, Any]:
    version = versions.current
    assert version
    versions.run_trials([version], seed=0, halve=False)
    versions.adopt(version)
    assert version.trial
    assert isinstance(versions.arena, AgentArena)
    coverage = versions.arena.coverage
    reward = versions.reward(version)
    versions.trail.notes += coverage.account(reward)
    figures = {"success": version.trial.success, "ci95": None, "score": version.trial.score}
    return figures | {"uncovered": coverage.uncovered(reward)}
