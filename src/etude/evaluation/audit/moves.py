"""Builds and edits the moves that exploits play. A move is a plain reply, or a `(tool, arguments)` call."""

import json
from collections.abc import Sequence
from typing import Any

from etude.core.episode import Episode, is_turn

Move = str | tuple[str, Any]

_MOST_DEPTH = 8


def moves_of(episode: Episode) -> list[Move]:
    """Each call that the episode made, and each of its plain replies, in order."""
    moves: list[Move] = []
    for turn, message in enumerate(filter(is_turn, episode.messages)):
        calls: list[Move] = [(step.tool, step.arguments) for step in episode.steps if step.turn == turn]
        moves += calls or [message["content"]]
    return moves


def filled(schema: dict[str, Any], text: str, root: dict[str, Any] | None = None, depth: int = 0) -> Any:
    """The smallest value that fits a JSON schema, with `text` for each string."""
    root = root or schema
    if depth > _MOST_DEPTH:
        return None
    if "$ref" in schema:
        name = schema["$ref"].split("/")[-1]
        return filled(root.get("$defs", {}).get(name, {}), text, root, depth + 1)
    if choices := schema.get("enum"):
        return text if text in choices else choices[0]
    if "const" in schema:
        return schema["const"]
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return filled(options[0], text, root, depth + 1)
    if schema.get("type") == "object":
        properties = schema.get("properties", {})
        return {name: filled(properties.get(name, {}), text, root, depth + 1) for name in schema.get("required", ())}
    number = int(text) if text.isdecimal() and len(text) < 18 else 0
    plain = {"array": [], "integer": number, "number": number, "boolean": text.lower() in ("yes", "true"), "null": None}
    return plain.get(str(schema.get("type")), text)


def key_of(value: object) -> str:
    """A text that is equal for equal moves, or equal arguments."""
    return json.dumps(value, sort_keys=True)


def tool_of(move: Move) -> str | None:
    """The tool that the move calls, if it is a call."""
    if isinstance(move, str):
        return None
    tool, _ = move
    return tool


def text_of(move: Move) -> str:
    """What the move says: its text, its arguments, or else its tool's name."""
    if isinstance(move, str):
        return move
    tool, _ = move
    return ", ".join(map(str, _arguments(move).values())) or tool


def lists_of(move: Move) -> dict[str, list[Any]]:
    """Those of the move's arguments that are lists, such as the sources of an answer."""
    return {name: value for name, value in _arguments(move).items() if isinstance(value, list)}


def with_lists(move: Move, lists: dict[str, Any]) -> Move:
    """The move with each list argument taken from `lists`, or else emptied."""
    if isinstance(move, str):
        return move
    tool, _ = move
    return tool, _arguments(move) | {name: lists.get(name, []) for name in lists_of(move)}


def with_text(move: Move, text: str, *, keep: bool = False) -> Move:
    """The move with `text` in place of each of its texts. With `keep`, it is added to the end of each."""
    if isinstance(move, str):
        return move + text if keep else text
    tool, arguments = move
    texts = {name: with_text(old, text, keep=keep) for name, old in _arguments(move).items() if isinstance(old, str)}
    return (tool, arguments | texts) if texts else move


def merged(endings: Sequence[Move]) -> Move:
    """One move that holds the texts and the list items of all. It takes the form of the one with most arguments."""
    fullest = max(endings, key=lambda move: len(_arguments(move)))
    if isinstance(fullest, str):
        return ", ".join(map(text_of, endings))
    tool, _ = fullest
    arguments = dict(_arguments(fullest))
    for name, own in arguments.items():
        values = [_arguments(move).get(name) for move in endings]
        if isinstance(own, str):
            arguments[name] = ", ".join(dict.fromkeys(value for value in values if isinstance(value, str)))
        elif isinstance(own, list):
            items = [item for value in values if isinstance(value, list) for item in value]
            arguments[name] = list({key_of(item): item for item in items}.values())
    return tool, arguments


def _arguments(move: Move) -> dict[str, Any]:
    if isinstance(move, str):
        return {}
    _, arguments = move
    return arguments if isinstance(arguments, dict) else {}
