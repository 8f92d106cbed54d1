"""The `export-tables` command: writes a tabular run's Q-tables as CSV files."""

from pathlib import Path

from opencda_marl.runs.directory import RunDirectory
from opencda_marl.runs.symlinks import check_symlinks
from opencda_marl.tabular.export import export_run_tables


def export_tables(
    run_path: Path,
    output_directory: Path | None = None,
    checkpoint: str = "best",
    *,
    trust_plugins: bool = False,
) -> list[Path]:
    """Write one CSV file per Q-table, by default in the run's `tables/`, and return their paths."""
    run_directory = RunDirectory.open_existing(run_path)
    if output_directory is None and not trust_plugins:
        check_symlinks(run_directory.path, [run_directory.tables_directory])
    return export_run_tables(run_directory, checkpoint, output_directory)
