"""Turns the name of a judge into one."""

import os
from pathlib import Path
from typing import Any

from etude.core.errors import EtudeError
from etude.core.redaction import redacted
from etude.core.settings import Settings
from etude.rewards.judges.judge import Judge

REWARD_MODEL = "reward_model.json"

JudgeLike = Judge | str | os.PathLike[str]


def load_judge(judge: JudgeLike, /, **settings: Any) -> Judge:
    """`openai:MODEL@BASE_URL`, a reward model's folder, or a local model as for a policy. Keywords are settings."""
    if isinstance(judge, Judge):
        if settings.get("rubric") or settings.get("judge_budget") is not None:
            raise EtudeError(f"The judge {judge.name} is loaded already. Give rubric and judge_budget to load_judge.")
        return judge
    name, chosen = os.fspath(judge), Settings.of(settings)
    if name in ("reference", ""):
        raise EtudeError(f"{name!r} cannot judge. Give a model, an endpoint or a reward model.")
    if name.startswith("openai:"):
        from etude.rewards.judges.remote import RemoteJudge

        return RemoteJudge(name, chosen)
    if os.path.isfile(Path(name) / REWARD_MODEL):  # noqa: PTH113 - `Path.is_file` raises on an overlong name
        from etude.rewards.reward_model.model import RewardModel  # importing torch takes seconds

        return RewardModel(name, chosen)
    from etude.rewards.judges.local import LocalJudge

    return LocalJudge(name, chosen)


def judge_name(judge: JudgeLike) -> str:
    """The name to store and show, which holds no secret."""
    name = judge.name if isinstance(judge, Judge) else os.fspath(judge)
    return str(redacted(name)) if "://" in name else name
