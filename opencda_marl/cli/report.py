"""The `report` subcommand."""

import argparse
import math
from contextlib import suppress
from pathlib import Path

from opencda_marl.cli.options import Subcommands, add_subcommand, add_trust_option


def add_subcommands(subcommands: Subcommands) -> None:
    description = "Write an HTML report on runs, sweeps or evaluations."
    parser = add_subcommand(subcommands, "report", handle_report, description)
    parser.add_argument(
        "directories",
        metavar="DIR",
        nargs="+",
        type=Path,
        help="run, sweep or evaluation directories; report.html is written to the first",
    )
    parser.add_argument("--pdf", action="store_true", help="also save each chart as a PDF file")
    parser.add_argument(
        "--gif",
        metavar="FROM:TO",
        nargs="?",
        const=(0.0, math.inf),
        type=parse_time_range,
        help="also save each episode replay as a GIF; FROM:TO limits it to that range of seconds",
    )
    add_trust_option(parser)


def parse_time_range(text: str) -> tuple[float, float]:
    with suppress(ValueError):
        start_s, end_s = map(float, text.split(":"))
        if 0 <= start_s < end_s:
            return start_s, end_s
    raise argparse.ArgumentTypeError(f"expected seconds with 0 <= FROM < TO, not '{text}'")


def handle_report(arguments: argparse.Namespace) -> None:
    from opencda_marl.reports.report import write_report

    files = write_report(
        arguments.directories, arguments.pdf, arguments.gif, trust_links=arguments.trust_plugins
    )
    print(*files, sep="\n")
