"""A gate's decision, as data, Markdown and JUnit. A task's id or slice is never markup."""

import re
from dataclasses import asdict, dataclass
from typing import Any
from xml.etree import ElementTree

from etude.evaluation.gate.change import PairedChange


@dataclass(frozen=True)
class GateCheck:
    """One condition of the gate. `message` gives the figures, whether it passed or not."""

    name: str
    passed: bool
    message: str


@dataclass(frozen=True)
class GateDecision:
    """What `etude.gate` returns. It passes if all of its `checks` do. `slices` are reported, and decide nothing."""

    metric: str
    margin: float
    change: PairedChange
    checks: list[GateCheck]
    slices: dict[str, PairedChange]

    @property
    def passed(self) -> bool:
        """Whether the candidate may replace the baseline."""
        return not self.reasons

    @property
    def reasons(self) -> list[str]:
        """The message of each check that failed."""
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
        """The decision as JSON values, which is what `etude gate --json` prints."""
        figures = asdict(self)
        return {"passed": self.passed, "reasons": self.reasons, **figures.pop("change"), **figures}

    def markdown(self) -> str:
        """The table and the checks as Markdown, such as for a pull request."""
        header, *rows = [f"| {' | '.join(map(_as_markdown, row))} |" for row in table(self)]
        checks = []
        for check in self.checks:
            verdict = "Passed" if check.passed else "**Failed**"
            checks.append(f"- {verdict}: {_as_markdown(check.message)}")
        title = f"## The gate {self.conclusion}"
        return "\n".join([title, "", header, "|---|--:|--:|--:|--:|", *rows, "", *checks, ""])

    def junit(self) -> str:
        """The decision as JUnit XML, with a test case for each check."""
        counts = {"tests": str(len(self.checks)), "failures": str(len(self.reasons)), "errors": "0"}
        root = ElementTree.Element("testsuites", counts)
        suite = ElementTree.SubElement(root, "testsuite", counts, name="etude gate")
        for check in self.checks:
            case = ElementTree.SubElement(suite, "testcase", classname="etude.gate", name=check.name)
            message = _printable(check.message)
            if check.passed:
                ElementTree.SubElement(case, "system-out").text = message
            else:
                ElementTree.SubElement(case, "failure", message=message).text = message
        return ElementTree.tostring(root, "utf-8", xml_declaration=True).decode() + "\n"  # type: ignore[no-any-return]


def table(decision: GateDecision) -> list[list[str]]:
    """The cells of the decision's table: a header, a row for all tasks, and a row for each slice."""
    rows = [
        [_printable(name), str(change.tasks), f"{change.baseline:.3f}", f"{change.candidate:.3f}", str(change)]
        for name, change in [("all", decision.change), *decision.slices.items()]
    ]
    return [[decision.metric, "tasks", "baseline", "candidate", "change (95%)"], *rows]


def _printable(text: str) -> str:
    return "".join(char if char.isprintable() else " " for char in text)


def _as_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$#@!]|:(?=//)|(?<=www)\.", r"\\\g<0>", _printable(text))
