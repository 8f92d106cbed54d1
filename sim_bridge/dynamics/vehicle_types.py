"""Vehicle types, and SUMO's default type for each vehicle class."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from sim_bridge.errors import InputError, RunError
from sim_bridge.io.files import get_cached_file
from sim_bridge.settings import VehicleSettings

# Applies only to types in use. The conflict tables grow quadratically with the number of types.
MAX_VEHICLE_TYPES = 256


class VehicleType(NamedTuple):
    """A vehicle's dimensions and dynamic limits. The field names are columns of recordings."""

    length_m: float
    width_m: float
    accel_mps2: float
    decel_mps2: float
    max_speed_mps: float = 100.0

    @classmethod
    def from_settings(cls, vehicle: VehicleSettings) -> "VehicleType":
        return cls(vehicle.length_m, vehicle.width_m, vehicle.accel_mps2, vehicle.decel_mps2)

    def validate_ranges(self) -> "VehicleType":
        """Return `self`. Raise `ValueError` if a field is outside its supported range."""
        for name, value, low, high in zip(self._fields, self, _MIN_TYPE, _MAX_TYPE, strict=True):
            if not low <= value <= high:
                raise ValueError(f"{name} is {value:g}, but must be from {low:g} to {high:g}")
        return self


_MIN_TYPE = VehicleType(length_m=1, width_m=0.5, accel_mps2=0.1, decel_mps2=0.1, max_speed_mps=1)
_MAX_TYPE = VehicleType(length_m=26, width_m=4, accel_mps2=20, decel_mps2=20, max_speed_mps=10_000)

_MOTOR_VEHICLE_CLASSES = (
    *("passenger", "private", "taxi", "hov", "evehicle", "vip", "authority", "army", "custom1"),
    *("custom2", "ignoring", "delivery", "emergency", "bus", "coach", "truck", "trailer"),
    *("motorcycle", "moped"),
)
# Runs in a subprocess, because libsumo supports only one simulation per process.
_QUERY_SCRIPT = """
import json, pathlib, libsumo
libsumo.start(["sumo", "-n", "net.xml", "-a", "types.xml", "--xml-validation", "never"])
types = libsumo.vehicletype
getters = types.getLength, types.getWidth, types.getAccel, types.getDecel, types.getMaxSpeed
values = {name: [round(get(name), 2) for get in getters] for name in types.getIDList()}
pathlib.Path("values.json").write_text(json.dumps(values))
"""


@cache
def _query_class_defaults() -> dict[str, list[float]]:
    """Return the fields of `VehicleType` for each motor vehicle class, as SUMO reports them."""
    types_xml = "".join(f'<vType id="{name}" vClass="{name}"/>' for name in _MOTOR_VEHICLE_CLASSES)

    def write_defaults(output_file: Path) -> None:
        with tempfile.TemporaryDirectory() as directory:
            Path(directory, "net.xml").write_text('<net version="1.20"/>')
            Path(directory, "types.xml").write_text(f"<additional>{types_xml}</additional>")
            command = [sys.executable, "-c", _QUERY_SCRIPT]
            result = subprocess.run(command, cwd=directory, capture_output=True, check=False)
            if result.returncode != 0:
                cause = result.stderr.decode(errors="replace").strip().rpartition("\n")[2]
                raise RunError(f"failed to query vehicle class defaults from libsumo: {cause}")
            output_file.write_bytes(Path(directory, "values.json").read_bytes())

    cache_key = f"class defaults {version('libsumo')} {types_xml} {_QUERY_SCRIPT}"
    cache_file = get_cached_file(cache_key, ".json", write_defaults)
    defaults: dict[str, list[float]] = json.loads(cache_file.read_bytes())
    return defaults


class _ClassDefaults(Mapping[str, VehicleType]):
    """Maps each motor `vClass` to SUMO's default type. SUMO is queried lazily, on first access."""

    def __getitem__(self, name: str) -> VehicleType:
        if name not in self:
            raise KeyError(name)
        return VehicleType(*_query_class_defaults()[name])

    def __contains__(self, name: object) -> bool:
        return name in _MOTOR_VEHICLE_CLASSES

    def __iter__(self) -> Iterator[str]:
        return iter(_MOTOR_VEHICLE_CLASSES)

    def __len__(self) -> int:
        return len(_MOTOR_VEHICLE_CLASSES)


CLASS_DEFAULTS: Mapping[str, VehicleType] = _ClassDefaults()


def deduplicate_vehicle_types(
    vehicle_types: Iterable[VehicleType], source: Path | str
) -> list[VehicleType]:
    """Return the distinct types in order. Raise `InputError`, naming `source`, above the limit."""
    distinct_types = list(dict.fromkeys(vehicle_types))
    if len(distinct_types) > MAX_VEHICLE_TYPES:
        raise InputError(
            f"{source} has {len(distinct_types)} vehicle types that differ in size, acceleration, "
            f"deceleration or maximum speed, and the limit is {MAX_VEHICLE_TYPES}"
        )
    return distinct_types
