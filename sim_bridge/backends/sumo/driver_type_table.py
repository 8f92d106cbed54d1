"""SUMO vehicle types for the drivers whose parameters come from a route file.

TraCI cannot set a car-following model, so SUMO loads these types from an additional file.
"""

import xml.etree.ElementTree as ET
from pathlib import Path

from sim_bridge.dynamics.driver_types import VEHICLE_TYPE_ATTRIBUTES, SpeedFactor
from sim_bridge.io.files import get_cached_file
from sim_bridge.roads.roadmap import RoadMap

_XmlAttributes = tuple[tuple[str, str], ...]


class DriverTypeTable:
    """Maps a layout index and a vehicle's `driver_type`, counted from 1, to a SUMO `vType`.

    `additional_file` defines those types. It is None if no route file has driver parameters.
    """

    def __init__(self, roads: RoadMap) -> None:
        self._types: dict[tuple[int, int], tuple[str, SpeedFactor]] = {}
        type_ids: dict[_XmlAttributes, str] = {}
        for layout_index, vehicle_mix in enumerate(roads.vehicle_mixes):
            for driver_type, driver in enumerate(vehicle_mix.driver_types, start=1):
                vehicle_type = roads.blocks[layout_index, driver.vehicle_type].vehicle_type
                attributes = dict(zip(VEHICLE_TYPE_ATTRIBUTES, map(str, vehicle_type), strict=True))
                # These defaults match the types that `SumoBackend` defines for all other vehicles.
                attributes |= {"emergencyDecel": str(2 * vehicle_type.decel_mps2), "sigma": "0"}
                # `SumoBackend` sets each vehicle's speed factor, so SUMO must not sample one.
                attributes |= dict(driver.attributes, speedDev="0")
                type_id = type_ids.setdefault(tuple(attributes.items()), f"driver{len(type_ids)}")
                self._types[layout_index, driver_type] = type_id, driver.speed_factor
        self.additional_file = _write_additional_file(type_ids) if type_ids else None

    def get_type(self, layout_index: int, driver_type: int) -> tuple[str, SpeedFactor]:
        """Return the id of the `vType`, and the distribution of its vehicles' speed factors."""
        return self._types[layout_index, driver_type]


def _write_additional_file(type_ids: dict[_XmlAttributes, str]) -> Path:
    """Write one `vType` element per entry of `type_ids` to the cache, and return the file."""
    root = ET.Element("additional")
    for attributes, type_id in type_ids.items():
        ET.SubElement(root, "vType", dict(attributes), id=type_id)
    content = ET.tostring(root, encoding="unicode")

    def write_content(output_file: Path) -> None:
        output_file.write_text(content, encoding="utf-8")

    return get_cached_file(f"driver types {content}", ".add.xml", write_content)
