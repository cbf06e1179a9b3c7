"""Only a truth value, 0 or 1 is a verdict. Python's own truthiness would count NaN, -1 and "False" as success."""

import numbers


class NotAVerdict(ValueError):
    """The episode in which this is raised is unscored."""


def as_verdict(value: object, what: str) -> bool:
    """Scalars of NumPy and PyTorch count as their values. `what` names the value in the error."""
    plain = unboxed(value)
    is_number = isinstance(plain, numbers.Number)
    if is_number and plain in (0, 1):
        return bool(plain)
    raise NotAVerdict(f"{what} is {value!r:.80}, and must be True, False, 0 or 1")


def unboxed(value: object) -> object:
    """A scalar of NumPy or PyTorch as Python's own. Any other value stays as it is."""
    if hasattr(value, "item") and getattr(value, "shape", None) == ():
        return value.item()
    return value
