"""Converts stored `replay.json` files to data for the report's player, and to animated GIFs."""

import base64
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from opencda_marl.analysis.results import EvaluationResult
from opencda_marl.evaluation.top_view import (
    COLLISION_COLOUR,
    TopViewRenderer,
    compute_preference_colour,
)
from opencda_marl.runs.directory import read_json
from sim_bridge.arrays import Floats
from sim_bridge.io.files import replace_atomically

Replay = dict[str, Any]  # The content of `replay.json`.

_MAX_REPLAYS = 24
_COLLISION_MARKER_DURATION_S = 4.0

_PLAYER_SIZE_PX = 900
_PLAYER_PALETTE_SIZE = 32
_MAX_LEGEND_ENTRIES = 6

_GIF_SIZE_PX = 400
_GIF_PALETTE_SIZE = 96
_GIF_FRAME_INTERVAL_S = 0.2  # In simulated time.
_GIF_PLAYBACK_SPEED = 2


def read_replays(results: Sequence[EvaluationResult]) -> dict[str, Replay]:
    """Return the first seed's replay of each method, task and condition, by label.

    Evaluations under a run's own settings come first. At most `_MAX_REPLAYS` are returned.
    """
    files: dict[str, Path] = {}
    has_several_tasks = len({result.task for result in results}) > 1
    for result in sorted(results, key=lambda result: result.run_directory is None):
        file = result.directory / "replay.json"
        if file.is_file():
            parts = (result.method, result.task if has_several_tasks else "", result.condition)
            files.setdefault(", ".join(filter(None, parts)), file)
    return {label: read_json(file) for label, file in list(files.items())[:_MAX_REPLAYS]}


def get_replay_duration_s(replay: Replay) -> float:
    return max((vehicle["track"][-1][0] for vehicle in replay["vehicles"]), default=0.0)


def build_player_data(replays: Mapping[str, Replay]) -> dict[str, Any]:
    """Return the input of `templates/player.js`. Replays on equal roads share one background."""
    road_geometries: list[dict[str, Any]] = []
    player_replays = []
    for label, replay in replays.items():
        if replay["roads"] not in road_geometries:
            road_geometries.append(replay["roads"])
        player_replays.append(
            {
                "label": label,
                "backgroundIndex": road_geometries.index(replay["roads"]),
                "durationS": get_replay_duration_s(replay),
                "vehicles": [_build_player_vehicle(vehicle) for vehicle in replay["vehicles"]],
                "legend": _build_legend(replay),
            }
        )
    return {
        "replays": player_replays,
        "backgrounds": [_render_background(geometry) for geometry in road_geometries],
        "collisionMarker": {"colour": COLLISION_COLOUR, "durationS": _COLLISION_MARKER_DURATION_S},
    }


def _build_player_vehicle(vehicle: dict[str, Any]) -> dict[str, Any]:
    return {
        "size": vehicle["size"],
        "track": vehicle["track"],
        "colour": compute_preference_colour(vehicle["preference"]),
        "collided": vehicle["outcome"] == "collision",
    }


def _build_legend(replay: Replay) -> list[tuple[str, str]]:
    """Return a (label, colour) for each distinct preference, or each objective if too many."""
    objectives = replay["objectives"]
    distinct_preferences = {tuple(vehicle["preference"]) for vehicle in replay["vehicles"]}
    entries = {}
    for preference in sorted(distinct_preferences, reverse=True):
        weights = zip(objectives, preference, strict=True)
        entries[", ".join(f"{name} {weight:g}" for name, weight in weights)] = preference
    if len(entries) > _MAX_LEGEND_ENTRIES:
        entries = {
            f"mostly {name}": tuple(one_hot)
            for name, one_hot in zip(objectives, np.eye(len(objectives)), strict=True)
        }
        entries["equal weights"] = (1.0,) * len(objectives)
    return [(label, compute_preference_colour(preference)) for label, preference in entries.items()]


def _render_background(road_geometry: dict[str, Any]) -> dict[str, Any]:
    renderer = TopViewRenderer(road_geometry, _PLAYER_SIZE_PX)
    buffer = io.BytesIO()
    renderer.render_frame().quantize(_PLAYER_PALETTE_SIZE).save(buffer, "png")
    return {
        "imageUrl": f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}",
        "centre": renderer.centre,
        "halfExtentM": renderer.half_extent_m,
    }


def save_gif(replay: Replay, file: Path, start_s: float, end_s: float) -> None:
    """Write `replay` from `start_s` to `end_s`, clipped to its duration, as a looping GIF."""
    end_s = min(end_s, get_replay_duration_s(replay))
    start_s = min(start_s, end_s)
    frame_times_s = np.arange(start_s, end_s + _GIF_FRAME_INTERVAL_S / 2, _GIF_FRAME_INTERVAL_S)
    frames = _render_frames(replay, frame_times_s)
    # With a shared palette, each frame stores only the region that differs from the previous one.
    palette = _build_palette(frames[len(frames) // 2], replay)
    first_frame, *other_frames = (
        frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames
    )
    with replace_atomically(file) as temporary_file:
        first_frame.save(
            temporary_file,
            save_all=True,
            append_images=other_frames,
            duration=1000 * _GIF_FRAME_INTERVAL_S / _GIF_PLAYBACK_SPEED,
            loop=0,
        )


def _render_frames(replay: Replay, frame_times_s: Floats) -> list[Image.Image]:
    """Return an image for each of `frame_times_s`, interpolating the vehicles' tracks linearly."""
    snapshots: list[list[Sequence[float]]] = [[] for _ in frame_times_s]
    collision_points: list[list[Sequence[float]]] = [[] for _ in frame_times_s]
    for vehicle in replay["vehicles"]:
        times_s, x, y, heading_deg = np.array(vehicle["track"]).T
        columns = (x, y, np.unwrap(heading_deg, period=360))
        poses = np.column_stack([np.interp(frame_times_s, times_s, column) for column in columns])
        is_visible = (frame_times_s >= times_s[0]) & (frame_times_s <= times_s[-1])
        for index in np.flatnonzero(is_visible):
            snapshots[index].append([*poses[index], *vehicle["size"], *vehicle["preference"]])
        if vehicle["outcome"] == "collision":
            elapsed_s = frame_times_s - times_s[-1]
            is_marked = (elapsed_s >= 0) & (elapsed_s <= _COLLISION_MARKER_DURATION_S)
            for index in np.flatnonzero(is_marked):
                collision_points[index].append([x[-1], y[-1]])
    renderer = TopViewRenderer(replay["roads"], _GIF_SIZE_PX)
    return list(map(renderer.render_frame, snapshots, collision_points))


def _build_palette(frame: Image.Image, replay: Replay) -> Image.Image:
    """Return a palette image with the colours of `frame`, of every vehicle and of collisions."""
    vehicle_colours = dict.fromkeys(
        compute_preference_colour(vehicle["preference"]) for vehicle in replay["vehicles"]
    )
    image = frame.copy()
    canvas = ImageDraw.Draw(image)
    # `frame` may lack some of these colours, so each is painted over one row of its upper half.
    for row, colour in enumerate([COLLISION_COLOUR, *vehicle_colours][: frame.height // 2]):
        canvas.line((0, row, frame.width, row), colour)
    return image.quantize(_GIF_PALETTE_SIZE, Image.Quantize.MAXCOVERAGE)
