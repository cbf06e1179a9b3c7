"""`etude.Agent`: a trained agent with its tools, loaded once."""

import os
import threading
from contextlib import ExitStack
from typing import Any

import etude
from etude.core.policy import Policy
from etude.core.settings.layers import merge
from etude.core.settings.parts import ASK, LOAD_POLICY
from etude.evaluation.playing import episode_settings
from etude.policies.load import PolicyLike
from etude.rollout.lookup import EnvLike
from etude.serving.agent.answer import AgentAnswer
from etude.serving.agent.asking import Asking, run_setup
from etude.storage.run import Run


class Agent:
    """A run's agent with its tools, which answers questions. The model is loaded once.

    The run supplies the environment, its data and the episode limits, unless `env`, `data` or a setting is given.
    Another `policy`, such as the run's export behind an endpoint, may play in place of the run's model.

    Where the environment is `safe_to_repeat`, each question gets a vote of 8 episodes, and the agent has no answer
    when too few of them agree. The settings `votes` and `min_agreement` change that.
    """

    def __init__(
        self,
        run: str | os.PathLike[str],
        *,
        env: EnvLike | None = None,
        data: Any = None,
        policy: PolicyLike | None = None,
        **settings: Any,
    ) -> None:
        ASK.check(settings)
        trained = Run(run)
        setup = run_setup(trained, env, data, settings)
        model_settings = settings if isinstance(policy, Policy) else merge(episode_settings(trained), settings)
        self._policy = etude.load_policy(policy or trained, **LOAD_POLICY.pick(model_settings))
        self._asking = Asking.of(trained, setup, self._policy.adapter_sha256)
        self._owns_model = policy is None
        self._one_at_a_time = threading.Lock()
        self._kept_cache = ExitStack()
        self._begin_cache()

    @property
    def votes(self) -> int:
        """How many episodes it plays for a question."""
        return self._asking.setup.settings.votes

    @property
    def min_agreement(self) -> float:
        """The share of them that an answer needs."""
        return self._asking.min_agreement

    def ask(self, question: str, **fields: Any) -> AgentAnswer:
        """Answer one question, which becomes the task's field `question`. Keywords are other fields of the task.

        Each question stands alone. Threads may share the agent, and take turns.
        """
        with self._one_at_a_time:
            try:
                return self._asking.ask(self._policy, question, fields)
            except BaseException:
                self._begin_cache()  # an interrupted pass leaves nodes with no keys
                raise

    def check(self, **fields: Any) -> None:
        """Raise an `EtudeError` now if the data or a field is missing. It tries only what is `safe_to_repeat`."""
        self._asking.require_answerable(fields)

    def _begin_cache(self) -> None:
        """Keep the KV cache between questions, which share their system prompt. Nobody else can change the weights."""
        self._kept_cache.close()
        if self._owns_model and isinstance(self._policy, etude.LocalPolicy):
            self._kept_cache.enter_context(self._policy.engine.keeping_cache())
