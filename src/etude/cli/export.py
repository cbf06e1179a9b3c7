"""Write a trained model that runs without Etude."""

import argparse

import etude
from etude.cli.output import Outcome


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run folder")
    parser.add_argument("--out", metavar="DIR", required=True, help="a new folder")
    parser.add_argument("--format", choices=("adapter", "merged", "gguf"), default="adapter", help="(default: adapter)")
    parser.add_argument(
        "--dtype", choices=("fp32", "bf16", "fp16", "q8_0"), default="fp32", help="of the weights (default: fp32)"
    )
    parser.add_argument("--force", action="store_true", help="replace a different export in DIR")


def run(arguments: argparse.Namespace) -> Outcome:
    trained = etude.Run(arguments.run)
    written = etude.export(
        trained, arguments.out, format=arguments.format, dtype=arguments.dtype, force=arguments.force
    )
    gap = f"Loaded again, its logits are within {written.max_logit_gap:.2g} of the run's."
    return Outcome(
        {"path": str(written.path), "max_logit_gap": written.max_logit_gap}, [f"Wrote {written.path}. {gap}"]
    )
