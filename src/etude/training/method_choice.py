"""Which method a run trains with, and that method's part in its settings."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from etude.core.errors import EtudeError
from etude.core.settings import Settings
from etude.core.settings.layers import Layer
from etude.core.settings.parts import TRAIN
from etude.methods.best_of import BestOf
from etude.methods.explore import Explore
from etude.methods.grpo import GRPO
from etude.methods.load import MethodLike, declared_settings, take_method
from etude.methods.method import Method
from etude.rollout.search import can_branch, can_narrow
from etude.rollout.setup import ENVIRONMENT, Setup


def training_method(
    named: MethodLike | None, has_logs: bool, given: Mapping[str, Any], stored: Mapping[str, Any] | None = None
) -> tuple[Method, dict[str, Any]]:
    """The run's method, and the settings as `take_method` returns them. A resumed run has `stored` the method's own."""
    method, settings = take_method(named or ("offline" if has_logs else "explore"), given, stored)
    name = settings["method"]
    if name == "offline" and not has_logs:
        raise EtudeError("The method offline learns from logs. Give them with --from-logs.")
    if name in ("explore", "best_of", "grpo", "imitation", "distill") and has_logs:
        raise EtudeError(f"The method {name} plays tasks, and training from logs plays nothing. Leave --method out.")
    TRAIN.check(settings)
    return method, settings


def settle_method(method: Method, setup: Setup, is_named: bool) -> tuple[Method, Setup]:
    """Replace the default method where it cannot search, and fill in the defaults that depend on the method."""
    settings = setup.settings
    values = settings.model_dump()
    if isinstance(method, Explore) and is_named and not setup.success_steers:
        raise EtudeError("The method explore needs a reward that rests on `success`. Use --method grpo.")
    if isinstance(method, BestOf) and not settings.judge:
        raise EtudeError("The method best_of needs a judge. Give one with --judge.")
    if isinstance(method, Explore) and not is_named and not _suits_search(setup):
        if declared_settings(method) != declared_settings(Explore()):
            raise EtudeError("The settings search and replay are those of explore and best_of. Give one as --method.")
        if settings.judge and not setup.success_steers and can_narrow(setup):
            method = BestOf()
            values |= {"method": "best_of", "method_options": declared_settings(method)}
        else:
            method = GRPO()
            values |= {"method": "grpo", "method_options": {}}
    layers = [Layer("the method", method.base_defaults)]
    layers += [Layer(origin, {name: values[name]}) for name, origin in settings.origins.items()]
    own = setup.env.defaults_for_training(values["method"], setup.data)
    unclaimed = (name for name in own if settings.origins.get(name, ENVIRONMENT) == ENVIRONMENT)
    layers.append(Layer(ENVIRONMENT, {name: own[name] for name in unclaimed}))
    return method, replace(setup, settings=Settings.of(*layers))


def _suits_search(setup: Setup) -> bool:
    """A judge's run has no labels to search with, and an outside sampler has no token tree."""
    return setup.success_steers and not setup.settings.judge and can_branch(setup)
