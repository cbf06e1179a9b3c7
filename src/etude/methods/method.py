"""A training method: which episodes a step plays, and what the learner trains on."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from etude.learning.examples import Example
from etude.methods.step import Groups, Step


class Method:
    """Subclass this with `examples`, and give it to `etude.train(method=...)` or to `--method FILE.py:Class`.

    Each step, the loop calls `collect`, passes its groups to `examples`, and makes one update on what that returns.

    An annotated class attribute with a number, text, truth value or None is a setting of the method. It is set as any
    other is, with a keyword or `--set NAME=VALUE`, is checked against its annotation, and is stored with the run.
    `__init__` gets the settings that it names, and takes no other argument from you.
    """

    etude_base_class = True

    defaults: ClassVar[Mapping[str, Any]] = {}
    """Values of Etude's own settings that suit this method. They win over the environment's, and the user's win."""

    base_defaults: ClassVar[Mapping[str, Any]] = {}
    """As `defaults`, but the environment's win over these."""

    averages_weights: ClassVar[bool] = False
    """Whether a running average of the adapter is validated and handed over, in place of the last step's own."""

    def collect(self, step: Step) -> Groups:
        """The step's scored episodes, in groups. They are stored, and the step's metrics describe them.

        By default, the policy plays `group_size` episodes of each of the step's tasks.
        """
        return step.roll_out()

    def examples(self, groups: Groups, step: Step) -> Sequence[Example]:
        """What to train on, such as `etude.grpo(groups)`, `etude.imitation(episodes, step.policy)`, or both added."""
        raise NotImplementedError(f"{type(self).__name__} needs an `examples(self, groups, step)` method")

    def state_dict(self) -> dict[str, Any]:
        """All that the method remembers between steps. It is saved in each checkpoint.

        It may hold JSON values, tuples, sets, deques, tensors, NumPy arrays, episodes, traces and examples.
        """
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Continue from what `state_dict` returned. It is called when a run resumes."""
