"""The compass directions of arms, and the classification of turns."""

import math
from enum import IntEnum

DIRECTIONS = ("north", "east", "south", "west")

_MAX_STRAIGHT_ANGLE_RAD = math.radians(35)


class Turn(IntEnum):
    """The value is the sign of the heading change, which is positive anticlockwise."""

    RIGHT = -1
    STRAIGHT = 0
    LEFT = 1


def classify_turn(heading_change_rad: float) -> Turn:
    """Return the turn for an anticlockwise heading change, which is taken modulo 2 pi."""
    wrapped_rad = math.remainder(heading_change_rad, math.tau)
    if abs(wrapped_rad) < _MAX_STRAIGHT_ANGLE_RAD:
        return Turn.STRAIGHT
    return Turn.LEFT if wrapped_rad > 0 else Turn.RIGHT
