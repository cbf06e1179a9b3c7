"""Turns the name of a policy into one."""

import os
from collections.abc import Mapping
from typing import Any

from etude.core.errors import EtudeError
from etude.core.policy import Policy
from etude.core.redaction import redacted
from etude.core.settings import Settings, price_names
from etude.core.settings.parts import LOAD_POLICY, LOCAL_POLICY
from etude.policies.scripted import reference_policy

PolicyLike = Policy | str | os.PathLike[str]


def load_policy(policy: PolicyLike, **settings: Any) -> Policy:
    """Return the policy that a name stands for. Keywords are settings.

    A hub name, or a model, adapter or run folder, is loaded as a `LocalPolicy`. `openai:MODEL@BASE_URL` is an
    OpenAI-compatible endpoint, and `reference` plays the environment's own `reference` method.

    A `Policy` is returned as it is. A setting that differs from what a `LocalPolicy` was loaded with is refused.
    """
    LOAD_POLICY.check(settings)
    if isinstance(policy, Policy):
        require_loaded_with(policy, settings)
        return policy
    name = os.fspath(policy)
    if name == "reference":
        return reference_policy()
    if name.startswith("openai:"):
        from etude.policies.remote import RemotePolicy

        return RemotePolicy(name, Settings.of(settings))
    from etude.policies.local import LocalPolicy  # importing torch takes seconds

    return LocalPolicy(**LOCAL_POLICY.pick(settings) | {"model": name})


def load_in_job(policy: PolicyLike, settings: Settings | Mapping[str, Any]) -> Policy:
    """Load one policy of a job whose settings also hold defaults, or serve other models.

    A `Policy` keeps its own settings, and a stored adapter its shape.
    """
    if isinstance(policy, Policy):
        return policy
    name = os.fspath(policy)
    if not _is_local(name):
        return load_policy(name, **LOAD_POLICY.pick(settings))
    from etude.policies.local import load_local

    return load_local(name, settings)


def require_loaded_with(policy: Policy, given: Mapping[str, Any]) -> None:
    """Refuse a local model's setting that comes too late, since `policy` was loaded with another value."""
    own = getattr(policy, "settings", None)
    if not isinstance(own, Settings):
        return
    late = {name: value for name, value in LOCAL_POLICY.pick(given).items() if name != "seed"}  # it also seeds episodes
    asked = own.but(**late) if late else own
    for name in late:
        if getattr(asked, name) != getattr(own, name):
            raise EtudeError(
                f"The policy {policy_name(policy)} is loaded already, with {name} = {getattr(own, name)!r}. "
                f"Give {name} = {late[name]!r} where you load it."
            )


def policy_name(policy: PolicyLike) -> str:
    """The name to store and show, which holds no secret."""
    name = policy.name if isinstance(policy, Policy) else os.fspath(policy)
    return str(redacted(name)) if "://" in name else name


def require_loadable(policy: PolicyLike, settings: Settings) -> None:
    """Refuse a wrong name now, without loading any weights."""
    if isinstance(policy, Policy):
        return
    name = os.fspath(policy)
    if not _is_local(name):
        load_policy(policy)
    else:
        from etude.models.source import Source

        Source.find(name).context(settings)


def is_hosted(policy: Policy) -> bool:
    """Whether it is an endpoint, other than one that serves an export of Etude."""
    if not policy.name.startswith("openai:"):
        return False
    from etude.policies.exported import Export

    return not any(map(Export.exists, price_names(policy.name)))


def _is_local(name: str) -> bool:
    return name != "reference" and not name.startswith("openai:")
