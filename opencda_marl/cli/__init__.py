"""The `pcma-traffic` command: its subcommands and its exit status.

Each handler imports its dependencies when it is called, so that `--help` starts quickly.
"""

import argparse
import io
import sys
from collections.abc import Sequence
from typing import NoReturn

from opencda_marl.cli import report, runs, scenario, sweep
from opencda_marl.parallel.resource_errors import convert_resource_errors
from opencda_marl.parallel.stop_signals import StoppedBySignal
from sim_bridge.errors import InputError, RunError


class _ArgumentParser(argparse.ArgumentParser):
    """Raises `InputError` for invalid arguments, instead of exiting."""

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see --help)")


def main(argv: Sequence[str] | None = None) -> int:
    """Run a subcommand and return the exit status.

    The status is 0 on success, 1 on a runtime failure, 2 on invalid input, and 128 + n on signal n.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):  # A Windows pipe cannot encode every character.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        arguments = _build_parser().parse_args(argv)
        with convert_resource_errors():
            arguments.handler(arguments)
    except InputError as error:
        return _print_error("error: ", error, 2)
    except BrokenPipeError:  # The reader of stdout, such as `head`, has closed the pipe.
        return 1
    except (RunError, OSError) as error:
        return _print_error("error: ", error, 1)
    except StoppedBySignal as stop:
        return _print_error("Stopped by ", stop, stop.exit_code)
    except KeyboardInterrupt:
        return 130
    return 0


def _print_error(prefix: str, error: BaseException, exit_status: int) -> int:
    print(f"{prefix}{error}", *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr)
    return exit_status


def _build_parser() -> argparse.ArgumentParser:
    parser = _ArgumentParser(
        prog="pcma-traffic",
        description="Train and evaluate multi-agent driving policies at intersections.",
    )
    subcommands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (runs, sweep, report, scenario):
        module.add_subcommands(subcommands)
    return parser
