"""Options that several subcommands share, and their conversion to profile overrides."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

Subcommands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"

# Maps each option that is short for `--set KEY=VALUE` to its dotted key.
_SHORTHAND_KEYS = {
    "seed": "seed",
    "backend": "backend",
    "gui": "gui",
    "init_from": "training.init_from",
    "episodes": "evaluation.episodes",
    "front": "evaluation.front",
    "junction": "scenario.junction",
    "routes": "scenario.routes",
    "carla": "carla.servers",
    "take_over": "carla.take_over",
}


def add_subcommand(
    subcommands: Subcommands,
    name: str,
    handler: Callable[[argparse.Namespace], None],
    description: str,
) -> argparse.ArgumentParser:
    parser = subcommands.add_parser(name, help=description, description=description)
    parser.set_defaults(handler=handler)
    return parser


def collect_overrides(arguments: argparse.Namespace) -> dict[str, Any]:
    """Return the dotted keys and values given by `--set` and by its shorthands."""
    from opencda_marl.config.catalogue import locate_run
    from opencda_marl.config.loader import parse_assignments

    overrides = parse_assignments(arguments.set)
    for option, key in _SHORTHAND_KEYS.items():
        value = getattr(arguments, option, None)
        if value is not None:
            overrides[key] = value
    if getattr(arguments, "init_from", None):
        overrides["training.init_from"] = str(locate_run(Path(arguments.init_from)))
    return overrides


def add_set_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--set",
        metavar="KEY=VALUE",
        action="append",
        default=[],
        help="override a setting, such as scenario.demand_vph=1800; VALUE is YAML (repeatable)",
    )


def add_settings_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--seed", metavar="N", type=int, help="random seed; overrides the profile's"
    )
    add_set_option(parser)


def add_trust_option(parser: argparse.ArgumentParser, *, loads_plugins: bool = False) -> None:
    help_text = "allow writing through symbolic links that point outside a stored run"
    if loads_plugins:
        help_text += ", and executing the Python plug-ins that the run lists"
    parser.add_argument("--trust-plugins", action="store_true", help=help_text)


def add_backend_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--backend",
        metavar="NAME",
        help="simulator: sumo, carla, or cosim for CARLA with SUMO's drivers "
        "(default: the profile's, normally sumo)",
    )
    parser.add_argument(
        "--carla",
        metavar="HOST:PORT",
        action="extend",
        type=lambda servers: servers.split(","),
        help="address of a CARLA server; for several, repeat the option or use commas",
    )
    add_take_over_option(parser)


def add_take_over_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--take-over",
        action="store_true",
        default=None,
        help="use a CARLA server even if another client appears to be using it",
    )
