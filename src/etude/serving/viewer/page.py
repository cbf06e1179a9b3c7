"""The viewer as one HTML document. Its content security policy lets it run only its own script."""

import json
from collections.abc import Mapping, Sequence
from importlib import resources
from typing import Any

from etude.serving.documents import html_document
from etude.serving.viewer import episodes
from etude.serving.viewer.answers import FOLDER_QUESTIONS, answer
from etude.serving.viewer.folders import Folder

_SCRIPTS = ("elements.js", "source.js", "charts.js", "episodes.js", "pages.js", "main.js")
_REPORTED_STEPS = 12


def page(stored: Mapping[str, Any] | None = None) -> str:
    """The HTML of the viewer. With `stored` answers, it needs no server."""
    files = resources.files(__package__) / "static"
    script = "\n".join(['"use strict";', *((files / name).read_text("utf-8") for name in _SCRIPTS)])
    style = (files / "style.css").read_text("utf-8")
    data = json.dumps(stored).replace("<", "\\u003c")  # so that no text can end the element that holds it
    return html_document(script, style, f'<script type="application/json" id="stored">{data}</script>')


def report(folders: Mapping[str, Folder]) -> str:
    """The viewer with its answers built in.

    Of the training episodes, it holds only a few evenly spread steps, and the steps that the audit's findings cite.
    """
    by_folder = {}
    for name, folder in folders.items():
        answers = {question: answer(folders, question, {"folder": name}) for question in FOLDER_QUESTIONS}
        files = folder.episode_files()
        kept = _evenly_spread([file for file in files if file.startswith("episodes/")])
        kept.update(answers["tasks"]["files"])
        for finding in answers["findings"]["findings"]:
            kept.update(episode["file"] for episode in finding["episodes"])
        by_folder[name] = answers | {"groups": {file: episodes.groups(folder, file) for file in files if file in kept}}
    return page({"folders": answer(folders, "folders", {}), "by_folder": by_folder})


def _evenly_spread(steps: Sequence[str]) -> set[str]:
    if not steps:
        return set()
    return {steps[number * (len(steps) - 1) // (_REPORTED_STEPS - 1)] for number in range(_REPORTED_STEPS)}
