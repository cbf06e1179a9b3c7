"""Faults that stand in for a tool's result. Which call gets one follows from the episode's seed."""

import random
from typing import TYPE_CHECKING

from etude.core.episode import Episode, Fault, ToolCall
from etude.core.tools import Tool

if TYPE_CHECKING:
    from etude.rollout.setup import Setup


def draw_fault(setup: "Setup", episode: Episode, tool: Tool) -> Fault | None:
    """The fault of the episode's next call: the one that is planned for it, or else one drawn by `faults`."""
    number = len(episode.steps)
    if number in setup.planned_faults:
        return setup.planned_faults[number]
    for fault, chance in sorted(setup.settings.faults.items()):
        if can_strike(fault, tool) and random.Random(f"{episode.id} {number} {fault}").random() < chance:
            return fault
    return None


def can_strike(fault: Fault, tool: Tool) -> bool:
    """Whether the tool can get this fault. A final tool is never `empty`, since nobody reads its result."""
    return not (fault == "empty" and tool.final)


def inject(fault: Fault, step: ToolCall, timeout: float) -> None:
    """Give the step the fault's result. A time-out is only reported, and takes no time."""
    results = {
        "error": "Error: the service is unavailable",
        "timeout": f"Error: timed out after {timeout:g} s",
        "empty": "",
    }
    step.result = results[fault]
    step.error = fault != "empty"
    step.fault = fault
