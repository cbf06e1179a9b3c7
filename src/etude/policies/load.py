"""Turns the name of a policy into one."""

import os
from typing import Any

from etude.core.policy import Policy
from etude.core.redaction import redacted
from etude.core.settings import Settings
from etude.core.settings.parts import LOAD_POLICY, LOCAL_POLICY
from etude.policies.scripted import reference_policy

PolicyLike = Policy | str | os.PathLike[str]


def load_policy(policy: PolicyLike, **settings: Any) -> Policy:
    """Return the policy that a name stands for. A `Policy` is returned as it is. Keywords are settings.

    A hub name, or a model, adapter or run folder, is loaded as a `LocalPolicy`. `openai:MODEL@BASE_URL` is an
    OpenAI-compatible endpoint, and `reference` plays the environment's own `reference` method.
    """
    LOAD_POLICY.check(settings)
    if isinstance(policy, Policy):
        return policy
    name = os.fspath(policy)
    if name == "reference":
        return reference_policy()
    if name.startswith("openai:"):
        from etude.policies.remote import RemotePolicy

        return RemotePolicy(name, Settings.of(settings))
    from etude.policies.local import LocalPolicy  # importing torch takes seconds

    return LocalPolicy(**LOCAL_POLICY.pick(settings) | {"model": name})


def policy_name(policy: PolicyLike) -> str:
    """The name to store and show, which holds no secret."""
    name = policy.name if isinstance(policy, Policy) else os.fspath(policy)
    return str(redacted(name)) if "://" in name else name


def require_loadable(policy: PolicyLike, settings: Settings) -> None:
    """Refuse a wrong name now, without loading any weights."""
    if isinstance(policy, Policy):
        return
    name = os.fspath(policy)
    if name == "reference" or name.startswith("openai:"):
        load_policy(policy)
    else:
        from etude.models.source import Source

        Source.find(name).context(settings)
