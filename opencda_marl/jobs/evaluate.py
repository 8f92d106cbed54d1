"""The `evaluate` command: runs a stored policy on evaluation traffic, and writes the results.

A run's primary evaluation is that of its best checkpoint, after training has finished, with the
trained settings. It is stored in `evaluation/`. No evaluation overwrites another.
"""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from opencda_marl.config.catalogue import PRETRAINED_DIRECTORY, locate_run
from opencda_marl.config.loader import load_profile
from opencda_marl.config.schema import Profile
from opencda_marl.config.yaml_files import dump_yaml
from opencda_marl.display import Display
from opencda_marl.evaluation.table import iter_summary_tables
from opencda_marl.jobs.evaluation_header import load_policy_and_build_header
from opencda_marl.jobs.sessions import open_session
from opencda_marl.parallel.resources import get_default_worker_count, get_fixed_worker_count
from opencda_marl.runs.directory import RunDirectory, check_creatable, read_json
from opencda_marl.runs.directory_selection import RUNS_DIRECTORY
from opencda_marl.runs.staging import StagedResult, reserve_directory, reserve_numbered_directory
from opencda_marl.runs.stored_fields import SummaryFields
from opencda_marl.runs.symlinks import check_symlinks
from opencda_marl.runs.traffic_inputs import TrafficInputs
from opencda_marl.training.session import Session
from sim_bridge.errors import InputError
from sim_bridge.io.files import write_text

EVALUATION_FILES = (
    "summary.json",
    "episodes.jsonl",
    "vehicles.csv",
    "trajectories.csv",
    "profile.yaml",
    "replay.json",
    "front.csv",
    "front.json",
    "swapped",
    "report.html",
)


def evaluate_run(
    run_path: Path,
    overrides: Mapping[str, Any] | None = None,
    output_directory: Path | None = None,
    *,
    checkpoint: str = "best",
    trajectories: bool = False,
    trust_plugins: bool = False,
    display: Display | None = None,
) -> dict[str, Any]:
    """Evaluate the run's "best" or "last" `checkpoint`, write the files and return the summary.

    The run's plug-ins are executed only with `trust_plugins`, or if `overrides` names them.
    """
    display = display or Display(quiet=True)
    run_directory = RunDirectory.open_existing(locate_run(run_path))
    profile = load_profile(run_directory.profile_file, overrides, trust_plugins=trust_plugins)
    requested_count = (overrides or {}).get("training.workers")
    worker_count = get_fixed_worker_count(profile) or requested_count or get_default_worker_count()
    session_context = open_session(profile, worker_count, display)
    if output_directory is not None:
        reservation = reserve_directory(output_directory, EVALUATION_FILES)
    elif run_directory.path.resolve() == PRETRAINED_DIRECTORY:
        base = RUNS_DIRECTORY / PRETRAINED_DIRECTORY.name
        reservation = reserve_numbered_directory(base, EVALUATION_FILES)
    else:
        check_creatable(run_directory.extra_evaluations_directory)
        if not trust_plugins:
            check_symlinks(
                run_directory.path,
                [run_directory.evaluation_directory, run_directory.extra_evaluations_directory],
            )
        with session_context as (session, traffic):
            return evaluate_into_run_directory(
                session, traffic, run_directory, display, checkpoint, trajectories
            )
    return _evaluate_into_reservation(
        reservation, session_context, run_directory, display, checkpoint, trajectories
    )


def evaluate_into_run_directory(
    session: Session,
    traffic: TrafficInputs,
    run_directory: RunDirectory,
    display: Display,
    checkpoint_name: str = "best",
    trajectories: bool = False,
) -> dict[str, Any]:
    """Evaluate into a subdirectory of `run_directory`, and return the summary.

    If the primary evaluation exists already, an identical result only adds missing files to it.
    Every other result gets a new directory in `evaluations/`.
    """
    profile = session.profile
    header = load_policy_and_build_header(session, traffic, run_directory, checkpoint_name)
    primary_directory = None
    if _is_primary_evaluation(header, profile, run_directory):
        primary_directory = run_directory.evaluation_directory
    base = run_directory.extra_evaluations_directory / checkpoint_name
    with reserve_numbered_directory(base, EVALUATION_FILES, primary_directory) as result:
        summary = _run_evaluation(session, result, header, trajectories, display)
        if primary_directory and _has_summary(primary_directory):
            # The two profiles may differ in settings that affect no result.
            result.merge_into(primary_directory, ignored_files=["profile.yaml"])
        is_primary = result.directory == primary_directory
        if profile.evaluation.report and not is_primary:
            _write_report(result.staging_directory)
    display.print_message(f"Evaluation: {result.directory}")
    if profile.evaluation.report:
        report_file = result.directory / "report.html"
        if is_primary:
            report_file = _write_report(run_directory.path)
        display.print_message(f"Report: {report_file}")
    return summary


