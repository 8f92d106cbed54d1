"""The subcommands that work on a scenario without training: `record`, `inspect`, `check-carla`."""

import argparse
import json
from pathlib import Path

from opencda_marl.cli.options import (
    Subcommands,
    add_settings_options,
    add_subcommand,
    add_take_over_option,
    collect_overrides,
)
from sim_bridge.errors import InputError

_DEFAULT_PROFILE = "pcma/intersection/pcmasac_directpref_vector"


def add_subcommands(subcommands: Subcommands) -> None:
    description = "Record a profile's vehicle arrivals in a CSV file, for use as scenario.replay."
    record = add_subcommand(subcommands, "record", handle_record, description)
    record.add_argument(
        "--profile", metavar="NAME_OR_FILE", required=True, help="profile whose traffic to record"
    )
    record.add_argument(
        "--out",
        metavar="FILE",
        type=Path,
        required=True,
        help="CSV file to write; it must not exist",
    )
    record.add_argument(
        "--episodes", metavar="N", type=int, default=1, help="number of episodes (default: 1)"
    )
    record.add_argument(
        "--stream",
        choices=("training", "validation", "evaluation"),
        default="evaluation",
        help="which of the three random streams of traffic to record (default: evaluation)",
    )
    add_settings_options(record)

    description = "Draw a junction's arms, paths and conflict zones, and list ignored input."
    inspect = add_subcommand(subcommands, "inspect", handle_inspect, description)
    inspect.add_argument(
        "file",
        metavar="FILE",
        help="network file (.net.xml, .sumocfg, .xodr or .osm), scenario name or scenario file",
    )
    inspect.add_argument(
        "--junction", metavar="ID", help="id of the junction, if the network has several"
    )
    inspect.add_argument(
        "--routes", metavar="FILE", help="SUMO route file, or CSV file of turning counts"
    )
    inspect.add_argument(
        "--out",
        metavar="IMAGE",
        type=Path,
        help="output image: .png, .pdf or .svg (default: <name of FILE>-inspected.png)",
    )
    inspect.add_argument(
        "--json",
        action="store_true",
        help="print a summary of the demand as JSON; draw an image only if --out is given",
    )
    add_settings_options(inspect)

    description = "Drive each turn on a CARLA server, and check the path and speed tracking errors."
    check = add_subcommand(subcommands, "check-carla", handle_check_carla, description)
    check.add_argument("carla", metavar="HOST:PORT", nargs=1, help="address of the CARLA server")
    check.add_argument(
        "--profile",
        metavar="NAME_OR_FILE",
        default=_DEFAULT_PROFILE,
        help="profile that provides the roads and CARLA settings (default: %(default)s)",
    )
    add_settings_options(check)
    add_take_over_option(check)


def handle_record(arguments: argparse.Namespace) -> None:
    from opencda_marl.config.loader import load_profile
    from opencda_marl.jobs.record import record_traffic

    profile = load_profile(arguments.profile, collect_overrides(arguments))
    episode_count = record_traffic(profile, arguments.out, arguments.episodes, arguments.stream)
    print(f"Recorded {episode_count} episode(s) in {arguments.out}")
    from opencda_marl.jobs.demand_summary import has_driver_parameters

    if has_driver_parameters(profile.scenario):
        print("The recording omits the route files' parameters for SUMO's drivers.")


def handle_inspect(arguments: argparse.Namespace) -> None:
    from opencda_marl.config.catalogue import list_shipped_files
    from opencda_marl.config.loader import load_profile
    from opencda_marl.display import Display

    file = Path(arguments.file)
    is_yaml = file.suffix.lower() in (".yaml", ".yml")
    is_scenario = is_yaml or arguments.file in list_shipped_files("scenario")
    key = "scenario.name" if is_scenario else "scenario.network"
    overrides = {key: arguments.file} | collect_overrides(arguments)
    settings = load_profile(_DEFAULT_PROFILE, overrides).scenario
    if arguments.json:
        from opencda_marl.jobs.demand_summary import summarise_demand

        summary = summarise_demand(settings)
        if arguments.out:
            from opencda_marl.jobs.inspection import draw_roads
            from sim_bridge.traffic.scenario import load_scenario

            _check_image_path(arguments.out)
            draw_roads(load_scenario(settings).roads, arguments.out)
        print(json.dumps(summary))
        return
    image_file = arguments.out or Path(f"{file.name.partition('.')[0]}-inspected.png")
    _check_image_path(image_file)
    from opencda_marl.jobs.inspection import inspect_scenario
    from sim_bridge.traffic.scenario import load_scenario

    inspect_scenario(load_scenario(settings), image_file, Display())


def _check_image_path(image_file: Path) -> None:
    from opencda_marl.runs.directory import check_creatable

    if image_file.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise InputError(f"--out {image_file} must end in .png, .pdf or .svg")
    check_creatable(image_file.parent)


def handle_check_carla(arguments: argparse.Namespace) -> None:
    from opencda_marl.config.loader import load_profile
    from opencda_marl.display import Display

    # The check ignores `agents.population`, so select the CARLA backend that accepts any.
    overrides = collect_overrides(arguments) | {"backend": "cosim"}
    profile = load_profile(arguments.profile, overrides)
    from opencda_marl.jobs.carla_check import check_server

    check_server(profile, Display())
