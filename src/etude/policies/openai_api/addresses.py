"""Listening sockets, and what counts as this machine."""

import ipaddress
import re
import socket

from etude.core.errors import EtudeError

POLICY_PATH = "/policy/v1"
POLICY_URL = f"http://127.0.0.1:8000{POLICY_PATH}"
"""The base URL for an agent's own client. In an episode it leads to the policy in play, and else to `etude serve`."""


def bind(host: str, port: int) -> socket.socket:
    """Open a listening socket. The port 0 takes a free one."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        bound = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, OverflowError) as error:
        cause = getattr(error, "strerror", None) or error
        raise EtudeError(f"Cannot listen on {host}, port {port}: {cause}. Give another --port.") from None
    bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or a reply's body waits for its headers' receipt
    return bound


def url_of(bound: socket.socket) -> str:
    """The `http://` address of a listening socket."""
    host, port = bound.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def is_loopback(host: str) -> bool:
    """Whether only this machine can reach `host`."""
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def names_loopback(host_header: str) -> bool:
    """Whether a Host header names loopback. A web page that points its own name at this machine sends that name."""
    found = re.fullmatch(r"(?:\[(.+)\]|([^:]+))(?::\d+)?", host_header)
    return bool(found and is_loopback(found[1] or found[2]))
