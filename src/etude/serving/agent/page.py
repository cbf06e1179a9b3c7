"""The page with the question box. It is the same for every run, and holds no data, so loading it needs no key."""

from importlib import resources

from etude.serving.documents import html_document


def question_page() -> str:
    """Its HTML."""
    files = resources.files(__package__) / "static"
    script, style, body = ((files / name).read_text("utf-8") for name in ("ask.js", "style.css", "body.html"))
    return html_document(script, style, body)
