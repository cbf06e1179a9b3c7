"""The viewer as one HTML document. Its content security policy lets it run only its own script."""

import json
from importlib import resources

from etude.serving.documents import html_document
from etude.serving.viewer.folder import Json

_SCRIPTS = (
    *("elements", "figures", "address", "report", "source", "patch", "position", "tables", "colours", "charts"),
    *("parting", "confidence", "transcript", "cards", "verdict"),
    *("pages/overview", "pages/episodes", "pages/group", "pages/tasks", "pages/audit", "pages/trail"),
    *("pages/compare", "pages/curves", "pages/scores", "frame", "main"),
)
"""They are joined into one script, in this order."""


def page(stored: Json | None = None) -> str:
    """The HTML of the viewer. With `stored` answers, it needs no server."""
    files = resources.files(__package__) / "static"
    script = "\n".join(['"use strict";', *((files / f"{name}.js").read_text("utf-8") for name in _SCRIPTS)])
    style = (files / "style.css").read_text("utf-8")
    data = json.dumps(stored).replace("<", "\\u003c")  # so that no text can end the element that holds it
    return html_document(script, style, f'<script type="application/json" id="stored">{data}</script>')
