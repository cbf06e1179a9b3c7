"""Look at runs, designs and evaluations in a browser, or write them as one HTML file."""

import argparse
import contextlib
import gc
import sys
from pathlib import Path

import etude
from etude.cli.output import Outcome


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folders", metavar="RUNS", nargs="+", help="runs, designs, evaluations, or folders of them")
    parser.add_argument("--port", metavar="N", type=int, default=8100, help="0 takes a free one (default: 8100)")
    parser.add_argument("--export", metavar="FILE", type=Path, help="write a self-contained report, and serve nothing")


def run(arguments: argparse.Namespace) -> Outcome:
    from etude.serving.viewer.catalogue import Catalogue
    from etude.serving.viewer.report import ReportWriter
    from etude.serving.viewer.server import Viewer
    from etude.storage.atomic import write_chunks
    from etude.storage.privacy import is_private

    for root in arguments.folders:
        if not Catalogue([root]).folders():
            raise etude.EtudeError(f"{root} is no run, design or evaluation, and holds none.")
    catalogue = Catalogue(arguments.folders)
    if file := arguments.export:
        if file.is_file() and file.suffix.lower() not in (".html", ".htm"):
            raise etude.EtudeError(f"{file} exists, and is no HTML file. Give --export another name.")
        report = ReportWriter(catalogue)
        write_chunks(file, [report.html().encode()], private=is_private(arguments.folders, file))
        left_out = [f"Left out of {problem}" for problem in report.problems]
        return Outcome({"path": str(file), "problems": report.problems}, [*left_out, f"Wrote {file}."])
    gc.freeze()  # or parsing a long run makes the collector walk all that has been imported, again and again
    with Viewer(catalogue, arguments.port) as viewer, contextlib.suppress(KeyboardInterrupt):
        print(f"The viewer is at {viewer.url}. Ctrl-C stops it.", file=sys.stderr, flush=True)
        viewer.serve_forever()
    return Outcome({}, [])
