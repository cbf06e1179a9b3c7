"""A gate's decision, as data, Markdown and JUnit. A task's id or slice is never markup."""

import re
from dataclasses import asdict, dataclass
from typing import Any
from xml.etree import ElementTree

from etude.evaluation.gate.change import Change


@dataclass(frozen=True)
class Check:
    name: str
    passed: bool
    message: str


@dataclass(frozen=True)
class Decision:
    """What `etude.gate` returns. `slices` are reported, and decide nothing."""

    metric: str
    margin: float
    change: Change
    checks: list[Check]
    slices: dict[str, Change]

    @property
    def passed(self) -> bool:
        return not self.reasons

    @property
    def reasons(self) -> list[str]:
        """Why it failed."""
        return [check.message for check in self.checks if not check.passed]

    @property
    def conclusion(self) -> str:
        """Whether it passed, with the verdict on the change if that is a reason why it didn't."""
        if self.passed:
            return "passed"
        if self.change.verdict == "worse":
            return "failed: the candidate is worse"
        if self.change.verdict == "too_few_tasks":
            return "failed: there are too few tasks to know"
        return "failed"

    def as_dict(self) -> dict[str, Any]:
        figures = asdict(self)
        return {"passed": self.passed, "reasons": self.reasons, **figures.pop("change"), **figures}

    def markdown(self) -> str:
        header, *rows = [f"| {' | '.join(map(_as_markdown, row))} |" for row in table(self)]
        checks = [f"- {'Passed' if c.passed else '**Failed**'}: {_as_markdown(c.message)}" for c in self.checks]
        title = f"## The gate {self.conclusion}"
        return "\n".join([title, "", header, "|---" + "|--:" * 4 + "|", *rows, "", *checks, ""])

    def junit(self) -> str:
        """A test case for each check."""
        counts = {"tests": str(len(self.checks)), "failures": str(len(self.reasons)), "errors": "0"}
        root = ElementTree.Element("testsuites", counts)
        suite = ElementTree.SubElement(root, "testsuite", counts, name="etude gate")
        for check in self.checks:
            case = ElementTree.SubElement(suite, "testcase", classname="etude.gate", name=check.name)
            message = _printable(check.message)
            note = ElementTree.SubElement(case, "system-out" if check.passed else "failure")
            note.text, note.attrib = message, {} if check.passed else {"message": message}
        return ElementTree.tostring(root, "utf-8", xml_declaration=True).decode() + "\n"  # type: ignore[no-any-return]


def table(decision: Decision) -> list[list[str]]:
    """A header, a row for all tasks, and one for each slice."""
    rows = [
        [_printable(name), str(change.tasks), f"{change.baseline:.3f}", f"{change.candidate:.3f}", str(change)]
        for name, change in [("all", decision.change), *decision.slices.items()]
    ]
    return [[decision.metric, "tasks", "baseline", "candidate", "change (95%)"], *rows]


def _printable(text: str) -> str:
    return "".join(char if char.isprintable() else " " for char in text)


def _as_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$#@!]|:(?=//)|(?<=www)\.", r"\\\g<0>", _printable(text))
