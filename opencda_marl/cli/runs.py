"""The subcommands that write or read a run directory: `run`, `evaluate` and `export-tables`."""

import argparse
from pathlib import Path

from opencda_marl.cli.options import (
    Subcommands,
    add_backend_options,
    add_settings_options,
    add_subcommand,
    add_trust_option,
    collect_overrides,
)
from sim_bridge.errors import InputError


def add_subcommands(subcommands: Subcommands) -> None:
    description = "Train a profile, then evaluate it on unseen traffic."
    run = add_subcommand(subcommands, "run", handle_run, description)
    run.add_argument(
        "--profile",
        metavar="NAME_OR_FILE",
        help="name of a shipped profile, or path of a YAML file",
    )
    run.add_argument("--list", action="store_true", help="list the shipped profiles and exit")
    run.add_argument(
        "--resume", action="store_true", help="continue an interrupted run from its last checkpoint"
    )
    run.add_argument(
        "--init-from",
        metavar="RUN_DIR",
        help="initialise the networks from the best checkpoint of RUN_DIR, or of `pretrained`",
    )
    run.add_argument(
        "--monitor",
        metavar="PORT",
        nargs="?",
        const=0,
        type=parse_port,
        help="serve TensorBoard on localhost during the run (default PORT: any free port)",
    )
    _add_simulation_options(run, "run directory (default: a new one under runs/)")

    evaluate = add_subcommand(
        subcommands, "evaluate", handle_evaluate, "Evaluate a run's checkpoint."
    )
    evaluate.add_argument(
        "run_directory",
        metavar="RUN_DIR",
        type=Path,
        help="run directory, or `pretrained` for the shipped run",
    )
    evaluate.add_argument(
        "--episodes",
        metavar="N",
        type=int,
        help="number of episodes (default: enough for evaluation.vehicles)",
    )
    _add_checkpoint_option(evaluate)
    evaluate.add_argument(
        "--trajectories",
        action="store_true",
        help="also write each vehicle's pose at each simulator step to trajectories.csv",
    )
    evaluate.add_argument(
        "--front",
        action="store_true",
        default=None,
        help="also evaluate a grid of preferences, to trace the Pareto front",
    )
    _add_simulation_options(evaluate, "output directory (default: inside the run directory)")

    description = "Write a tabular run's Q-tables as CSV files."
    export = add_subcommand(subcommands, "export-tables", handle_export_tables, description)
    export.add_argument(
        "run_directory", metavar="RUN_DIR", type=Path, help="run directory of a tabular learner"
    )
    export.add_argument(
        "--out",
        metavar="DIR",
        type=Path,
        help="output directory (default: inside the run directory)",
    )
    _add_checkpoint_option(export)
    add_trust_option(export)


def parse_port(text: str) -> int:
    if not (text.isdecimal() and 0 < int(text) < 65_536):
        raise argparse.ArgumentTypeError(f"expected a port from 1 to 65535, not '{text}'")
    return int(text)


def _add_checkpoint_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--checkpoint",
        choices=("best", "last"),
        default="best",
        help="checkpoint to load: the best in validation, or the most recent (default: best)",
    )


def _add_simulation_options(parser: argparse.ArgumentParser, output_help: str) -> None:
    add_settings_options(parser)
    parser.add_argument("--out", metavar="DIR", type=Path, help=output_help)
    parser.add_argument(
        "--gui", action="store_true", default=None, help="show one world in the simulator's window"
    )
    add_backend_options(parser)
    add_trust_option(parser, loads_plugins=True)


def _list_profiles() -> None:
    from opencda_marl.config.catalogue import list_shipped_files
    from opencda_marl.config.yaml_files import read_mapping

    profiles = list_shipped_files("profile")
    name_width = max(map(len, profiles))
    for name, file in profiles.items():
        print(f"{name:<{name_width}}  {read_mapping(file)['description']}")


def handle_run(arguments: argparse.Namespace) -> None:
    if arguments.list:
        _list_profiles()
        return
    from opencda_marl.config.loader import load_profile
    from opencda_marl.display import Display
    from opencda_marl.jobs.train import run_profile
    from opencda_marl.runs.directory import RunDirectory

    profile_source = arguments.profile
    if profile_source is None and arguments.resume and arguments.out:
        profile_source = RunDirectory(arguments.out).profile_file
        if not profile_source.is_file():
            raise InputError(
                f"{profile_source} does not exist; repeat the original command with --resume"
            )
    if profile_source is None:
        raise InputError("--profile is required; --list shows the shipped profiles")
    # A profile that the user names is trusted; the one stored in a run needs --trust-plugins.
    is_trusted = arguments.trust_plugins or arguments.profile is not None
    profile = load_profile(profile_source, collect_overrides(arguments), trust_plugins=is_trusted)
    run_profile(
        profile,
        arguments.out,
        resume=arguments.resume,
        monitor=arguments.monitor,
        trust_plugins=arguments.trust_plugins,
        display=Display(),
    )


def handle_evaluate(arguments: argparse.Namespace) -> None:
    from opencda_marl.display import Display
    from opencda_marl.jobs.evaluate import evaluate_run

    evaluate_run(
        arguments.run_directory,
        collect_overrides(arguments),
        arguments.out,
        checkpoint=arguments.checkpoint,
        trajectories=arguments.trajectories,
        trust_plugins=arguments.trust_plugins,
        display=Display(),
    )


def handle_export_tables(arguments: argparse.Namespace) -> None:
    from opencda_marl.jobs.export_tables import export_tables

    files = export_tables(
        arguments.run_directory,
        arguments.out,
        arguments.checkpoint,
        trust_plugins=arguments.trust_plugins,
    )
    print(*files, sep="\n")
