"""What the page can ask, and the answers as JSON values. An answer lists the damage that it passed over."""

import json
from collections.abc import Mapping
from dataclasses import fields

from etude.core.errors import EtudeError
from etude.reward_design.trail import Trail
from etude.serving.viewer.audit import findings
from etude.serving.viewer.catalogue import Catalogue
from etude.serving.viewer.curves import curves
from etude.serving.viewer.folder import Folder, Json
from etude.serving.viewer.groups import groups
from etude.serving.viewer.overview import overview
from etude.serving.viewer.results import scores, side_by_side
from etude.serving.viewer.search import PAGE, Filters, Position, search
from etude.serving.viewer.transcript import TAGS

FOLDER_QUESTIONS = ("overview", "curves", "tasks", "findings", "trail", "scores")
"""The questions about a whole folder."""

_MOST_DIGITS = 12


def answer(catalogue: Catalogue, question: str, given: Mapping[str, str]) -> Json:
    """Answer one of the page's questions. `given` holds the parameters of its request, which are not trusted.

    Any failure is an `EtudeError` that names the folder.
    """
    if question == "folders":
        return {"folders": catalogue.listing(), "tags": list(TAGS), "page_size": PAGE}
    folder = catalogue.folder(given.get("folder", ""))
    try:
        folder.files  # noqa: B018 - reading it refuses a folder with a link that leads out of it
        found = _answer(catalogue, folder, question, given)
        json.dumps(found, allow_nan=False)  # a damaged figure may be one that the page could not parse
    except Exception as error:  # a file may be damaged in any way, or be replaced while it is read
        raise EtudeError(folder.explain(error)) from error
    return found | {"problems": folder.problems}


def _answer(catalogue: Catalogue, folder: Folder, question: str, given: Mapping[str, str]) -> Json:
    file = given.get("file", "")
    line = _line_number(given["line"]) if "line" in given else None
    match question:
        case "episodes":
            start = None if line is None else Position(file, line)
            filters = Filters(**{item.name: given.get(item.name, "") for item in fields(Filters)})
            return search(folder, filters, start)
        case "groups":
            return groups(folder, file, line)
        case "overview":
            return overview(folder)
        case "curves":
            return curves(folder)
        case "tasks":
            return side_by_side(folder)
        case "findings":
            return findings(folder)
        case "trail":
            return {"trail": _trail(folder) if folder.kind == "design" else None}
        case "scores":
            return scores(folder, catalogue.colour)
    raise EtudeError(f"There is no such question as {question!r}.")


def _line_number(text: str) -> int:
    if not text.isdecimal() or len(text) > _MOST_DIGITS:
        raise EtudeError(f"The link's line, {text!r:.40}, is not a number.")
    return int(text)


def _trail(folder: Folder) -> Json:
    """A version that has no parent shows its whole program as its difference."""
    trail = Trail.read(folder.path)
    versions = []
    for version in trail.versions:
        whole_program = [f"  {line}" for line in str(version.program or "").splitlines()]
        own = version.model_dump(mode="json", exclude={"program"})
        versions.append(own | {"difference": version.difference or whole_program})
    return {"goal": trail.job.get("goal"), "versions": versions, "notes": trail.notes}
