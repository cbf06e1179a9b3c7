"""Works out the weight of each component of the reward, from an environment class and the settings."""

from etude.core.env import Env, find_hook, is_placeholder
from etude.core.episode import JUDGE, PROGRAM, STEPS, SUCCESS
from etude.core.errors import EtudeError, unknown
from etude.core.settings import Settings
from etude.rewards import shaping
from etude.rollout.inspection.members import declared_weights, is_marked


def reward_weights(env: type[Env], settings: Settings) -> dict[str, float]:
    """Every component's weight: as declared, then by the preset, then by the setting `weights`."""
    declared = declared_weights(env)
    terms = _constraint_weights(env)
    for name in declared:
        if name == STEPS or name in terms:
            purpose = "tools' own rewards" if name == STEPS else "a term of the constraints"
            raise EtudeError(f"{env.__name__}: the reward name {name!r} is kept for {purpose}.")
    weights = {}
    if terms or not is_placeholder(env.success):
        weights[SUCCESS] = 1.0
    weights |= declared | terms | {STEPS: 1.0}
    if settings.program:
        weights = dict.fromkeys(weights, 0.0)
        weights |= {PROGRAM + component.name: component.weight for component in settings.program.components}
    if settings.judge:
        if JUDGE in declared:
            raise EtudeError(f"{env.__name__}: rename the reward {JUDGE!r}, since the judge's scores go there.")
        weights[JUDGE] = 1.0
        weights |= {name: 0.0 for name in (SUCCESS, *terms) if name in weights}
    for name, weight in (preset_weights(env, settings.reward) | settings.weights).items():
        if name not in weights:
            raise unknown("reward component", name, weights)
        weights[name] = weight
    return weights


def preset_weights(env: type[Env], name: str | None) -> dict[str, float]:
    """The weights that one of the environment's presets sets."""
    if name is None:
        return {}
    presets = {**shaping.presets(env.categories), **env.presets}
    if name not in presets:
        raise unknown("reward preset", name, presets)
    return dict(presets[name])


def _constraint_weights(env: type[Env]) -> dict[str, float]:
    hook = find_hook(env, "constraints")
    has_constraints = hook is not None and not is_marked(hook)
    if isinstance(env.categories, str) or bool(env.categories) != has_constraints:
        raise EtudeError(
            f"{env.__name__}: a `constraints` method and a tuple of `categories` go together. "
            "If it means something else, rename the one that it has."
        )
    return shaping.presets(env.categories).get("dense", {})
