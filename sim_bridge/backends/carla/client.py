"""Imports CARLA's Python client, which is an optional dependency."""

import platform
import sys
from typing import Any

from sim_bridge.errors import InputError


def import_carla() -> Any:
    """Return the `carla` module, or raise InputError with installation instructions."""
    try:
        import carla
    except ImportError as error:
        raise InputError(
            f"CARLA's client cannot be imported ({error}). {_get_install_hint()}"
        ) from None
    return carla


def _get_install_hint() -> str:
    system = (platform.system(), platform.machine())
    if system in (("Linux", "x86_64"), ("Windows", "AMD64")) and sys.version_info < (3, 13):
        return "Install the carla extra, in a checkout with: pip install -e '.[carla]'"
    return (
        f"It has no wheel for Python {platform.python_version()} on {' '.join(system)}; "
        f"use Python 3.10 to 3.12 on x86-64 Linux or Windows"
    )
