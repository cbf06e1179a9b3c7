"""Strategies that damage sound input, in its structure or in its bytes."""

import json

from hypothesis import strategies as st


def nested(depth):
    return json.loads('{"a":' * depth + "1" + "}" * depth)


_ODD = st.sampled_from(
    [
        *(None, True, 0, -1, 0.5, 10**30, 10**400, 1.7e308, -1.7e308, float("inf"), float("nan")),
        *(
            "",
            " ",
            "x",
            "\0",
            "\ud800",
            "²",
            "1e999",
            "9" * 5000,
            "0001-01-01T00:00:00",
            "assistant",
            "tool",
            "{",
            "[1]",
        ),
        *([], [None], [[]], [{}], ["\ud800"], [1.7e308] * 2, {}, {"\ud800": 1}, {"a": float("nan")}),
        *map(nested, (70, 198, 240, 400)),
    ]
)
_MARKS = st.sampled_from(
    [*(bytes([byte]) for byte in b"\"',;\t|\n\r\0[]{}=.\\ \xff"), b"```", b"\xff\xfe", b"\x1f\x8b", b"sep=", b"\\ud800"]
)


def _slots(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from _slots(value[key])


@st.composite
def mutated(draw, records):
    """A copy of a list, with a few values at any depth replaced or dropped. A field may change in all that have it."""
    records = json.loads(json.dumps(records))
    slots = list(_slots(records))
    for _ in range(draw(st.integers(1, 3))):
        holder, key = slots[draw(st.integers(0, len(slots) - 1))]
        value = draw(_ODD)
        how = draw(st.sampled_from(["replace", "everywhere", "drop"]))
        if how == "drop" and isinstance(holder, dict):
            holder.pop(key, None)
            continue
        for own, name in slots:
            if name == key and (own is holder or (how == "everywhere" and isinstance(own, dict))):
                own[name] = value
    return records


@st.composite
def spliced(draw, content):
    """The bytes, with a few stretches cut out or replaced."""
    for _ in range(draw(st.integers(1, 4))):
        start = draw(st.integers(0, len(content)))
        cut = draw(st.sampled_from([0, 0, 1, 9, len(content)]))
        content = content[:start] + draw(_MARKS | st.binary(max_size=3)) + content[start + cut :]
    return content


@st.composite
def varied(draw, records):
    """A copy of a list, with one number or text at any depth replaced by another. It is often still sound."""
    records = json.loads(json.dumps(records))
    slots = [(holder, key) for holder, key in _slots(records) if type(holder[key]) in (int, float, str)]
    holder, key = slots[draw(st.integers(0, len(slots) - 1))]
    holder[key] = draw(st.text(max_size=5) if isinstance(holder[key], str) else st.integers(0, 10**6))
    return records


def as_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def damaged(records):
    """The content of a JSON Lines file. Some is only varied, so that a good share of it is still accepted."""
    return varied(records).map(as_lines) | mutated(records).map(as_lines) | spliced(as_lines(records))
