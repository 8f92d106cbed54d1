"""Reads a `.sumocfg`: its input files, its time period and the options that affect the demand."""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from sim_bridge.errors import InputError
from sim_bridge.io import xml_files

MAX_TIME_S = 1e12

_ROOT_TAGS = ("configuration", "sumoConfiguration")
# The options that are read, each with the synonyms that sumo accepts for it.
_OPTION_SYNONYMS = {
    "net-file": ("net", "n"),
    "route-files": ("routes", "r"),
    "additional-files": ("additional", "a"),
    "begin": ("b",),
    "end": ("e",),
    "scale": (),
    "ignore-route-errors": (),
    "junction-taz": (),
}
# Numeric options of sumo's router, which duarouter accepts under the same names.
_ROUTING_OPTIONS = (
    "weights.minor-penalty",
    "weights.tls-penalty",
    "weights.turnaround-penalty",
    "weights.priority-factor",
    "mapmatch.distance",
)
_TRUE_VALUES = ("true", "t", "1", "yes", "on", "x")


@dataclass(frozen=True)
class SumoInputs:
    """The files and options of a `.sumocfg`. A bare network file has the defaults."""

    network: Path
    routes: tuple[Path, ...] = ()
    additional: tuple[Path, ...] = ()  # Read for demand and signal programmes.
    period_s: tuple[float, float] = (0.0, math.inf)  # The options `begin` and `end`.
    ignored: tuple[str, ...] = ()  # A sentence that lists the other options, if there are any.
    scale: float = 1.0
    ignore_route_errors: bool = False
    routing_options: tuple[str, ...] = ()  # Command-line arguments of duarouter.
    junction_taz: bool = False  # Whether `fromTaz` and `toTaz` may name a junction.


def parse_time_s(text: str) -> float:
    """Convert a SUMO time, which is seconds or `[days:]hours:minutes:seconds`, to seconds."""
    if not re.fullmatch(r"-?[\d.]+([eE][-+]?\d+)?|(\d+:)?\d+:\d+:[\d.]+", text.strip()):
        raise ValueError(
            f"'{text}' is not a time; expected seconds or [days:]hours:minutes:seconds"
        )
    values = map(float, reversed(text.split(":")))
    units_s = (1, 60, 3600, 86_400)
    time_s = sum(value * unit_s for value, unit_s in zip(values, units_s, strict=False))
    if abs(time_s) > MAX_TIME_S:
        raise ValueError(f"the time '{text}' is past the limit of {MAX_TIME_S:g} s")
    return time_s


def parse_number(name: str, text: str) -> float:
    """Return the value of the attribute or option `name`, which must be finite and not negative."""
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 <= value < math.inf:
        raise ValueError(f"{name} should be a number of 0 or more, not '{text}'")
    return value


def read_sumo_inputs(file: Path) -> SumoInputs:
    """Read a `.sumocfg` or `.cfg` file. A file with any other suffix is taken as the network."""
    if file.suffix.lower() not in (".sumocfg", ".cfg"):
        return SumoInputs(file)
    unread_options = _read_options(file)
    options = {
        name: unread_options.pop(spelling)
        for name, synonyms in _OPTION_SYNONYMS.items()
        for spelling in (name, *synonyms)
        if spelling in unread_options
    }
    network_files = _parse_file_list(options.get("net-file", ""), file.parent)
    if len(network_files) != 1:
        raise InputError(f"{file} must name one net-file, but names {len(network_files)}")
    try:
        begin_s = parse_time_s(options.get("begin", "0"))
        end_s = parse_time_s(options.get("end", "-1"))
        scale = parse_number("scale", options.get("scale", "1"))
        routing_options = tuple(
            f"--{name}={parse_number(name, unread_options.pop(name))}"
            for name in _ROUTING_OPTIONS
            if name in unread_options
        )
    except ValueError as error:
        raise InputError(f"{file}: {error}") from None
    additional_files = _parse_file_list(options.get("additional-files", ""), file.parent)
    # Route files are checked when they are read, because the scenario may replace them.
    for required_file in (*network_files, *additional_files):
        if not required_file.is_file():
            raise InputError(f"{file} names the file {required_file}, which does not exist")
    return SumoInputs(
        network=network_files[0],
        routes=_parse_file_list(options.get("route-files", ""), file.parent),
        additional=additional_files,
        period_s=(begin_s, end_s if end_s >= 0 else math.inf),
        ignored=(f"Options of {file.name}: {', '.join(unread_options)}",) if unread_options else (),
        scale=scale,
        ignore_route_errors=options.get("ignore-route-errors", "").lower() in _TRUE_VALUES,
        routing_options=routing_options,
        junction_taz=options.get("junction-taz", "").lower() in _TRUE_VALUES,
    )


def _read_options(file: Path) -> dict[str, str]:
    """Return the non-empty options by name. SUMO takes a value from `value`, `v` or the text."""
    root = xml_files.parse_xml(file, xml_files.read_bytes(file), _ROOT_TAGS, "a SUMO configuration")
    options = {}
    for element in root.iter():
        if value := element.get("value", element.get("v", element.text or "")).strip():
            options[element.tag] = value
    return options


def _parse_file_list(text: str, directory: Path) -> tuple[Path, ...]:
    """Split comma-separated file names, and resolve them against `directory`."""
    names = (name.strip() for name in text.replace("\\", "/").split(","))
    # SUMO saves a space in a file name as %20.
    return tuple(directory / unquote(name) for name in names if name)
