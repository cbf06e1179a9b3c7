"""Learning-rate schedules."""


def warmup_and_decay(step: int, steps: int) -> float:
    """The share of the peak rate at `step`, counted from 1. It rises for a tenth of the steps, then falls linearly."""
    rise = max(steps // 10, 1)
    return min(step / rise, (steps + 1 - step) / (steps + 1 - rise))
