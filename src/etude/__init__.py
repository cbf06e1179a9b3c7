"""Train small tool-using LLM agents with reinforcement learning.

The names here are the public interface. Each is imported on first use, so `import etude` is instant.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from etude.core.allowed import Pattern
    from etude.core.constraint import Constraint
    from etude.core.env import Env, reward
    from etude.core.episode import Episode
    from etude.core.errors import EtudeError, SkipTask, ToolError
    from etude.core.policy import Call, Chat, Opening, Policy, Reply
    from etude.core.settings import Settings
    from etude.core.settings.program import Program
    from etude.core.table import Table
    from etude.core.tools import Result, tool
    from etude.envs.dataset import DatasetEnv
    from etude.evaluation.audit.audit import audit
    from etude.evaluation.check import check
    from etude.evaluation.evaluate import evaluate
    from etude.evaluation.gate.gate import gate
    from etude.evaluation.reliability import pass_hat_k
    from etude.evaluation.replay import replay
    from etude.evaluation.report import Report
    from etude.evaluation.score import score
    from etude.learning.examples import Example
    from etude.learning.learner import Learner
    from etude.logs.importer import import_logs
    from etude.logs.recorder import Recorder
    from etude.methods.grpo import grpo
    from etude.methods.imitation import imitation
    from etude.methods.method import Method
    from etude.methods.step import Step
    from etude.policies.load import load_policy
    from etude.policies.local import LocalPolicy
    from etude.policies.scripted import ScriptedPolicy
    from etude.reward_design.design import Design, design_reward
    from etude.reward_design.teams.world import World
    from etude.reward_design.teams.zoo import PettingZooWorld
    from etude.rewards.judges.judge import Judge
    from etude.rewards.judges.load import load_judge
    from etude.rewards.programs.files import read_program
    from etude.rewards.programs.signals import Signal
    from etude.rewards.reward_model.fit import train_reward_model
    from etude.rollout.batch import roll_out
    from etude.rollout.dialogue import Dialogue
    from etude.rollout.team import Team
    from etude.serving.agent.agent import Agent
    from etude.serving.agent.calibrate import calibrate
    from etude.serving.export.export import export
    from etude.storage.episodes import read_episodes, write_episodes
    from etude.storage.readers.data.files import read_tables
    from etude.storage.readers.tasks import read_tasks
    from etude.storage.readers.text import decode_text, open_text
    from etude.storage.run import Run
    from etude.training.callbacks.tracking import TensorBoard, scalars
    from etude.training.study.study import study
    from etude.training.train import train

__version__ = "0.2.0"

__all__ = [
    "Agent",
    "Call",
    "Chat",
    "Constraint",
    "DatasetEnv",
    "Design",
    "Dialogue",
    "Env",
    "Episode",
    "EtudeError",
    "Example",
    "Judge",
    "Learner",
    "LocalPolicy",
    "Method",
    "Opening",
    "Pattern",
    "PettingZooWorld",
    "Policy",
    "Program",
    "Recorder",
    "Reply",
    "Report",
    "Result",
    "Run",
    "ScriptedPolicy",
    "Settings",
    "Signal",
    "SkipTask",
    "Step",
    "Table",
    "Team",
    "TensorBoard",
    "ToolError",
    "World",
    "audit",
    "calibrate",
    "check",
    "decode_text",
    "design_reward",
    "evaluate",
    "export",
    "gate",
    "grpo",
    "imitation",
    "import_logs",
    "load_judge",
    "load_policy",
    "open_text",
    "pass_hat_k",
    "read_episodes",
    "read_program",
    "read_tables",
    "read_tasks",
    "replay",
    "reward",
    "roll_out",
    "scalars",
    "score",
    "study",
    "tool",
    "train",
    "train_reward_model",
    "write_episodes",
]

_HOMES = {
    "core.allowed": ("Pattern",),
    "core.env": ("Env", "reward"),
    "core.episode": ("Episode",),
    "core.errors": ("EtudeError", "SkipTask", "ToolError"),
    "core.policy": ("Call", "Chat", "Opening", "Policy", "Reply"),
    "core.settings": ("Settings",),
    "core.constraint": ("Constraint",),
    "core.table": ("Table",),
    "core.tools": ("Result", "tool"),
    "evaluation.check": ("check",),
    "evaluation.evaluate": ("evaluate",),
    "evaluation.report": ("Report",),
    "logs.importer": ("import_logs",),
    "logs.recorder": ("Recorder",),
    "policies.load": ("load_policy",),
    "policies.local": ("LocalPolicy",),
    "policies.scripted": ("ScriptedPolicy",),
    "evaluation.audit.audit": ("audit",),
    "evaluation.gate.gate": ("gate",),
    "evaluation.replay": ("replay",),
    "evaluation.score": ("score",),
    "rewards.reward_model.fit": ("train_reward_model",),
    "rewards.judges.judge": ("Judge",),
    "rewards.judges.load": ("load_judge",),
    "rollout.batch": ("roll_out",),
    "storage.episodes": ("read_episodes", "write_episodes"),
    "storage.run": ("Run",),
    "storage.readers.data.files": ("read_tables",),
    "storage.readers.tasks": ("read_tasks",),
    "storage.readers.text": ("decode_text", "open_text"),
    "core.settings.program": ("Program",),
    "rewards.programs.signals": ("Signal",),
    "reward_design.design": ("Design", "design_reward"),
    "rewards.programs.files": ("read_program",),
    "reward_design.teams.world": ("World",),
    "reward_design.teams.zoo": ("PettingZooWorld",),
    "envs.dataset": ("DatasetEnv",),
    "evaluation.reliability": ("pass_hat_k",),
    "rollout.dialogue": ("Dialogue",),
    "rollout.team": ("Team",),
    "learning.examples": ("Example",),
    "methods.grpo": ("grpo",),
    "methods.imitation": ("imitation",),
    "methods.method": ("Method",),
    "methods.step": ("Step",),
    "learning.learner": ("Learner",),
    "training.study.study": ("study",),
    "serving.agent.agent": ("Agent",),
    "serving.agent.calibrate": ("calibrate",),
    "serving.export.export": ("export",),
    "training.callbacks.tracking": ("TensorBoard", "scalars"),
    "training.train": ("train",),
}

if not TYPE_CHECKING:  # a type checker should still flag a misspelt name

    def __getattr__(name: str) -> Any:
        for home, names in _HOMES.items():
            if name in names:
                value = getattr(importlib.import_module(f"etude.{home}"), name)
                globals()[name] = value
                return value
        raise AttributeError(f"module 'etude' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
