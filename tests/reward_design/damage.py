"""Sound JSON with one part replaced or taken out, which gets much further into a reader than random text does."""

import copy
import json

from hypothesis import strategies as st

_GONE = object()
_ODD = [
    _GONE,
    None,
    True,
    -1,
    0,
    2,
    0.5,
    10**400,
    float("nan"),
    float("inf"),
    "",
    "1",
    "\ud800",
    [],
    {},
    [{}],
    {"a": 1},
]
_DEEP = [json.loads("[" * depth + "]" * depth) for depth in (150, 300)]


def _places(value):
    """The path of keys to each part of the value."""
    yield ()
    if isinstance(value, list):
        value = dict(enumerate(value))
    if isinstance(value, dict):
        for key, part in value.items():
            for rest in _places(part):
                yield (key, *rest)


def damaged(sound):
    def damage(place, new):
        whole = [copy.deepcopy(sound)]  # in a list, so that the root has a parent too
        parent = whole
        *path, last = 0, *place
        for key in path:
            parent = parent[key]
        parent[last] = new
        if new is _GONE:
            del parent[last]
        return whole[0] if whole else None

    odd = st.integers(0, len(_ODD + _DEEP) - 1).map((_ODD + _DEEP).__getitem__)
    return st.builds(damage, st.sampled_from(list(_places(sound))), odd | odd | st.text(max_size=5) | st.floats())
