"""Loads a judge from its name. Only the libraries that this kind of judge needs are imported."""

import os
from typing import Any

from etude.core.errors import EtudeError
from etude.core.redaction import redacted
from etude.core.settings import Settings
from etude.core.settings.parts import LOAD_JUDGE
from etude.rewards.judges.judge import Judge
from etude.rewards.reward_model.folder import is_reward_model

JudgeLike = Judge | str | os.PathLike[str]


def load_judge(judge: JudgeLike, /, **settings: Any) -> Judge:
    """Return the `Judge` that `judge` names. Keywords are settings, such as `rubric` and `judge_budget`.

    `judge` is an endpoint as `openai:MODEL@BASE_URL`, the folder of a reward model, or a local model, named as for a
    policy. A `Judge` is returned as it is.
    """
    LOAD_JUDGE.check(settings)
    if isinstance(judge, Judge):
        if settings.get("rubric") or settings.get("judge_budget") is not None:
            raise EtudeError(f"The judge {judge.name} is loaded already. Give rubric and judge_budget to load_judge.")
        return judge
    name = os.fspath(judge)
    chosen = Settings.of(settings)
    if name in ("reference", ""):
        raise EtudeError(f"{name!r} cannot judge. Give a model, an endpoint or a reward model.")
    if name.startswith("openai:"):
        from etude.rewards.judges.remote import RemoteJudge

        return RemoteJudge(name, chosen)
    if is_reward_model(name):
        from etude.rewards.reward_model.model import RewardModel  # importing torch takes seconds

        return RewardModel(name, chosen)
    from etude.rewards.judges.local import LocalJudge

    return LocalJudge(name, chosen)


def judge_name(judge: JudgeLike) -> str:
    """Return the judge's name as it may be stored and shown, which holds no secret."""
    name = judge.name if isinstance(judge, Judge) else os.fspath(judge)
    return str(redacted(name)) if "://" in name else name
