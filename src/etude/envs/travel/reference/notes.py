"""The reasoning that the reference writes into its plan's notes.

A small model learns to judge a stay from these notes, where it fails to from the final choice alone.
"""

from collections.abc import Sequence
from typing import Any

from etude.envs.travel.data.sandbox import Stay, plain
from etude.envs.travel.query import Wishes


def with_notes(plan: Sequence[dict[str, Any]], stays: Sequence[Stay], wishes: Wishes) -> list[dict[str, Any]]:
    """Return the plan of a trip to one city, with a verdict on each of `stays` just before the first night's choice."""
    first, *rest = plan
    notes = " ".join(_verdict(stay, wishes, len(rest)) for stay in stays)
    others = {name: value for name, value in first.items() if name != "stay"}
    return [others | {"notes": notes, "stay": first["stay"]}, *rest]


def _verdict(stay: Stay, wishes: Wishes, nights: int) -> str:
    """Go through the wishes up to the first that the stay breaks. Only a stay that fits gets its price."""
    steps = []
    for offer, wish, met in (
        (stay.room_type, wishes.room_type, wishes.allows_room(stay.room_type)),
        (stay.house_rules, wishes.house_rule, wishes.allows_rules(stay.house_rules)),
    ):
        if wish:
            steps.append(f"{offer}, want {wish}: {'yes' if met else 'no'}")
        if not met:
            return f"{', '.join(steps)}, not {plain(stay.name)}."
    fits = f"${stay.price:g}" if stay.minimum_nights <= nights else "not"
    return ", ".join([*steps, f"min {stay.minimum_nights:g}", f"{fits} {plain(stay.name)}."])
