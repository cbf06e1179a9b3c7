"""Serve a run or a model over the OpenAI API."""

import argparse
import os

import etude
from etude.cli import options
from etude.cli.output import Outcome

_KEY = "ETUDE_API_KEY"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="RUN_OR_MODEL", help="a run, an export, a model folder or a hub name")
    parser.add_argument("--port", metavar="N", type=int, default=8000, help="0 takes a free one (default: 8000)")
    parser.add_argument("--host", default="127.0.0.1", help="any address but loopback needs an API key")
    parser.add_argument("--api-key", metavar="KEY", help=f"what clients must send (default: ${_KEY})")
    parser.add_argument("--name", help="the model's name in replies (default: as it was given)")
    parser.add_argument("--queue", metavar="N", type=int, default=256, help="the most choices at once (default: 256)")
    parser.add_argument("--request-mb", metavar="MB", type=float, default=1, help="the largest request (default: 1)")
    options.add_settings(parser)


def run(arguments: argparse.Namespace) -> Outcome:
    import asyncio

    from etude.core.errors import needing
    from etude.core.settings.parts import LOCAL_POLICY
    from etude.policies.exported import Export
    from etude.policies.openai_api.addresses import bind, is_loopback

    key = arguments.api_key or os.environ.get(_KEY)
    settings = options.settings(arguments)
    if not (key or is_loopback(arguments.host)):
        raise etude.EtudeError(f"Other machines can reach {arguments.host!r}, so it needs an API key. Set {_KEY}.")
    if not (arguments.queue > 0 and arguments.request_mb > 0):
        raise etude.EtudeError("--queue and --request-mb must be above 0.")
    if arguments.model == "reference" or arguments.model.startswith("openai:"):
        raise etude.EtudeError(f"Only a local model can be served, and {arguments.model} is not one.")
    with needing("serve", "Serving"):
        from etude.serving.server import Server

    if etude.Run.exists(arguments.model):
        settings = {"max_context": etude.Run(arguments.model).settings.max_context} | settings
    elif Export.exists(arguments.model):
        context = Export.read(arguments.model).limits.get("max_context")
        if context:
            settings = {"max_context": context} | settings
    with bind(arguments.host, arguments.port) as bound:
        temperature = etude.Settings.of(settings).eval_temperature
        policy = etude.LocalPolicy(**LOCAL_POLICY.pick(settings) | {"model": arguments.model})
        name = arguments.name or arguments.model
        server = Server(policy, name, key, arguments.queue, arguments.request_mb, temperature)
        asyncio.run(server.run(bound))
    return Outcome({}, [])
