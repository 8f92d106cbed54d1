"""Runs netconvert, SUMO's network builder, and caches its output."""

import os
import subprocess
import tempfile
import xml.etree.ElementTree as ET
from collections.abc import Iterable, Mapping
from importlib.metadata import version
from pathlib import Path

import sumo

from sim_bridge.errors import InputError
from sim_bridge.io.files import compute_sha256, get_cached_file

_DEFAULT_OPTIONS = {
    "--no-turnarounds": "true",
    "--offset.disable-normalization": "true",
    "--junctions.internal-link-detail": "24",
    "--precision": "4",
    "--xml-validation": "never",
}
_MAX_REPORTED_ERRORS = 3
_OUTPUT_OPTION_BY_SUFFIX = {".net.xml": "--output-file", ".xodr": "--opendrive-output"}
_OUTPUT_FILE_NAME = "built"


def get_sumo_executable(name: str) -> str:
    """Return the path of a program of the pinned eclipse-sumo package, ignoring $SUMO_HOME."""
    return str(Path(sumo.SUMO_HOME, "bin", name))


def run_sumo_command(command: list[str], directory: str) -> subprocess.CompletedProcess[str]:
    """Run a program or tool of the installed SUMO in `directory`, and capture its output."""
    return subprocess.run(
        command,
        cwd=directory,
        env={**os.environ, "SUMO_HOME": sumo.SUMO_HOME},
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        check=False,
    )


def run_netconvert(
    inputs: Mapping[str, bytes],
    options: Mapping[str, str],
    source_name: str,
    suffix: str = ".net.xml",
) -> Path:
    """Return the cached output of netconvert, in the format that `suffix` selects.

    `inputs` maps each input option, such as `--node-files`, to the content of its file. If
    netconvert fails, raise an `InputError` that names `source_name`.
    """
    options = _DEFAULT_OPTIONS | dict(options)

    def write_output(target: Path) -> None:
        output_option = f"{_OUTPUT_OPTION_BY_SUFFIX[suffix]}={_OUTPUT_FILE_NAME}"
        command = [get_sumo_executable("netconvert"), output_option]
        command += [f"{option}={value}" for option, value in options.items()]
        with tempfile.TemporaryDirectory() as directory:
            for option, content in inputs.items():
                file_name = f"{option.strip('-')}.xml"
                Path(directory, file_name).write_bytes(content)
                command.append(f"{option}={file_name}")
            result = run_sumo_command(command, directory)
            if result.returncode != 0:
                errors = [line for line in result.stderr.splitlines() if line.startswith("Error")]
                cause = " ".join(errors[:_MAX_REPORTED_ERRORS]) or f"exit code {result.returncode}"
                raise InputError(f"netconvert could not build {source_name}: {cause}")
            # Parsing drops the header comment, whose timestamp would change the network's hash.
            ET.parse(Path(directory, _OUTPUT_FILE_NAME)).write(target, encoding="utf-8")

    hashes = {option: compute_sha256(content) for option, content in inputs.items()}
    return get_cached_file(f"{version('eclipse-sumo')} {hashes} {options}", suffix, write_output)


def export_opendrive(network_file: Path, origin: Iterable[float] = (0.0, 0.0)) -> str:
    """Return a SUMO network as an OpenDRIVE document, translated so that `origin` is at (0, 0)."""
    options = {
        f"--offset.{axis}": f"{-coordinate:f}"
        for axis, coordinate in zip("xy", origin, strict=True)
    }
    inputs = {"--sumo-net-file": network_file.read_bytes()}
    opendrive_file = run_netconvert(inputs, options, "the OpenDRIVE export", ".xodr")
    return opendrive_file.read_text(encoding="utf-8")
