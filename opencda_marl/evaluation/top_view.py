"""Renders top-down images of a junction and its vehicles, for TensorBoard and for reports."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from sim_bridge.arrays import Floats

COLLISION_COLOUR = "#ff2d2d"
_OBJECTIVE_COLOURS = np.array(
    [(255, 166, 20), (70, 175, 255), (40, 215, 140), (235, 130, 200), (245, 235, 90)]
)
_BACKGROUND_COLOUR = "#e9ede6"
_ASPHALT_COLOUR = "#3b4048"
_MARKING_COLOUR = "#8b919b"
# Lanes are drawn in passes of (inside the junction, colour, metres added to the lane width). The
# last pass covers all of the previous one except its edges, which remain as the lane markings.
_LANE_PASSES = (
    (True, _ASPHALT_COLOUR, 0.6),
    (False, _MARKING_COLOUR, 0.2),
    (False, _ASPHALT_COLOUR, -0.2),
)
_VISIBLE_APPROACH_M = 42.0
_COLLISION_MARKER_RADIUS_M = 3.5
_COLLISION_MARKER_WIDTH_M = 0.6
_SUPERSAMPLING_FACTOR = 2  # Pillow does not antialias, so images are drawn larger and reduced.
_UNIT_CORNERS = np.array([(1, 1), (1, -1), (-1, -1), (-1, 1)])


def compute_preference_colour(preference: Sequence[float]) -> str:
    """Return a blend of the objectives' colours, as `#rrggbb`.

    The weights are raised to the fourth power, so that 0.6 and 0.4 are visibly different.
    """
    weights = np.asarray(preference) ** 4
    colours = np.resize(_OBJECTIVE_COLOURS, (len(weights), 3))
    red, green, blue = (weights @ colours / weights.sum()).round().astype(int)
    return f"#{red:02x}{green:02x}{blue:02x}"


class TopViewRenderer:
    """Renders square images of `size_px` pixels, from the result of `build_road_geometry`."""

    def __init__(self, road_geometry: dict[str, Any], size_px: int) -> None:
        self.centre = road_geometry["centre"]
        self.half_extent_m = road_geometry["junction_m"] / 2 + _VISIBLE_APPROACH_M
        self._canvas_size_px = size_px * _SUPERSAMPLING_FACTOR
        self._pixels_per_m = self._canvas_size_px / (2 * self.half_extent_m)
        self._background = self._render_roads(road_geometry)

    def render_frame(
        self,
        snapshot: Sequence[Sequence[float]] = (),
        collision_points: Sequence[Sequence[float]] = (),
    ) -> Image.Image:
        """Return the roads with the vehicles of `snapshot`, and a ring at each collision's (x, y).

        A row of `snapshot` is x, y, the heading in degrees, length, width and the preference.
        """
        image = self._background.copy()
        canvas = ImageDraw.Draw(image)
        for x, y, heading_deg, length_m, width_m, *preference in snapshot:
            heading_rad = math.radians(heading_deg)
            cos, sin = math.cos(heading_rad), math.sin(heading_rad)
            offsets_m = _UNIT_CORNERS * (length_m / 2, width_m / 2)
            corners_m = offsets_m @ [(cos, sin), (-sin, cos)] + (x, y)
            canvas.polygon(self._to_pixels(corners_m), fill=compute_preference_colour(preference))
        for point_m in collision_points:
            canvas.circle(
                self._to_pixels(np.array(point_m)),
                radius=_COLLISION_MARKER_RADIUS_M * self._pixels_per_m,
                outline=COLLISION_COLOUR,
                width=math.ceil(_COLLISION_MARKER_WIDTH_M * self._pixels_per_m),
            )
        return image.reduce(_SUPERSAMPLING_FACTOR)

    def _render_roads(self, road_geometry: dict[str, Any]) -> Image.Image:
        image = Image.new("RGB", (self._canvas_size_px, self._canvas_size_px), _BACKGROUND_COLOUR)
        canvas = ImageDraw.Draw(image)
        for is_internal, colour, extra_width_m in _LANE_PASSES:
            width_px = round((road_geometry["lane_width_m"] + extra_width_m) * self._pixels_per_m)
            for lane in road_geometry["lanes"]:
                if lane["inside"] == is_internal:
                    points_px = self._to_pixels(np.array(lane["line"]))
                    canvas.line(points_px, fill=colour, width=width_px, joint="curve")
        return image

    def _to_pixels(self, points_m: Floats) -> list[float]:
        """Convert (..., 2) world coordinates to a flat list of pixel coordinates, with y down."""
        scale = (self._pixels_per_m, -self._pixels_per_m)
        points_px = (points_m - self.centre) * scale + self._canvas_size_px / 2
        return points_px.ravel().tolist()
