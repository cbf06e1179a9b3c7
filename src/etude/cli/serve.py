"""Serve a run or a model over the OpenAI API, and a run's whole agent with a page for questions."""

import argparse
import logging
import os
from typing import TYPE_CHECKING, Any

import etude
from etude.cli import options
from etude.cli.output import Outcome

if TYPE_CHECKING:
    from etude.serving.agent.asking import Asking

log = logging.getLogger("etude")

_KEY = "ETUDE_API_KEY"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="RUN_OR_MODEL", help="a run, an export, a model folder or a hub name")
    parser.add_argument("--port", metavar="N", type=int, default=8000, help="0 takes a free one (default: 8000)")
    parser.add_argument("--host", default="127.0.0.1", help="any address but loopback needs an API key")
    parser.add_argument("--api-key", metavar="KEY", help=f"what clients must send (default: ${_KEY})")
    parser.add_argument("--name", help="the model's name in replies (default: as it was given)")
    parser.add_argument("--queue", metavar="N", type=int, default=256, help="the most choices at once (default: 256)")
    parser.add_argument("--request-mb", metavar="MB", type=float, default=1, help="the largest request (default: 1)")
    parser.add_argument(
        "--agent",
        action=argparse.BooleanOptionalAction,
        help="offer a run's agent, with its tools and data (default: on loopback, if its tools change nothing)",
    )
    options.add_agent(parser)


def run(arguments: argparse.Namespace) -> Outcome:
    import asyncio

    from etude.core.errors import needing
    from etude.core.settings.parts import LOCAL_POLICY
    from etude.policies.exported import Export
    from etude.policies.openai_api.addresses import bind, is_loopback
    from etude.storage.hub import model_folder

    key = arguments.api_key or os.environ.get(_KEY)
    settings = options.settings(arguments)
    if not (key or is_loopback(arguments.host)):
        raise etude.EtudeError(f"Other machines can reach {arguments.host!r}, so it needs an API key. Set {_KEY}.")
    if not (arguments.queue > 0 and arguments.request_mb > 0):
        raise etude.EtudeError("--queue and --request-mb must be above 0.")
    if arguments.model == "reference" or arguments.model.startswith("openai:"):
        raise etude.EtudeError(f"Only a local model can be served, and {arguments.model} is not one.")
    with needing("serve", "Serving"):
        from etude.serving.agent.served import ServedAgent
        from etude.serving.server import Server

    name = arguments.name or arguments.model
    asking, why_no_agent = _agent(arguments, name, settings)
    if etude.Run.exists(arguments.model):
        settings = {"max_context": etude.Run(arguments.model).settings.max_context} | settings
    elif Export.exists(folder := model_folder(arguments.model)):
        context = Export.read(folder).limits.get("max_context")
        if context:
            settings = {"max_context": context} | settings
    with bind(arguments.host, arguments.port) as bound:
        temperature = etude.Settings.of(settings).eval_temperature
        policy = etude.LocalPolicy(**LOCAL_POLICY.pick(settings) | {"model": arguments.model})
        agent = ServedAgent(asking, policy, dict(arguments.field)) if asking else None
        server = Server(policy, name, key, arguments.queue, arguments.request_mb, temperature, agent, why_no_agent)
        asyncio.run(server.run(bound))
    return Outcome({}, [])


def _agent(arguments: argparse.Namespace, name: str, settings: dict[str, Any]) -> tuple["Asking | None", str | None]:
    """The run's agent, or why it is not offered. Unless `--agent` asked for it, the plain model is served anyway."""
    from etude.core.errors import describe
    from etude.core.settings.parts import LOCAL_POLICY
    from etude.policies.openai_api.addresses import is_loopback
    from etude.serving.agent.offer import AgentOffer
    from etude.storage.readers.config import parse_assignment

    if arguments.agent is False or not etude.Run.exists(arguments.model):
        flags = [f"--{flag}" for flag in ("agent", "env", "data", "field") if getattr(arguments, flag)]
        assigned = {setting for text in arguments.set for setting in parse_assignment(text)}
        if unused := flags + sorted(assigned - LOCAL_POLICY.settings - {"eval_temperature"}):
            raise etude.EtudeError(f"{unused[0]} is for a run's agent, and only the plain model would be served.")
        return None, None
    offer = AgentOffer(
        etude.Run(arguments.model),
        name,
        is_asked_for=bool(arguments.agent),
        is_local=is_loopback(arguments.host),
        queue=arguments.queue,
        env=arguments.env,
        data=arguments.data,
        fields=dict(arguments.field),
    )
    try:
        return offer.asking(settings), None
    except Exception as error:  # an environment may fail in any way when its data is gone
        reason = str(error) if isinstance(error, etude.EtudeError) else describe(error)
        if arguments.agent:
            raise etude.EtudeError(f"The agent cannot be served. {reason}") from error
        log.warning("The agent is not offered, and the plain model is. %s", reason)
        return None, reason
