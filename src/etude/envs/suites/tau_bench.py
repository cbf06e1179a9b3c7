"""The environments `tau-bench:retail` and `tau-bench:airline`, on the makers' installed package.

The policy document, tools, data, tasks and reward are the package's. The customer is Etude's simulated user, so the
package's own is never made, and `litellm` is never imported.
"""

import copy
import functools
import importlib
import sys
from collections.abc import Iterator, Mapping
from types import ModuleType, SimpleNamespace
from typing import Any, ClassVar, NoReturn

from pydantic import ValidationError

import etude
from etude.envs.suites.suite import require_member
from etude.envs.travel.calculator import calculate

_SPLITS = {"retail": ("train", "test"), "airline": ("test",)}
_INSTALL = "pip install --no-deps git+https://github.com/sierra-research/tau-bench@59a200c"
_REPLY = "respond"
"""The name of the action that is a message to the customer."""


class TauBenchEnv(etude.Dialogue):
    """One domain of tau-bench. Its system prompt is the domain's policy document."""

    defaults: ClassVar[Mapping[str, Any]] = {
        "max_turns": 30,
        "max_tokens": 512,
        "max_result_chars": 100_000,
        "max_context": 32768,
        "reward_timeout": 600,  # the reward hashes the whole database twice, and episodes share one interpreter
        "concurrency": 16,  # each episode has its own copy of the database
    }
    label = "actions"

    etude_name: ClassVar[str]
    _domain: ClassVar[str]

    def __init__(self, task: Any, data: Any) -> None:
        self._bench = _new_bench(self._domain, "test")
        # `etude ask` gives only a question, and the package scores a transfer at once.
        self._bench.task = _parsed({"user_id": "", "actions": [], "outputs": [], "instruction": "", **task})
        self._transfer_reward: float | None = None

    def system(self) -> str:
        return str(self._bench.wiki)

    @classmethod
    def outside_tools(cls, data: Any) -> list[Mapping[str, Any]]:
        """The benchmark checks no call against its schema. A check here would give the agent a second try."""
        bench = _new_bench(cls._domain, "test")
        functions = [tool["function"] | {"checks_itself": True} for tool in bench.tools_info]
        return [function | {"final": function["name"] in bench.terminate_tools} for function in functions]

    def call_tool(self, name: str, arguments: dict[str, Any]) -> etude.Result:
        if name == "calculate":  # the package's own passes the model's text to `eval`
            return etude.Result(str(round(float(calculate(str(arguments.get("expression", "")))), 2)))
        response = self._act(name, arguments)
        if response.done:
            self._transfer_reward = response.reward
        return etude.Result(response.observation, error=response.observation.startswith("Error"))

    async def respond(self, text: str) -> str | None:
        self._act(_REPLY, {"content": text})
        return await super().respond(text)

    def success(self, episode: etude.Episode) -> bool:
        """The package's reward. As there, a conversation that neither the customer nor a transfer ended earns 0."""
        if self._transfer_reward is not None:
            return self._transfer_reward == 1
        return self.user_has_left and bool(self._bench.calculate_reward().reward == 1)

    def reference(self) -> Iterator[Any]:
        """Make the gold calls, tell the customer the gold outputs, and say goodbye until the customer leaves."""
        for action in self.task["actions"]:
            if action["name"] == _REPLY:
                yield action["kwargs"]["content"]
            else:
                yield action["name"], action["kwargs"]
        while True:
            yield " ".join(["That is all done.", *self.task["outputs"]])

    @classmethod
    def tasks(cls, data: Any, split: str) -> list[dict[str, Any]]:
        if split not in _SPLITS[cls._domain]:
            raise etude.EtudeError(f"{cls.etude_name} has test tasks only. To train, give your own with --tasks.")
        tasks = _new_bench(cls._domain, split).tasks
        return [{"id": f"{split}-{number}", **task.model_dump(mode="json")} for number, task in enumerate(tasks)]

    @classmethod
    def prepare(cls, task: Any, data: Any) -> Any:
        _parsed(task)
        return task

    def _act(self, name: str, arguments: Mapping[str, Any]) -> Any:
        # Tools put their arguments into the database, where later calls change them.
        return self._bench.step(_package().types.Action(name=name, kwargs=copy.deepcopy(arguments)))


@functools.cache
def tau_bench_env(domain: str) -> type[TauBenchEnv]:
    """The environment of one of tau-bench's domains. Subclass it to name its `user` in code."""
    require_member("tau-bench domain", domain, _SPLITS)
    _package()
    return type(domain, (TauBenchEnv,), {"etude_name": f"tau-bench:{domain}", "_domain": domain})


def _new_bench(domain: str, split: str) -> Any:
    """The package's environment, with a fresh database. Its user says nothing, so it only records the replies."""
    # Of the package's users, only the "human" one calls no model when it is made.
    bench = _package().envs.get_env(domain, user_strategy="human", user_model="", task_split=split, task_index=0)
    bench.user = SimpleNamespace(step=lambda content: "", get_total_cost=lambda: 0.0)
    return bench


def _parsed(task: Mapping[str, Any]) -> Any:
    try:
        return _package().types.Task.model_validate(copy.deepcopy(dict(task)))
    except ValidationError as error:
        fault = error.errors()[0]
        raise etude.EtudeError(f"not a tau-bench task. {'.'.join(map(str, fault['loc']))}: {fault['msg']}.") from None


@functools.cache
def _package() -> Any:
    """Import `tau_bench` with a stand-in for `litellm`, which goes online as soon as it is imported."""
    stand_in = ModuleType("litellm")
    vars(stand_in)["completion"] = _refuse_completion
    sys.modules.setdefault("litellm", stand_in)
    try:
        return importlib.import_module("tau_bench")
    except ImportError as error:
        raise etude.EtudeError(f"tau-bench needs its makers' package ({error}). Run: {_INSTALL}") from None
    finally:
        if sys.modules["litellm"] is stand_in:
            del sys.modules["litellm"]


def _refuse_completion(*arguments: object, **keywords: object) -> NoReturn:
    raise etude.EtudeError("Etude imported tau_bench without litellm. To use the package's own user, import it first.")
