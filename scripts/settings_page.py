"""Generates docs/settings.md from the schema. A test fails when the page is out of date."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from opencda_marl.api.learners import LEARNERS
from opencda_marl.config.component_blocks import COMPONENT_KINDS
from opencda_marl.config.messages import iter_schema_fields
from opencda_marl.config.schema import Profile

PAGE_FILE = Path(__file__).resolve().parent.parent / "docs" / "settings.md"

_INTRODUCTION = """\
# Settings

This page lists every setting with its default. Set one in a [profile](profiles.md), which is a YAML
file, or override it for one command with `--set KEY=VALUE`. A dot in a key stands for one level of
nesting in YAML, and the value is YAML too:

```console
$ pcma-traffic record --profile marl/intersection/mappo --out traffic.csv \\
    --set scenario.demand_vph=1800
Recorded 1 episode(s) in traffic.csv
```

An empty default means that the key is unset. The suffix of a key gives its unit: `_s` seconds, `_m`
metres, `_mps` m/s, `_mps2` m/s², `_deg` degrees and `_vph` vehicles per hour.
`scripts/settings_page.py` generates this page from the schema.
"""

# Maps each top-level block to its heading and introduction. "" stands for keys outside any block.
_SECTIONS = {
    "": ("General", "These keys are at the top level of a profile."),
    "scenario": (
        "Scenario",
        "A scenario defines the roads, the traffic demand, the vehicles and the timing. The file\n"
        "that `scenario.name` selects provides the roads and the demand. See [The task](task.md)\n"
        "and [networks](networks.md).",
    ),
    "agents": (
        "Agents",
        "These keys assign a controller, a path and a [preference](profiles.md#preferences) to\n"
        "each vehicle. A preference is a list of weights, one per objective.",
    ),
    "MARL": (
        "Rewards and observations",
        "The block `MARL` (multi-agent reinforcement learning) selects the learner and defines\n"
        "its input. A reward component is one term of the reward, and an objective is a sum of\n"
        "weighted components. See [The task](task.md).",
    ),
    "training": (
        "Training",
        "A validation tests the current policy during training, on separate traffic, to select\n"
        "the best checkpoint. See [Runs](runs.md).",
    ),
    "evaluation": (
        "Evaluation",
        "An evaluation measures a checkpoint after training. The front shows the trade-off\n"
        "between objectives: see [preferences](preferences.md).",
    ),
    "carla": (
        "CARLA",
        "These keys apply to the backends `carla` and `cosim`: see [CARLA](carla.md).",
    ),
    "pursuit": ("Pursuit", "These keys apply to `task: pursuit`, a [grid world](tabular.md)."),
}

_NEURAL_INTRODUCTION = """\
These keys go in the block `MARL.<algorithm>`, as in `MARL.pcmasac.gamma`. A key has several rows
if its default or meaning depends on the learner. `team_mean` is a value of
`MARL.reward_aggregation`. [Learners](learners.md) explains the algorithms, and the raw, shifted
and effective preferences."""
_TABULAR_INTRODUCTION = (
    "These keys also go in `MARL.<algorithm>`: see [tabular learners](tabular.md)."
)


def _iter_documented_fields(schema: type[BaseModel]) -> Iterator[tuple[str, FieldInfo]]:
    return ((key, field) for key, field in iter_schema_fields(schema) if field.description)


def _format_default(field: FieldInfo) -> str:
    if field.is_required() or field.default_factory or field.default in (None, ""):
        return ""
    text = field.default if isinstance(field.default, str) else json.dumps(field.default)
    return f"`{text}`"


def _format_description(field: FieldInfo) -> str:
    """Return the field's description, followed by its valid values if it is an enumeration."""
    choices = [
        f"`{choice}`"
        for field_type in (field.annotation, *get_args(field.annotation))
        if get_origin(field_type) is Literal
        for choice in get_args(field_type)
    ]
    suffix = f". Values: {', '.join(choices)}" if len(choices) > 1 else ""
    return f"{field.description}{suffix}"


def _render_section(
    heading: str, introduction: str, columns: list[str], rows: Iterable[list[str]]
) -> str:
    table = [f"| {' | '.join(row)} |" for row in (columns, ["---"] * len(columns), *rows)]
    return "\n".join([f"## {heading}", "", introduction, "", *table, ""])


def _iter_profile_fields() -> Iterator[tuple[str, FieldInfo]]:
    """Yield the fields of `Profile`, each followed by the component blocks under its key."""
    registries = {kind.blocks_key: kind.registry for kind in COMPONENT_KINDS}
    for key, field in _iter_documented_fields(Profile):
        yield key, field
        for name, entry in registries[key].items() if key in registries else ():
            if entry.settings:
                for block_key, block_field in _iter_documented_fields(entry.settings):
                    yield f"{key}.{name}.{block_key}", block_field


def _render_profile_sections() -> Iterator[str]:
    rows_by_block: dict[str, list[list[str]]] = {}
    for key, field in _iter_profile_fields():
        block = key.partition(".")[0] if "." in key else ""
        row = [f"`{key}`", _format_default(field), _format_description(field)]
        rows_by_block.setdefault(block, []).append(row)
    for block, rows in rows_by_block.items():
        yield _render_section(*_SECTIONS[block], ["Key", "Default", "Description"], rows)


def _render_learner_section(heading: str, introduction: str, *, tabular: bool) -> str:
    """Render one row per distinct key, default and description, with the learners that have it."""
    entries = {name: entry for name, entry in LEARNERS.items() if entry.tabular == tabular}
    learners_by_setting: dict[tuple[str, str, str], list[str]] = {}
    for name, entry in entries.items():
        for key, field in _iter_documented_fields(entry.settings):
            setting = (key, _format_default(field), _format_description(field))
            learners_by_setting.setdefault(setting, []).append(name)
    rows = [
        [
            f"`{key}`",
            default,
            "all built-in" if names == list(entries) else ", ".join(names),
            description,
        ]
        for (key, default, description), names in sorted(learners_by_setting.items())
    ]
    columns = ["Key", "Default", "Learners", "Description"]
    return _render_section(heading, introduction, columns, rows)


def render_page() -> str:
    sections = [
        _INTRODUCTION,
        *_render_profile_sections(),
        _render_learner_section("Learners", _NEURAL_INTRODUCTION, tabular=False),
        _render_learner_section("Tabular learners", _TABULAR_INTRODUCTION, tabular=True),
    ]
    return "\n".join(sections)


if __name__ == "__main__":
    PAGE_FILE.write_text(render_page(), encoding="utf-8", newline="\n")
