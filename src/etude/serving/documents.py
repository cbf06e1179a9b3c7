"""A page as one HTML document, whose content security policy lets it use only its own script and style."""

import base64
import hashlib

PAGE_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff", "X-Frame-Options": "DENY"}


def html_document(script: str, style: str, body: str) -> str:
    """The document. `body` is markup, so any text of a user's or a model's in it must be escaped."""
    policy = (
        "default-src 'none'; connect-src 'self'; img-src data:; form-action 'none'; base-uri 'none'; "
        f"script-src {_hash(script)}; style-src {_hash(style)}"
    )
    return (
        f'<!doctype html><html lang="en"><meta charset="utf-8"><title>Etude</title><link rel="icon" href="data:,">'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
        f'<meta name="viewport" content="width=device-width, initial-scale=1"><style>{style}</style>'
        f"<body>{body}<script>{script}</script></body></html>"
    )


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
