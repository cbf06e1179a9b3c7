"""Turns a `mysql://` or `mariadb://` URL into PyMySQL's arguments. No message repeats any part of the URL."""

import os
import re
import ssl
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

import etude

_PARAMETERS = ("password", "socket", "ssl-mode", "ssl-ca", "ssl-cert", "ssl-key", "charset")
_SSL_MODES = ("DISABLED", "PREFERRED", "REQUIRED", "VERIFY_CA", "VERIFY_IDENTITY")
_INVALID = (
    "--data is not a valid MySQL URL, such as mysql://USER:PASSWORD@HOST/DATABASE. "
    "Percent-encode any @, /, ?, #, % or space in its password."
)


def connection_arguments(url: str) -> dict[str, Any]:
    """Return where to connect, and as whom. Without a password in the URL, `MYSQL_PWD` gives it.

    `charset` is accepted, since URLs for other programs have it, but text always travels as UTF-8.
    """
    try:
        parts = urlsplit(url)
        port = parts.port or 3306
    except ValueError:
        raise etude.EtudeError(_INVALID) from None
    # Part of a password that breaks the URL would be read as a host or a database, and be quoted in errors.
    if not re.fullmatch(r"/[^/@]+", parts.path) or "@" in parts.query or re.search(r"[#\s]", url):
        raise etude.EtudeError(_INVALID)
    given = {name.lower().replace("_", "-"): value for name, value in parse_qsl(parts.query.replace("+", "%2B"))}
    if not set(given) <= set(_PARAMETERS):
        raise etude.EtudeError(f"--data has an unknown parameter. A MySQL URL takes: {', '.join(_PARAMETERS)}.")
    password = unquote(parts.password or "") or given.get("password") or os.environ.get("MYSQL_PWD", "")
    return {
        "host": parts.hostname or "localhost",
        "port": port,
        "unix_socket": given.get("socket"),
        "user": unquote(parts.username or "") or None,
        "password": password.encode(),  # PyMySQL would encode a text as Latin-1
        "database": unquote(parts.path[1:]),
        **_tls_arguments(given),
    }


def _tls_arguments(given: dict[str, str]) -> dict[str, Any]:
    """Follow the `mysql` client's `--ssl-mode`."""
    default = "VERIFY_CA" if "ssl-ca" in given else "REQUIRED" if "ssl-cert" in given else "PREFERRED"
    mode = given.get("ssl-mode", default).upper()
    if mode not in _SSL_MODES:
        raise etude.EtudeError(f"The ssl-mode in --data must be one of: {', '.join(_SSL_MODES)}.")
    if mode == "DISABLED":
        return {"ssl_disabled": True}
    if mode == "PREFERRED":
        return {}
    try:
        context = ssl.create_default_context(cafile=given.get("ssl-ca"))
        if "ssl-cert" in given:
            context.load_cert_chain(given["ssl-cert"], given.get("ssl-key"))
    except OSError as error:
        raise etude.EtudeError(f"A certificate or a key that --data names cannot be read: {error}.") from None
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # the certificates that MySQL makes for itself don't meet it
    context.check_hostname = mode == "VERIFY_IDENTITY"
    if mode == "REQUIRED":
        context.verify_mode = ssl.CERT_NONE
    return {"ssl": context}
