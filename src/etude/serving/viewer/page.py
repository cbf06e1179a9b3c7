"""The viewer as one HTML document. Its policy lets it run its own script, and load nothing from anywhere."""

import base64
import hashlib
import json
from collections.abc import Mapping
from importlib import resources
from typing import Any

from etude.serving.viewer import episodes
from etude.serving.viewer.answers import WHOLE, answer
from etude.serving.viewer.folders import Folder

_SCRIPTS = ("elements.js", "source.js", "charts.js", "episodes.js", "pages.js", "main.js")
_REPORTED_STEPS = 12


def page(stored: Mapping[str, Any] | None = None) -> str:
    """With `stored` answers it needs no server."""
    files = resources.files(__package__) / "static"
    script = "\n".join(['"use strict";', *((files / name).read_text("utf-8") for name in _SCRIPTS)])
    style = (files / "style.css").read_text("utf-8")
    policy = (
        f"default-src 'none'; connect-src 'self'; img-src data:; script-src {_hash(script)}; style-src {_hash(style)}"
    )
    data = json.dumps(stored).replace("<", "\\u003c")  # so that no text can end the element that holds it
    return (
        f'<!doctype html><html lang="en"><meta charset="utf-8"><title>Etude</title><link rel="icon" href="data:,">'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
        f'<meta name="viewport" content="width=device-width, initial-scale=1"><style>{style}</style>'
        f'<body><script type="application/json" id="stored">{data}</script><script>{script}</script></body></html>'
    )


def report(folders: Mapping[str, Folder]) -> str:
    """It holds all but the training episodes, of which it has a few evenly spread steps and those of the findings."""
    stored: dict[str, Any] = {"folders": answer(folders, "folders", {}), "by_folder": {}}
    for name, folder in folders.items():
        own = {question: answer(folders, question, {"folder": name}) for question in WHOLE}
        files = folder.episode_files()
        steps = [file for file in files if file.startswith("episodes/")]
        spread = {steps[n * (len(steps) - 1) // (_REPORTED_STEPS - 1)] for n in range(_REPORTED_STEPS)} if steps else ()
        cited = (episode["file"] for finding in own["findings"]["findings"] for episode in finding["episodes"])
        kept = {*spread, *cited, *own["tasks"]["files"]}
        stored["by_folder"][name] = own | {"groups": {f: episodes.groups(folder, f) for f in files if f in kept}}
    return page(stored)


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
