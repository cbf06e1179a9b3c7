"""A method's `state_dict` as tensors, for the checkpoint. It comes back with the same types, and nothing is pickled."""

import json
from collections import Counter, OrderedDict, deque
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from etude.core.episode import Episode, Trace
from etude.core.errors import EtudeError
from etude.learning.examples import Example

_STRUCTURE = "structure"
_SEQUENCES = {"list": list, "tuple": tuple, "set": set}
_MAPPINGS = {"dict": dict, "Counter": Counter, "OrderedDict": OrderedDict}
_MODELS: dict[str, type[Episode | Trace]] = {"Episode": Episode, "Trace": Trace}


def encode_state(state: Mapping[str, Any]) -> dict[str, Tensor]:
    """The state's own tensors, and one more with the JSON of all the rest. An empty state has none."""
    if not state:
        return {}
    tensors: dict[str, Tensor] = {}
    text = json.dumps(_encoded(dict(state), tensors))
    return tensors | {_STRUCTURE: torch.frombuffer(bytearray(text.encode()), dtype=torch.uint8)}


def decode_state(tensors: Mapping[str, Tensor]) -> dict[str, Any]:
    state: dict[str, Any] = _decoded(json.loads(tensors[_STRUCTURE].numpy().tobytes()), tensors)
    return state


def _encoded(value: Any, tensors: dict[str, Tensor]) -> Any:
    """A scalar is itself. Anything else is a list of its kind's name and its content."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    kind = type(value).__name__
    if isinstance(value, Tensor | np.ndarray):
        name = str(len(tensors))
        tensors[name] = _copied(value)
        return ["Tensor" if isinstance(value, Tensor) else "ndarray", name]
    if type(value) in _SEQUENCES.values():
        return [kind, [_encoded(item, tensors) for item in value]]
    if type(value) in _MAPPINGS.values():
        return [kind, [[_encoded(key, tensors), _encoded(item, tensors)] for key, item in value.items()]]
    if isinstance(value, deque):
        return ["deque", _encoded((list(value), value.maxlen), tensors)]
    if type(value) in _MODELS.values():
        return [kind, value.model_dump(mode="json")]
    if isinstance(value, Example):
        return ["Example", _encoded({field.name: getattr(value, field.name) for field in fields(value)}, tensors)]
    if isinstance(value, dict):
        raise EtudeError(f"A method's state_dict cannot hold the type {kind}. Store `dict(...)` of it.")
    raise EtudeError(
        f"A method's state_dict cannot hold the type {kind}. Use JSON values, tuples, sets, deques, tensors, "
        "NumPy arrays, episodes, traces and examples."
    )


def _copied(value: Tensor | NDArray[Any]) -> Tensor:
    if isinstance(value, Tensor):
        return value.detach().to("cpu", copy=True).contiguous()
    try:
        return torch.from_numpy(value.copy())  # torch refuses a view with negative strides
    except (TypeError, ValueError):
        raise EtudeError(f"A method's state_dict cannot hold an array of {value.dtype}. Store `.tolist()`.") from None


def _decoded(value: Any, tensors: Mapping[str, Tensor]) -> Any:
    if not isinstance(value, list):
        return value
    kind, content = value
    if kind in _SEQUENCES:
        return _SEQUENCES[kind](_decoded(item, tensors) for item in content)
    if kind in _MAPPINGS:
        return _MAPPINGS[kind]({_decoded(key, tensors): _decoded(item, tensors) for key, item in content})
    if kind in _MODELS:
        return _MODELS[kind].model_validate(content)
    if kind == "deque":
        return deque(*_decoded(content, tensors))
    if kind == "Example":
        return Example(**_decoded(content, tensors))
    return tensors[content].numpy() if kind == "ndarray" else tensors[content]
