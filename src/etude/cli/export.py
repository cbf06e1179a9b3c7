"""Write a trained model that runs without Etude."""

import argparse
import tempfile

import etude
from etude.cli.output import Outcome


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run folder")
    parser.add_argument("--out", metavar="DIR", help="a new folder")
    parser.add_argument("--push", metavar="NAME", help="upload it to this private repository of the Hugging Face Hub")
    parser.add_argument("--public", action="store_true", help="let anyone read that repository")
    parser.add_argument("--format", choices=("adapter", "merged", "gguf"), default="adapter", help="(default: adapter)")
    parser.add_argument(
        "--dtype", choices=("fp32", "bf16", "fp16", "q8_0"), default="fp32", help="of the weights (default: fp32)"
    )
    parser.add_argument("--force", action="store_true", help="replace a different export in DIR or NAME")


def run(arguments: argparse.Namespace) -> Outcome:
    if not (arguments.out or arguments.push):
        raise etude.EtudeError("Give --out a folder to write to, or --push a repository to upload to.")
    trained = etude.Run(arguments.run)
    options = {name: getattr(arguments, name) for name in ("format", "dtype", "force", "push", "public")}
    if arguments.out:
        written = etude.export(trained, arguments.out, **options)
    else:
        with tempfile.TemporaryDirectory() as folder:
            written = etude.export(trained, folder, **options)
    path = str(written.path) if arguments.out else None
    said = [f"Wrote {path}."] if path else []
    if written.url:
        said.append(f"Pushed to {written.url}, which is {'public' if arguments.public else 'private'}.")
    said.append(f"Loaded again, its logits are within {written.max_logit_gap:.2g} of the run's.")
    return Outcome({"path": path, "max_logit_gap": written.max_logit_gap, "url": written.url}, [" ".join(said)])
