"""The viewer with its answers built in, as one file. Damage in one folder costs only the pages that need that file."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from etude.core.errors import EtudeError
from etude.serving.viewer.answers import FOLDER_QUESTIONS, answer
from etude.serving.viewer.catalogue import Catalogue
from etude.serving.viewer.folder import Folder, Json
from etude.serving.viewer.page import page
from etude.serving.viewer.search import places_in

_SAMPLED_FILES = 12
_SAMPLED = ("episodes/rl-", "episodes/warm_start-", "eval/validation")
"""Of the files that start with each of these, a report holds only a few."""


@dataclass
class ReportWriter:
    """Makes a report. `problems` then names the damage that it passed over."""

    catalogue: Catalogue
    problems: list[str] = field(default_factory=list)

    def html(self) -> str:
        """It holds all test episodes, some evenly spread steps and validations, and the steps that findings cite."""
        listing = answer(self.catalogue, "folders", {})
        listed = {entry["name"] for entry in listing["folders"]}
        folders = [folder for folder in self.catalogue.folders().values() if folder.name in listed]
        return page({"folders": listing, "by_folder": {folder.name: self._answers(folder) for folder in folders}})

    def _answers(self, folder: Folder) -> Json:
        answers = {question: self._ask(question, folder=folder.name) for question in FOLDER_QUESTIONS}
        cited: set[str] = set()
        for finding in answers["findings"].get("findings", ()):
            cited.update(episode["file"] for episode in finding["episodes"])
        groups: list[Json] = []
        with folder.noting_damage():
            for file in _held_files(folder.episode_files, cited):
                found = self._ask("groups", folder=folder.name, file=file)
                groups += found.get("groups", ())
                folder.problems += _problems_of(found)
        files = [episode["file"] for group in groups for episode in group["episodes"]]
        problems = list(dict.fromkeys(folder.problems))
        return answers | {"groups": {"groups": groups, "places": places_in(files), "problems": problems}}

    def _ask(self, question: str, **given: str) -> Json:
        try:
            found = answer(self.catalogue, question, given)
        except EtudeError as error:
            found = {"error": str(error)}
        self.problems += [problem for problem in _problems_of(found) if problem not in self.problems]
        return found


def _problems_of(found: Json) -> list[str]:
    return [found["error"]] if "error" in found else list(found["problems"])


def _held_files(files: Sequence[str], cited: set[str]) -> list[str]:
    """What a step's search found comes with the step's own groups."""
    held = cited | {file for file in files if not file.startswith((*_SAMPLED, "found/"))}
    for prefix in _SAMPLED:
        held |= _evenly_spread([file for file in files if file.startswith(prefix)])
    return [file for file in files if file in held]


def _evenly_spread(files: Sequence[str]) -> set[str]:
    if not files:
        return set()
    return {files[number * (len(files) - 1) // (_SAMPLED_FILES - 1)] for number in range(_SAMPLED_FILES)}
