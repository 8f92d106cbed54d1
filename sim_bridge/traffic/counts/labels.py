"""Parses the labels of approaches, turns and vehicle classes in a count sheet.

A side is the compass direction of an arm, seen from the junction. A direction of travel names the
opposite side for an approach: northbound traffic enters from the south.
"""

import re
from collections.abc import Mapping

from sim_bridge.dynamics.vehicle_types import CLASS_DEFAULTS, VehicleType
from sim_bridge.io.csv_reader import normalise_label
from sim_bridge.roads.layout import Layout
from sim_bridge.roads.turns import DIRECTIONS


def index_aliases(aliases: Mapping[str, str]) -> dict[str, str]:
    """Map each key, and each of the space-separated aliases in its value, to that key."""
    return {alias: name for name, text in aliases.items() for alias in (name, *text.split())}


# Maps a label to its canonical turn name.
TURNS = index_aliases(
    {
        "left": "l lt left_turn left_turns turn_left",
        "straight": "t th thr thru through ahead straight_on straight_ahead",
        "right": "r rt right_turn right_turns turn_right",
        "u_turn": "u ut uturn uturns u_turns",
    }
)
# Maps a label to a SUMO `vClass`, or to `car`, which selects `scenario.vehicle`.
VEHICLE_CLASSES = index_aliases(
    dict.fromkeys(CLASS_DEFAULTS, "")
    | {"car": "cars", "bus": "buses", "truck": "trucks"}
    | {"motorcycle": "motorcycles motor_cycle motor_cycles motorbike motorbikes"}
    | {"taxi": "taxis", "coach": "coaches", "moped": "mopeds", "delivery": "van vans"}
)

# These patterns match the output of `normalise_label`: lower-case words joined by underscores.
_SIDE = "|".join(DIRECTIONS)
_TRAVEL_DIRECTION = rf"(?:{_SIDE})_?bound|[nesw]_?b"
_NAMED_ARM = rf"from_(?:the_)?({_SIDE})|({_SIDE})_(?:leg|arm|approach)"
_TURN = "|".join(TURNS)
_MOVEMENT_PATTERN = re.compile(
    rf"(?:({_TRAVEL_DIRECTION})_?|((?:from_)?(?:{_SIDE})\d?(?:_leg|_arm)?)_)({_TURN})"
)
_NON_MOTOR_PATTERN = re.compile(
    r"(^|(?<!motor)_)([nesw]b)?(peds?|pedestrians?|bikes?|bicycles?|cycles?|cyclists?|crosswalks?)"
    r"(_|$)|^[nesw]b_?p$"
)
_SUMMARY_PATTERN = re.compile(
    r"(^|_)((sub|[nesw]b)?totals?|sum|phf|average|avg|percent(age)?)(_|$)"
)


def is_non_motor(text: str) -> bool:
    """Return whether `text` labels pedestrians or bicycles."""
    return bool(_NON_MOTOR_PATTERN.search(normalise_label(text)))


def is_summary(text: str) -> bool:
    """Return whether `text` labels a total, an average, a percentage or a peak hour factor."""
    return "%" in text or bool(_SUMMARY_PATTERN.search(normalise_label(text)))


def split_movement(text: str) -> tuple[str, str] | None:
    """Return the approach and the turn of a label such as `NBL` or `Northbound Left`."""
    match = _MOVEMENT_PATTERN.fullmatch(normalise_label(text))
    return (match[1] or match[2], TURNS[match[3]]) if match else None


def parse_travel_direction(text: str) -> str | None:
    """Return the direction of travel in a label such as `SB` or `Main St Southbound`."""
    matches = re.findall(rf"(?<![^_])(?:{_TRAVEL_DIRECTION})(?![^_])", normalise_label(text))
    directions = {side for side in DIRECTIONS for match in matches if side[0] == match[0]}
    return directions.pop() if len(directions) == 1 else None


def parse_side(text: str, is_entry: bool) -> str | None:
    """Return the side that a label such as `N`, `From North` or `SB` names, or None.

    `is_entry` selects whether a direction of travel refers to an approach or to an exit.
    """
    if travel_direction := parse_travel_direction(text):
        quarter_turns = 2 if is_entry else 0
        return DIRECTIONS[(DIRECTIONS.index(travel_direction) + quarter_turns) % 4]
    label = normalise_label(text)
    if match := re.search(rf"(?<![^_])(?:{_NAMED_ARM})$", label):
        return match[1] or match[2]
    return next((side for side in DIRECTIONS if label in (side, side[0])), None)


def parse_vehicle_class(text: str) -> str:
    """Return the vehicle class that `text` labels. A blank cell gives `car`."""
    label = normalise_label(text) or "car"
    if label not in VEHICLE_CLASSES:
        raise ValueError(
            f"the type '{text}' is unknown; valid types are car, {', '.join(CLASS_DEFAULTS)}"
        )
    return VEHICLE_CLASSES[label]


def get_vehicle_type(vehicle_class: str) -> VehicleType | None:
    """Return SUMO's defaults for `vehicle_class`; for `car`, None selects `scenario.vehicle`."""
    return None if vehicle_class == "car" else CLASS_DEFAULTS[vehicle_class]


def find_movement(
    layout: Layout, approach_label: str, exit_label: str, turn_label: str
) -> tuple[int, int]:
    """Return the indices of the entry and exit arms. `exit_label` overrides `turn_label`."""
    entry_arm = _find_arm(layout, approach_label, is_entry=True)
    entry_name = layout.arms[entry_arm].name
    if exit_label:
        movement = entry_arm, _find_arm(layout, exit_label, is_entry=False)
        if movement not in layout.legal_paths:
            raise ValueError(f"the exit '{exit_label}' cannot be reached from the {entry_name} arm")
        return movement
    turn = TURNS.get(normalise_label(turn_label))
    if turn is None:
        raise ValueError(
            f"the turn '{turn_label}' is unknown; valid turns are left, straight, right, u_turn"
        )
    movements = [
        movement
        for movement in layout.legal_paths
        if movement[0] == entry_arm and _get_turn_name(layout, movement) == turn
    ]
    if not movements:
        raise ValueError(
            f"'{approach_label}' enters by the {entry_name} arm, which has no {turn} movement in "
            f"{layout.name}; remove this count, or use a network that has the movement"
        )
    if len(movements) > 1:
        exit_names = ", ".join(layout.arms[exit_arm].name for _, exit_arm in movements)
        raise ValueError(
            f"the {turn} movement from the {entry_name} arm has several exits, {exit_names}; "
            f"specify the exit in a column 'to'"
        )
    return movements[0]


def _get_turn_name(layout: Layout, movement: tuple[int, int]) -> str:
    entry_arm, exit_arm = movement
    if entry_arm == exit_arm:
        return "u_turn"
    return layout.paths[layout.legal_paths[movement][0]].turn.name.lower()


def _find_arm(layout: Layout, text: str, is_entry: bool) -> int:
    """Return the index of the arm that `text` names, by edge id, arm name or side."""
    for index, arm in enumerate(layout.arms):
        if text in (arm.entry_edges if is_entry else arm.exit_edges):
            return index
    arm_names = [arm.name for arm in layout.arms]
    for name in (normalise_label(text).replace("_", ""), parse_side(text, is_entry)):
        if name in arm_names:
            return arm_names.index(name)
    raise ValueError(
        f"'{text}' is neither an arm nor an {'entry' if is_entry else 'exit'} edge; valid arms "
        f"are {', '.join(arm_names)}"
    )
