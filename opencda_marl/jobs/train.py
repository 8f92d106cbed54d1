"""The `run` command: trains or resumes a profile, and evaluates its best checkpoint.

Torch and the simulator are imported only after the settings are validated, so that an invalid
setting is reported immediately.
"""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from opencda_marl.config.schema import Profile
from opencda_marl.display import Display
from opencda_marl.evaluation.table import build_before_after_table, format_headline
from opencda_marl.jobs.evaluate import (
    evaluate_before_training,
    evaluate_into_run_directory,
    has_primary_evaluation,
    print_primary_evaluation,
)
from opencda_marl.jobs.sessions import open_session
from opencda_marl.parallel.resource_errors import convert_resource_errors
from opencda_marl.parallel.stop_signals import StoppedBySignal
from opencda_marl.runs.directory import RunDirectory, create_numbered_directory, read_json
from opencda_marl.runs.directory_selection import (
    check_run_directory,
    choose_run_directory,
    get_default_run_path,
)
from opencda_marl.runs.launch import (
    check_inputs_unchanged,
    get_initial_checkpoint,
    record_run_start,
    update_stored_paths,
)
from opencda_marl.runs.profile_resolution import resolve_profile
from opencda_marl.runs.stored_fields import SummaryFields
from opencda_marl.runs.symlinks import check_symlinks
from opencda_marl.runs.traffic_inputs import load_traffic_inputs
from opencda_marl.training.session import Session
from opencda_marl.training.tensorboard_server import serve_tensorboard
from sim_bridge.errors import DivergenceError, InputError, RunError, TableFullError

if TYPE_CHECKING:
    from opencda_marl.training.trainer import Trainer


def run_profile(
    profile: Profile,
    output_directory: Path | None = None,
    *,
    resume: bool = False,
    monitor: int | None = None,
    trust_plugins: bool = False,
    display: Display | None = None,
) -> dict[str, Any]:
    """Train `profile` in a run directory, evaluate the best checkpoint, and return the summary.

    `monitor` is the port of the TensorBoard server, or 0 for the first free port. With
    `trust_plugins`, a resume may write through symbolic links that point outside the run directory.
    """
    if monitor is not None and not profile.has_learning_agents:
        raise InputError(f"--monitor shows training, but {profile.name} has no learning vehicles")
    display = display or Display(quiet=True)
    run_directory = choose_run_directory(profile, output_directory, resume)
    check_run_directory(run_directory, resume)
    if run_directory.has_run_files() and not trust_plugins:
        check_symlinks(run_directory.path, run_directory.resume_output_paths)
    profile = resolve_profile(profile, run_directory)
    if run_directory.is_trained(profile) and has_primary_evaluation(profile, run_directory):
        return _resume_finished_run(profile, run_directory, display)

    initial_checkpoint = get_initial_checkpoint(profile, run_directory)
    with open_session(profile, profile.training.workers or 1, display) as (session, traffic):
        if profile.has_learning_agents:
            session.initialise_learner(initial_checkpoint)
        simulator = session.describe_simulator()
        # Created only now, so that a failed start-up leaves no empty directory.
        if output_directory is None and not resume:
            run_directory = RunDirectory(create_numbered_directory(get_default_run_path(profile)))
        with (
            run_directory.acquire_lock(),
            serve_tensorboard(run_directory.tensorboard_directory, monitor, display),
        ):
            # Checked again under the lock: another process may have written to it meanwhile.
            check_run_directory(run_directory, resume)
            check_inputs_unchanged(profile, run_directory, traffic)
            # The trainer reads the checkpoints, so a damaged one raises before any file changes.
            trainer = _create_trainer(session, run_directory)
            record_run_start(profile, run_directory, simulator, traffic)
            display.print_message(f"Run directory: {run_directory.path}")
            with _add_resume_hint(profile, run_directory, trust_plugins), convert_resource_errors():
                if trainer:
                    if resume:
                        position = f"{trainer.used_budget:,} {profile.budget.unit}"
                        display.print_message(f"Resuming at {position}")
                    if profile.evaluation.before_training and not trainer.used_budget:
                        trainer.save_initial_checkpoint()
                        evaluate_before_training(session, traffic, run_directory, display)
                    _train_with_progress_bar(trainer, profile, monitor is not None, display)
                summary = evaluate_into_run_directory(session, traffic, run_directory, display)
                _print_before_after_table(run_directory, summary, display)
                return summary


def _resume_finished_run(
    profile: Profile, run_directory: RunDirectory, display: Display
) -> dict[str, Any]:
    """Store the paths of moved input files, then print and return the stored summary."""
    with run_directory.acquire_lock():
        check_inputs_unchanged(profile, run_directory, load_traffic_inputs(profile))
        update_stored_paths(profile, run_directory)
        return print_primary_evaluation(profile, run_directory, display)


def _create_trainer(session: Session, run_directory: RunDirectory) -> "Trainer | None":
    """Return None if the profile has no learning vehicles."""
    if not session.profile.has_learning_agents:
        return None
    from opencda_marl.training.trainer import Trainer

    return Trainer(session, run_directory)


def _train_with_progress_bar(
    trainer: "Trainer", profile: Profile, log_images: bool, display: Display
) -> None:
    if profile.shaping_weights and not profile.MARL.learner_entry.tabular:
        weights = ", ".join(
            f"{name} {weight:g}" for name, weight in profile.shaping_weights.items()
        )
        display.print_message(f"Reward shaping in training: {weights}")
    amount, unit = profile.budget
    with display.track_training(amount, unit, trainer.used_budget) as set_completed:

        def report_progress(used_budget: int, validation_summary: dict[str, Any] | None) -> None:
            set_completed(used_budget)
            if validation_summary:
                headline = format_headline(validation_summary["overall"])
                display.print_message(f"{used_budget:>11,} {unit}, validation: {headline}")

        trainer.run_training(report_progress, log_images)


def _print_before_after_table(
    run_directory: RunDirectory, summary: dict[str, Any], display: Display
) -> None:
    before_file = run_directory.evaluation_before_directory / "summary.json"
    if before_file.is_file():
        summary_before = read_json(before_file, SummaryFields)
        display.print_tables(build_before_after_table(summary_before, summary))


@contextmanager
def _add_resume_hint(
    profile: Profile, run_directory: RunDirectory, trust_plugins: bool
) -> Iterator[None]:
    """If the block is stopped or fails, attach a note to the exception on how to continue."""
    try:
        yield
    except (StoppedBySignal, RunError) as error:
        path = shlex.quote(str(run_directory.path))
        hint = f"To continue, run again with --resume --out {path}"
        if profile.plugins or trust_plugins:
            hint += " --trust-plugins"
        if profile.uses_carla:
            hint += f" --carla {','.join(profile.carla.servers)}"
        if isinstance(error, TableFullError):
            hint += f" --set training.table_limit_mb={2 * profile.training.table_limit_mb:g}"
        if isinstance(error, DivergenceError):
            hint = "Start a new run with a lower learning_rate or reward_scale"
            if run_directory.best_checkpoint_directory.is_dir():
                hint += f"; --init-from {path} keeps the best weights so far"
        unit = profile.budget.unit
        used_budget = run_directory.read_manifest()[unit]
        error.__notes__ = [f"The run is saved at {used_budget:,} {unit}. {hint}"]
        raise