def evaluate_before_training(
    session: Session, traffic: TrafficInputs, run_directory: RunDirectory, display: Display
) -> None:
    """Evaluate into `evaluation_before/`. The best checkpoint must contain the initial weights."""
    directory = run_directory.evaluation_before_directory
    if _has_summary(directory):
        return
    source = session.profile.training.init_from or "untrained weights, as there is no --init-from"
    display.print_message(f"Before training: {source}")
    with reserve_directory(directory, EVALUATION_FILES, discard_unfinished=True) as result:
        header = load_policy_and_build_header(session, traffic, run_directory, "best")
        _run_evaluation(session, result, header, trajectories=False, display=display)
    display.print_message(f"Evaluation: {directory}")


def has_primary_evaluation(profile: Profile, run_directory: RunDirectory) -> bool:
    """Return whether `evaluation/` has a summary, and a front if `evaluation.front` is set."""
    directory = run_directory.evaluation_directory
    is_front_missing = profile.evaluation.front and not (directory / "front.json").is_file()
    return _has_summary(directory) and not is_front_missing


def print_primary_evaluation(
    profile: Profile, run_directory: RunDirectory, display: Display
) -> dict[str, Any]:
    """Print and return the stored summary, and write the run's report if it is missing."""
    summary = read_json(run_directory.evaluation_directory / "summary.json", SummaryFields)
    display.print_message("The run is finished. This is its stored evaluation.")
    display.print_tables(*iter_summary_tables(summary))
    display.print_message(f"Evaluation: {run_directory.evaluation_directory}")
    if profile.evaluation.report and not (run_directory.path / "report.html").is_file():
        display.print_message(f"Report: {_write_report(run_directory.path)}")
    return summary


def _evaluate_into_reservation(
    reservation: AbstractContextManager[StagedResult],
    session_context: AbstractContextManager[tuple[Session, TrafficInputs]],
    run_directory: RunDirectory,
    display: Display,
    checkpoint_name: str,
    trajectories: bool,
) -> dict[str, Any]:
    """Evaluate into the directory of `reservation`, which is locked before the simulators start."""
    with reservation as result, session_context as (session, traffic):
        profile = session.profile
        header = load_policy_and_build_header(session, traffic, run_directory, checkpoint_name)
        protected_directories = [run_directory.evaluation_before_directory.resolve()]
        if not _is_primary_evaluation(header, profile, run_directory):
            protected_directories.append(run_directory.evaluation_directory.resolve())
        if result.directory.resolve() in protected_directories:
            raise InputError(
                f"{result.directory} is reserved for an evaluation with the trained settings; "
                f"use another --out"
            )
        summary = _run_evaluation(session, result, header, trajectories, display)
        if profile.evaluation.report:
            _write_report(result.staging_directory)
    display.print_message(f"Evaluation: {result.directory}")
    if profile.evaluation.report:
        display.print_message(f"Report: {result.directory / 'report.html'}")
    return summary


def _is_primary_evaluation(
    header: dict[str, Any], profile: Profile, run_directory: RunDirectory
) -> bool:
    is_unchanged = header["checkpoint"] in ("best", None) and not header["changed_settings"]
    return is_unchanged and run_directory.is_trained(profile)


def _run_evaluation(
    session: Session,
    result: StagedResult,
    header: dict[str, Any],
    trajectories: bool,
    display: Display,
) -> dict[str, Any]:
    """Run the episodes, write their files to the staging directory, and print the summary."""
    directory = result.staging_directory
    write_text(directory / "profile.yaml", dump_yaml(session.profile.to_stored_dict()))
    summary = session.evaluate_policy(directory, header, trajectories, display)
    display.print_tables(*iter_summary_tables(summary))
    _print_warnings(summary, session.profile, display)
    return summary


def _print_warnings(summary: dict[str, Any], profile: Profile, display: Display) -> None:
    requested = profile.evaluation
    if requested.episodes:
        is_short = summary["episodes"] < requested.episodes
    else:
        is_short = summary["overall"].get("vehicles", requested.vehicles) < requested.vehicles
    if is_short:
        display.print_message(
            f"The demand file has only {summary['episodes']} distinct episode(s) to evaluate."
        )
    if contact_count := summary.get("simulator_events", {}).get("contacts_without_collision"):
        display.print_message(
            f"CARLA's sensors reported a contact on {contact_count} trip(s) without a collision."
        )
    if summary["traffic_seen_in_training"]:
        display.print_message("This policy was trained on some of the evaluation traffic.")
    for description in summary["changed_settings"]:
        display.print_message(f"Changed since training: {description}")


def _has_summary(directory: Path) -> bool:
    return (directory / "summary.json").is_file()


def _write_report(directory: Path) -> Path:
    from opencda_marl.reports.report import write_report

    return write_report([directory])[0]
