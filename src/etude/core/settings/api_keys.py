"""Which endpoint gets which API key. A key goes only to the host that it was meant for."""

import os
import re
from collections.abc import Iterable, Mapping
from urllib.parse import urlsplit

from etude.core.errors import EtudeError
from etude.core.redaction import has_password, lacks_secret, redacted

OPENAI_KEY = "OPENAI_API_KEY"

KeyVariables = str | Mapping[str, str] | None
"""The setting `api_key_env`: one variable's name, or a name for each host."""

_OPENAI_URL = "https://api.openai.com/v1"


def key_variable(url: str | None, named: KeyVariables) -> str | None:
    """The environment variable whose value `url` gets. Without a URL, the endpoint is OpenAI's client's default."""
    url = url or _default_url()
    if isinstance(named, str):
        return named
    parts = urlsplit(url)
    for host in (parts.netloc.rpartition("@")[2], parts.hostname):
        if named and host and host in named:
            return named[host]
    return OPENAI_KEY if is_openai(url) else None


def is_openai(url: str | None) -> bool:
    """Whether it is OpenAI itself, or where `OPENAI_BASE_URL` points."""
    return url is None or _origin(url) in (_origin(_OPENAI_URL), _origin(_default_url()))


def require_one_owner(names: Iterable[str | None], named: KeyVariables) -> None:
    """Refuse to send one variable's key to several hosts. `names` are those of a job's policies and servers."""
    urls = [_url_in(name) for name in names if name]
    origins = {_origin(url) for url in urls if url}
    if isinstance(named, str) and len(origins) > 1:
        hosts = sorted(f"{host}:{port}" for _, host, port in origins)
        raise EtudeError(
            f"api_key_env would send {named} to {' and '.join(hosts)}. Name each host's own variable, as in "
            f"--set api_key_env.{hosts[0]}={named}."
        )


def require_usable(endpoint: str) -> None:
    """The client would send a password in place of the key, and a stored name has lost its token."""
    if has_password(endpoint):
        raise EtudeError(
            f"{redacted(endpoint)}: an endpoint's URL cannot hold a password. "
            "Put the key in a variable, and name that with api_key_env."
        )
    if lacks_secret(endpoint):
        raise EtudeError(f"{endpoint}: the token in this URL was not stored. Give the whole URL again.")


def _default_url() -> str:
    return os.environ.get("OPENAI_BASE_URL") or _OPENAI_URL


def _url_in(name: str) -> str | None:
    found = re.search(r"(?:^|@)(https?://\S+)", name)
    if found:
        return found[1]
    return _default_url() if name.startswith("openai:") else None


def _origin(url: str) -> tuple[str, str | None, int | None]:
    try:
        parts = urlsplit(url)
        return parts.scheme, parts.hostname, parts.port or {"http": 80, "https": 443}.get(parts.scheme)
    except ValueError as error:
        raise EtudeError(f"{redacted(url)!r}: not a valid URL: {error}.") from None
