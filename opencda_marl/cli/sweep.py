"""The `sweep` subcommand."""

import argparse
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from opencda_marl.cli.options import (
    Subcommands,
    add_backend_options,
    add_set_option,
    add_subcommand,
    add_trust_option,
    collect_overrides,
)
from sim_bridge.errors import InputError


def add_subcommands(subcommands: Subcommands) -> None:
    description = "Run each combination (cell) of profiles, seeds and settings, and compare them."
    sweep = add_subcommand(subcommands, "sweep", handle_sweep, description)
    sweep.add_argument(
        "--profiles",
        metavar="NAME_OR_FILE",
        nargs="+",
        required=True,
        help="profiles to compare; the first is the reference",
    )
    sweep.add_argument(
        "--seeds", metavar="N", nargs="+", type=int, default=[0], help="random seeds (default: 0)"
    )
    sweep.add_argument(
        "--vary",
        metavar="KEY=V1,V2",
        action="append",
        default=[],
        help="train a separate cell with each value of the setting KEY (repeatable)",
    )
    sweep.add_argument(
        "--evaluate-at",
        metavar="KEY=V1,V2",
        action="append",
        default=[],
        help="also evaluate each cell with each value of KEY, without retraining (repeatable)",
    )
    sweep.add_argument(
        "--out",
        metavar="DIR",
        type=Path,
        required=True,
        help="sweep directory; its finished cells are reused",
    )
    sweep.add_argument(
        "--dry-run",
        action="store_true",
        help="list the cells and their status without running them",
    )
    sweep.add_argument(
        "--shard", metavar="K/N", help="split the cells into N shards and run only shard K"
    )
    sweep.add_argument(
        "--jobs",
        metavar="N",
        type=_make_positive_parser(int),
        help="number of cells to run in parallel (default: one per core)",
    )
    sweep.add_argument(
        "--ray", metavar="ADDRESS", help="run the cells on the Ray cluster at ADDRESS"
    )
    sweep.add_argument(
        "--cell-timeout",
        metavar="SECONDS",
        type=_make_positive_parser(float),
        help="stop a cell, with a checkpoint, after it has run this long",
    )
    add_set_option(sweep)
    add_backend_options(sweep)
    add_trust_option(sweep)


def _make_positive_parser(parse: Callable[[str], float]) -> Callable[[str], float]:
    def parse_positive(text: str) -> float:
        with suppress(ValueError):
            if (value := parse(text)) > 0:
                return value
        raise argparse.ArgumentTypeError(f"invalid positive value: '{text}'")

    return parse_positive


def handle_sweep(arguments: argparse.Namespace) -> None:
    from opencda_marl.display import Display
    from opencda_marl.sweeps.planning import parse_variations, plan_cells
    from opencda_marl.sweeps.sweep import ExecutorSettings, run_sweep, select_shard
    from sim_bridge.backends.carla.settings import parse_server_addresses

    overrides = collect_overrides(arguments)
    try:
        servers = parse_server_addresses(overrides.pop("carla.servers", []))
    except ValueError as error:
        raise InputError(f"--carla: {error}") from None
    variations = parse_variations(arguments.vary, "--vary")
    evaluation_variations = parse_variations(arguments.evaluate_at, "--evaluate-at")
    cells = plan_cells(
        arguments.profiles,
        arguments.seeds,
        variations,
        overrides,
        arguments.out,
        evaluation_variations,
    )
    if servers and not any(cell.profile.uses_carla for cell in cells):
        raise InputError("no cell would use --carla; add --backend carla or --backend cosim")
    shard_cells = select_shard(cells, arguments.shard)
    if arguments.dry_run:
        for cell in shard_cells:
            print(f"{cell.read_status().name:<8} {cell.label}")
        return
    executor = ExecutorSettings(arguments.jobs, arguments.ray, servers, arguments.cell_timeout)
    run_sweep(
        cells, shard_cells, arguments.out, executor, Display(), trust_links=arguments.trust_plugins
    )
