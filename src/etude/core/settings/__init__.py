"""Every setting, defined once in its section. Keywords, `--config` files and `--set` all end in `Settings`."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, PrivateAttr, ValidationError

from etude.core.errors import EtudeError, unknown
from etude.core.redaction import has_password, redacted
from etude.core.settings.api_keys import require_one_owner, require_usable
from etude.core.settings.endpoint import EndpointSettings
from etude.core.settings.episodes import EpisodeSettings
from etude.core.settings.evaluation import EvaluationSettings
from etude.core.settings.judge import JudgeSettings
from etude.core.settings.layers import GIVEN, resolve
from etude.core.settings.learner import LearnerSettings
from etude.core.settings.model import ModelSettings
from etude.core.settings.reward import RewardSettings
from etude.core.settings.scaling import ScalingSettings
from etude.core.settings.training import TrainingSettings
from etude.core.settings.votes import VoteSettings

_Model = TypeVar("_Model", bound=BaseModel)

_MAY_HOLD_SECRETS = ("options", "method_options", "judge", "teacher", "vllm", "ray_address", "prices")


class Settings(
    ScalingSettings,
    VoteSettings,
    EvaluationSettings,
    TrainingSettings,
    LearnerSettings,
    EndpointSettings,
    JudgeSettings,
    RewardSettings,
    EpisodeSettings,
    ModelSettings,
):
    """The value of every setting, under its flat name. It cannot be changed.

    Build one with `Settings.of(...)`, which turns a mistake into an error that names the nearest setting.
    """

    _origins: dict[str, str] = PrivateAttr({})

    @classmethod
    def of(cls, *layers: Mapping[str, Any], **keywords: Any) -> "Settings":
        """Settings from mappings and keywords, over the defaults. A later value wins, and tables are merged."""
        values, origins = resolve(*layers, keywords)
        require_known(values)
        settings: Settings = validated(cls, values, origins)
        settings._origins = origins
        settings._require_consistent()
        return settings

    def but(self, **changes: Any) -> "Settings":
        """A copy with some settings changed."""
        changed: Settings = self.of(self.model_dump(), changes)
        changed._origins = dict.fromkeys(changes, GIVEN) | self._origins
        return changed

    @property
    def origins(self) -> dict[str, str]:
        """Where each value came from that is not Etude's default, such as `given` or `the environment`."""
        return dict(self._origins)

    @property
    def uses_ray(self) -> bool:
        """Whether workers play the training episodes."""
        return bool(self.workers or self.ray_address)

    def stored(self) -> dict[str, Any]:
        """The settings as JSON values, without their secrets."""
        values = self.model_dump(mode="json")
        return values | {name: redacted(values[name]) for name in _MAY_HOLD_SECRETS}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Settings) and self.model_dump() == other.model_dump()

    def _require_consistent(self) -> None:
        for endpoint in (self.judge, self.teacher, self.vllm, self.ray_address):
            if endpoint and has_password(endpoint):
                require_usable(endpoint)
        require_one_owner((self.judge, self.teacher, self.vllm), self.api_key_env)
        if any(stage.steps is None and stage.success is None for stage in self.schedule[:-1]):
            raise EtudeError("Setting schedule: each stage but the last needs `steps` or `success`, or it never ends.")
        if self.steps_ahead and not self.uses_ray:
            raise EtudeError("The setting steps_ahead needs workers to sample ahead. Give --workers.")


def validated(kind: type[_Model], values: Mapping[str, Any], origins: Mapping[str, str] | None = None) -> _Model:
    """A bad value becomes an error that names its setting, and its origin if the user didn't give it."""
    try:
        return kind(**values)
    except ValidationError as error:
        fault = error.errors()[0]
        name = ".".join(map(str, fault["loc"]))
        origin = (origins or {}).get(name.partition(".")[0], GIVEN)
        source = "" if origin == GIVEN else f" It comes from {origin}."
        raise EtudeError(f"Setting {name} = {redacted(fault['input'], name)!r:.200}: {fault['msg']}.{source}") from None


def price_names(policy: str) -> list[str]:
    """The names under which `prices` may hold a policy: its own, and an endpoint's model."""
    endpoint = re.fullmatch(r"openai:(.+?)(\?.*|@https?://.*)?", policy)
    return [policy, endpoint[1]] if endpoint else [policy]


def price_of(policy: str, settings: Settings) -> tuple[float, float] | None:
    prices = {redacted(name): price for name, price in settings.prices.items()}
    return next((prices[name] for name in price_names(policy) if name in prices), None)


def require_known(names: Iterable[str], also: Iterable[str] = ()) -> None:
    known = {*Settings.model_fields, *also}
    for name in names:
        if name not in known:
            raise unknown("setting", name, known)
