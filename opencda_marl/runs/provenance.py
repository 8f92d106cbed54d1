"""A run's provenance: package versions, the code version, the git commit and input hashes."""

import hashlib
import json
import platform
import shutil
import subprocess
from collections.abc import Mapping
from functools import cache
from importlib.metadata import distribution, version
from pathlib import Path
from typing import Any

from opencda_marl.api.plugins import compute_plugin_hash
from opencda_marl.config.layers import iter_dotted_items
from opencda_marl.config.schema import Profile
from opencda_marl.runs.directory import RunDirectory, hash_profile
from opencda_marl.runs.traffic_inputs import TrafficInputs

_RECORDED_DISTRIBUTIONS = ("pcma-traffic", "torch", "numpy", "numba", "libsumo", "eclipse-sumo")
_SOURCE_ROOT = Path(__file__).resolve().parents[2]
_SOURCE_PACKAGES = ("opencda_marl", "sim_bridge")


def build_manifest(
    profile: Profile,
    simulator: dict[str, Any],
    traffic: TrafficInputs,
    inherit_episode_history: bool,
) -> dict[str, Any]:
    """Return the fields of `run.json` at the start of training.

    With `inherit_episode_history`, the episodes that the `training.init_from` run was trained on
    count as this run's training episodes too.
    """
    parent_manifest: dict[str, Any] = {}
    if inherit_episode_history and profile.training.init_from:
        parent_manifest = RunDirectory(Path(profile.training.init_from)).read_manifest()
    package_versions = {name: version(name) for name in _RECORDED_DISTRIBUTIONS}
    profile_hash = hash_profile(profile.to_stored_dict())
    return {
        "profile": profile.name,
        "backend": profile.backend_name,
        "seed": profile.seed,
        "versions": {"python": platform.python_version()} | package_versions,
        "simulator": simulator,
        **describe_code(),
        "hashes": {"profile": profile_hash} | compute_input_hashes(profile, traffic),
        **traffic.build_manifest_fields(parent_manifest),
        "decisions": 0,
        "episodes": 0,
        "vehicle_seconds": 0.0,
        "training_seconds": 0.0,
        "resumes": [],
    }


def compute_input_hashes(profile: Profile, traffic: TrafficInputs) -> dict[str, Any]:
    """Return the content hashes of the plug-ins (by file name), the network and the routes."""
    plugin_hashes: dict[str, str] = {}
    # Plug-ins in different directories may share a file name. The last one keeps the plain name,
    # and each earlier one gets one more apostrophe.
    for plugin in reversed(list(dict.fromkeys(profile.plugins))):
        name = Path(plugin).name
        while name in plugin_hashes:
            name += "'"
        plugin_hashes = {name: compute_plugin_hash(plugin)} | plugin_hashes
    return {
        "plugins": plugin_hashes,
        "network": traffic.network_hash,
        "routes": traffic.routes_hash,
    }


def find_changed_inputs(manifest: dict[str, Any], input_hashes: dict[str, Any]) -> list[str]:
    """Return the dotted keys at which `input_hashes` differs from the hashes in `manifest`."""
    stored = dict(iter_dotted_items(manifest["hashes"]))
    current = dict(iter_dotted_items(input_hashes))
    removed_plugins = [key for key in stored if key.startswith("plugins.") and key not in current]
    return [key for key in (*current, *removed_plugins) if stored.get(key) != current.get(key)]


def describe_code() -> dict[str, str | None]:
    """Return the fields that identify the running code in a manifest or a summary."""
    return {"code_version": get_code_version(), "git_commit": get_git_commit()}


@cache
def get_code_version() -> str:
    """Return the hash of the source files at the time of this process's first call."""
    return hash_source_tree(_SOURCE_ROOT)


def hash_source_tree(root: Path) -> str:
    """Hash the relative paths and the contents of both packages' modules under `root`.

    Line endings do not affect the result.
    """
    files_by_name = {
        file.relative_to(root).as_posix(): file
        for package in _SOURCE_PACKAGES
        for file in (root / package).rglob("*.py")
        if file.stem.isidentifier()
    }
    digest = hashlib.sha256()
    for name, file in sorted(files_by_name.items()):
        digest.update(b"\n".join([name.encode(), *file.read_bytes().splitlines(), b"\0"]))
    return digest.hexdigest()[:12]


@cache
def get_git_commit() -> str | None:
    """Return the checkout's commit (suffixed `-dirty` if edited), or the one that pip installed."""
    if (_SOURCE_ROOT / ".git").exists() and shutil.which("git"):
        command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        result = subprocess.run(
            command, cwd=_SOURCE_ROOT, capture_output=True, text=True, check=False
        )
        return result.stdout.strip() or None
    direct_url = json.loads(distribution("pcma-traffic").read_text("direct_url.json") or "{}")
    return direct_url.get("vcs_info", {}).get("commit_id")


def get_recorded_code_version(record: Mapping[str, Any]) -> str:
    """Return the code version of a manifest, a resume entry or a summary.

    The first release stored only the git commit, which is returned instead.
    """
    return record.get("code_version") or record.get("git_commit") or "unknown"


def list_training_code_versions(manifest: dict[str, Any]) -> list[str]:
    """Return the distinct code versions of a run's start and resumes, oldest first."""
    return list(dict.fromkeys(map(get_recorded_code_version, (manifest, *manifest["resumes"]))))
