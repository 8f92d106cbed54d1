"""Assigns the path indices of a `RoadMap`: one block for each layout and vehicle type."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, Protocol

from sim_bridge.dynamics.driver_types import DriverType
from sim_bridge.dynamics.vehicle_types import VehicleType
from sim_bridge.errors import InputError
from sim_bridge.roads.layout import Layout
from sim_bridge.roads.paths import LanePath
from sim_bridge.roads.size_classes import Size
from sim_bridge.roads.tiling import add_world_prefix

# `RoadMap.conflicts` takes 16 bytes for each pair of path indices: 1.6 GB at this limit.
MAX_PATH_INDICES = 10_000


class VehicleMix(Protocol):
    """The vehicle types and driver types that occur on one layout."""

    vehicle_types: list[VehicleType]
    driver_types: list[DriverType]


class PathBlock(NamedTuple):
    """The consecutive path indices of one layout's paths, for one vehicle type."""

    layout_index: int
    vehicle_type: VehicleType
    paths: range


# The key is (layout index, vehicle type as the demand states it).
PathBlocks = dict[tuple[int, VehicleType], PathBlock]


def assign_path_indices(
    layouts: Sequence[Layout], vehicle_mixes: Sequence[VehicleMix], size_override: Size | None
) -> tuple[list[LanePath], PathBlocks]:
    """Return the path of each path index, and the blocks that partition the indices.

    `size_override` replaces the length and width in each block, but not in its key.
    """
    paths: list[LanePath] = []
    blocks: PathBlocks = {}
    for layout_index, (layout, mix) in enumerate(zip(layouts, vehicle_mixes, strict=True)):
        layout_paths = layout.paths
        if len(layouts) > 1:  # `join_networks` prefixes the SUMO ids in the same way.
            add_prefix = partial(add_world_prefix, world=layout_index)
            layout_paths = [path.rename_ids(add_prefix) for path in layout_paths]
        for vehicle_type in mix.vehicle_types:
            simulated_type = vehicle_type
            if size_override:
                length_m, width_m = size_override
                simulated_type = vehicle_type._replace(length_m=length_m, width_m=width_m)
            indices = range(len(paths), len(paths) + len(layout_paths))
            blocks[layout_index, vehicle_type] = PathBlock(layout_index, simulated_type, indices)
            paths += layout_paths
    if len(paths) > MAX_PATH_INDICES:
        layout_names = " and ".join(layout.name for layout in layouts)
        type_count = len({vehicle_type for _, vehicle_type in blocks})
        raise InputError(
            f"{layout_names}: {type_count} vehicle types make {len(paths):,} combinations of a "
            f"type and a path, and the limit is {MAX_PATH_INDICES:,}; use fewer types that "
            f"differ in size or dynamics"
        )
    return paths, blocks
