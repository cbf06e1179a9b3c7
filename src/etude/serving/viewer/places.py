"""What the page calls the files of a folder."""

import re

_FILE_NAMES = {
    r"episodes/rl-0*(\d+)": r"RL step \1",
    r"episodes/warm_start-0*(\d+)": r"warm-start step \1",
    r"found/\w+-0*(\d+)": r"search at step \1",
    r"eval/validation-0-start": "validation at the start",
    r"eval/validation-0+": "validation after the warm start",
    r"eval/validation-0*(\d+)": r"validation at step \1",
    r"eval/base": "test of the base model",
    r"eval/warm_start": "test of the warm start",
    r"eval/final": "final test",
}

PLACES = {
    "episodes/rl": "RL",
    "episodes/warm_start": "Warm start",
    "found/": "Found by search",
    "eval/validation": "Validation",
    "eval/base": "Test, base model",
    "eval/warm_start": "Test, warm start",
    "eval/final": "Test, final",
}
"""The parts of a run to which the list of episodes can be narrowed, each under the start of its files' names."""


def place_of(file: str, policy: str = "") -> str:
    """A run's file is named for its step or stage, and an evaluation's for the policy that played."""
    for pattern, name in _FILE_NAMES.items():
        if found := re.fullmatch(pattern + r"\.jsonl", file):
            return found.expand(name)
    return policy or file
