"""Schemas of a run's JSON files. Each lists the fields that a reader needs, and allows others."""

from functools import cache
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, FiniteFloat, TypeAdapter, ValidationError
from typing_extensions import NotRequired, TypedDict

from sim_bridge.errors import InputError

TENSOR_FILE_PATTERN = r"tensors-[0-9]+\.safetensors"
_Count = Annotated[int, Field(ge=0)]


class CodeFields(TypedDict):
    """The code that started or resumed a run."""

    code_version: NotRequired[str]
    git_commit: str | None


class HashFields(TypedDict):
    """`hashes` in `run.json`."""

    profile: str
    plugins: dict[str, str]


class ManifestFields(CodeFields):
    """`run.json`."""

    hashes: HashFields
    settings: NotRequired[dict[str, Any]]
    replayed_episodes: list[str]
    held_out_episodes: dict[str, list[str]]
    decisions: _Count
    episodes: _Count
    resumes: list[CodeFields]


class CheckpointFields(TypedDict):
    """Any `state.json`. The pattern of `tensors` rejects paths outside its directory."""

    serial: _Count
    tensors: Annotated[str, Field(pattern=f"^{TENSOR_FILE_PATTERN}$")]
    sha256: NotRequired[str]
    tables: NotRequired[dict[str, dict[str, _Count]]]


class TrainedCheckpointFields(TypedDict):
    """The `state.json` of the best or the last checkpoint."""

    decisions: _Count


class BestCheckpointFields(TrainedCheckpointFields):
    validation_failure_cost: NotRequired[float | None]
    validation_return: float | None


class ArchiveLengthFields(TypedDict):
    """The sizes in bytes of `metrics/episodes.jsonl` and `metrics/validation.jsonl`."""

    Episode: _Count
    Validation: _Count


class ProgressFields(TypedDict):
    next_episodes: Annotated[list[_Count], Field(min_length=1)]
    decisions: _Count
    validated_at: _Count
    episodes: _Count
    vehicle_seconds: float
    training_seconds: float
    archive_lengths: ArchiveLengthFields


class LastCheckpointFields(TrainedCheckpointFields):
    stopped: bool
    progress: ProgressFields


class SummaryBlockFields(TypedDict, total=False):
    """The metrics of a set of vehicles or episodes. Each task has a subset of them."""

    vehicles: _Count
    success_rate: FiniteFloat | None
    collision_rate: FiniteFloat | None
    timeout_rate: FiniteFloat | None
    near_miss_rate: FiniteFloat | None
    mean_delay_s: FiniteFloat | None
    throughput_vph: FiniteFloat | None
    intervention_rate: FiniteFloat | None
    commanded_decisions: _Count
    capture_rate: FiniteFloat | None
    mean_steps: FiniteFloat | None


class EpisodeFields(TypedDict):
    """A line of an evaluation's `episodes.jsonl`."""

    episode: _Count
    overall: SummaryBlockFields


class MetricsFields(TypedDict):
    """A line of a file in `metrics/`."""

    decisions: _Count
    overall: SummaryBlockFields


class SummaryFields(TypedDict):
    """Any `summary.json`."""

    episodes: _Count
    overall: SummaryBlockFields


class ResultFields(SummaryFields):
    """A `summary.json` that a report or a sweep's tables include."""

    profile: str
    task: str
    backend: str
    seed: _Count
    checkpoint: str | None
    checkpoint_decisions: _Count | None
    traffic_seen_in_training: bool


@cache
def _get_type_adapter(schema: type) -> TypeAdapter[Any]:
    return TypeAdapter(schema)


def check_fields(content: object, schema: type, source: Path | str) -> None:
    """Raise InputError if `content`, read from `source`, does not match the TypedDict `schema`."""
    try:
        _get_type_adapter(schema).validate_python(content, strict=True)
    except ValidationError as error:
        first_error = error.errors()[0]
        key = ".".join(map(str, first_error["loc"]))
        cause = f"{key}: {first_error['msg']}" if key else first_error["msg"]
        raise InputError(f"{source} is damaged: {cause}") from None
