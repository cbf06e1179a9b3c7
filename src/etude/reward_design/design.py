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
from etude.reward_design.memory import Memory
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
from etude.rewards.programs.program import Program, Reward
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
    """`success` and `score` are of the trained team, on new episodes. `act` maps its observations to its actions.

    For a tool agent nothing is trained. Its `success` is that of the episodes which the reward pays best in each group.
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

    def as_dict(self) -> dict[str, Any]:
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
    """Search for a reward, or start from `program`. The same call resumes in the folder `run`. Keywords are settings.

    `world` is a `World`, an `Env`, or the name of either. `rules` are expressions that are true when a safety rule is
    broken. The `reviewer` is by default the writer's model, asked afresh. With `approve`, a person decides on each
    version before it is used. `tasks` and `data` are for an `Env`.
    """
    found, folder = find_subject(world), Path(run)
    is_env = isinstance(found, type) and issubclass(found, Env)
    own, rest = split_settings({} if is_env else found.defaults, settings)
    rules = [rules] if isinstance(rules, str) else list(rules)
    goal = " ".join((goal or ("" if is_env else getattr(found, "goal", ""))).split())
    if not 0 < len(goal) <= _MAX_GOAL_CHARS:
        raise EtudeError(f"Give the goal in words with --goal, in at most {_MAX_GOAL_CHARS} characters.")
    start = read_program(program) if isinstance(program, str | os.PathLike) else Settings.of(program=program).program
    memory = Memory(folder / "work", lambda: desk.save())
    arena, about = _arena(found, goal, rules, own, rest, tasks, data, memory)
    if start:
        Reward(start, arena.brief.signals)
    asked = bool(own.calls and not is_env) if start else bool(own.rounds or own.calls)
    require_one_owner(map(policy_name, (writer, reviewer or writer)), Settings.of(rest).api_key_env)
    for model in (writer, reviewer or writer) * asked:
        if policy_name(model) != RANDOM:
            require_loadable(model, Settings.of(rest))
    writing_model = Adviser(writer, rest)
    second = Adviser(reviewer, rest) if reviewer and reviewer != writer else writing_model
    job = about | {"goal": goal, "rules": rules}
    job |= {"writer": writing_model.name, "reviewer": second.name}
    job |= {"program": start and start.model_dump(), **own.model_dump(exclude=_MAY_CHANGE)}
    job["options"] = redacted(job["options"])
    job["signals"] = {name: asdict(signal) for name, signal in arena.brief.signals.items()}
    desk = RewardVersions(
        folder,
        Trail(job=json.loads(json.dumps(job, default=repr))),
        memory,
        arena,
        Writer(writing_model, arena.brief, own.temperature),
        None if second.name == RANDOM else Reviewer(second, arena.brief, arena.draws, memory),
        own,
        approve,
    )
    _require_ours(folder, desk.trail.job, own)
    make_folder(folder, [data, tasks])
    with exclusive_lock(folder, folder / ".lock", "give --run another folder"):
        if start is None:
            search(desk)
        elif not desk.take(start, "start"):
            raise EtudeError(desk.trail.notes[-1])
        result = _trained(desk, arena, folder) if isinstance(arena, WorldArena) else _ranked(desk)
        desk.save()
    assert desk.current and desk.current.program
    kept = desk.trail.model_dump(mode="json")
    trail = {"history": kept["versions"], "checks": kept["checks"], "notes": kept["notes"]}
    return Design(folder, desk.current.program, **result, **trail)


def _arena(
    found: World | type[World] | type[Env],
    goal: str,
    rules: Sequence[str],
    own: DesignSettings,
    rest: Mapping[str, Any],
    tasks: TaskSource,
    data: Any,
    memory: Memory,
) -> tuple[Arena, dict[str, Any]]:
    """Also returns what tells it from another arena, for the trail."""
    if isinstance(found, type) and issubclass(found, Env):
        given = {**rest, "options": own.options, "seed": own.seed}
        setup = Setup.of(found, data, given)
        chosen = sample(Splits.of(setup, tasks, None, None).train, _AGENT_TASKS)
        stored = [fingerprint(task.stored()) for task in chosen]
        about: dict[str, Any] = {"world": found.__name__, "tasks": stored, "model": setup.settings.model}
        about |= {"code": code_sha256(found.__mro__), "data": data_name(data)}
        return AgentArena(setup, chosen, agent_brief(setup, goal, rules), given, memory), about
    if tasks is not None or data is not None:
        raise EtudeError("--tasks and --data are for a tool agent's environment. A world has its own.")
    made = make_world(found, own.options)
    brief = Brief(" ".join((inspect.getdoc(made) or "").split()), goal, made.signals, rules)
    return WorldArena(made, brief, own, memory), {"world": type(made).__name__, "code": code_sha256(type(made).__mro__)}


def _require_ours(folder: Path, job: Mapping[str, Any], settings: DesignSettings) -> None:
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


def _trained(desk: RewardVersions, arena: WorldArena, folder: Path) -> dict[str, Any]:
    def draw(version: Version, team: Snapshot) -> None:
        if desk.settings.animate:
            animate(arena.learner(team), f"Reward {version.number}", folder / f"version-{version.number}.gif")

    team = supervise(desk, arena, draw)
    assert desk.current
    learner = arena.learner(team)
    weights = {name: value.numpy() for name, value in learner.actor.state_dict().items()}
    write_bytes(folder / "team.safetensors", safetensors.numpy.save(weights, {"format": "1"}))
    draw(desk.current, team)
    tested = learner.test(desk.settings.test_episodes, desk.settings.seed)
    return {
        "success": float(tested.success_B.mean()),
        "ci95": wilson(tested.success_B.tolist()),
        "score": float(tested.score_B.mean()),
        "act": learner.sampler(np.random.default_rng(desk.settings.seed)),
    }


def _ranked(desk: RewardVersions) -> dict[str, Any]:
    assert desk.current
    desk.record([version := desk.current], desk.arena.trials([desk.reward(version)], 0, False))
    desk.adopt(version)
    assert version.trial
    return {"success": version.trial.success, "ci95": None, "score": version.trial.score}
