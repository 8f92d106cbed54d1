"""Implements the `report` command: a self-contained HTML page, and optional PDF and GIF files."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from opencda_marl.analysis.results import (
    EvaluationResult,
    format_scope,
    group_results,
    truncate_code_version,
)
from opencda_marl.analysis.settings import split_task_name
from opencda_marl.analysis.sources import read_results
from opencda_marl.reports import charts
from opencda_marl.reports.replays import (
    Replay,
    build_player_data,
    get_replay_duration_s,
    read_replays,
    save_gif,
)
from opencda_marl.reports.sections.base import Section
from opencda_marl.reports.sections.front import build_front_section
from opencda_marl.reports.sections.learning import build_learning_section
from opencda_marl.reports.sections.outcomes import build_outcomes_section
from opencda_marl.reports.sections.preferences import build_group_section, build_shift_section
from opencda_marl.runs.directory import check_creatable
from opencda_marl.runs.symlinks import check_symlinks
from sim_bridge.errors import InputError
from sim_bridge.io.files import compute_sha256, replace_atomically, write_text

SectionsByScope = dict[tuple[str, str], list[Section]]  # A scope is a (task, condition).

# In page order. A builder returns None if the results have no data for its section.
_SECTION_BUILDERS = (
    build_outcomes_section,
    build_learning_section,
    build_group_section,
    build_shift_section,
    build_front_section,
)
# Matches the stems that `_save_pdfs` writes, so that it deletes no file of the user's.
_GENERATED_STEM_PATTERN = re.compile(
    r"([0-9a-f]{6}-){0,2}((outcomes|learning|groups|shift)-\w+|front(-\d+-\w+)?)"
)
_MAX_GIF_LABEL_LENGTH = 100


def write_report(
    directories: Sequence[Path],
    save_pdfs: bool = False,
    gif_range_s: tuple[float, float] | None = None,
    *,
    trust_links: bool = False,
) -> list[Path]:
    """Write a report on `directories` into the first of them, and return the written files.

    Each directory is a sweep, a run or an evaluation. `gif_range_s` is the (start, end) of the
    replays to save as GIFs. `trust_links` allows `figures/` to be a symlink to another location.
    """
    results = read_results(directories)
    output_directory = directories[0]
    figures_directory = output_directory / "figures"
    check_creatable(output_directory)
    if (save_pdfs or gif_range_s) and not trust_links:
        check_symlinks(output_directory, [figures_directory])
    replays = read_replays(results)
    if gif_range_s:
        start_s, _ = gif_range_s
        if not any(get_replay_duration_s(replay) > start_s for replay in replays.values()):
            raise InputError(f"--gif: no evaluation has a replay longer than FROM, {start_s:g} s")

    report_file = output_directory / "report.html"
    files = [report_file]
    with charts.use_report_style():
        sections = _build_sections(results)
        title = output_directory.resolve().name
        write_text(report_file, _render_page(title, results, sections, replays))
        if save_pdfs:
            files += _save_pdfs(figures_directory, sections)
    if gif_range_s:
        files += _save_gifs(figures_directory, replays, *gif_range_s)
    return files


def _build_sections(results: Sequence[EvaluationResult]) -> SectionsByScope:
    return {
        scope: [section for builder in _SECTION_BUILDERS if (section := builder(methods))]
        for scope, methods in group_results(results).items()
    }


def _render_page(
    title: str,
    results: Sequence[EvaluationResult],
    sections: SectionsByScope,
    replays: Mapping[str, Replay],
) -> str:
    environment = Environment(
        loader=PackageLoader("opencda_marl.reports"), autoescape=True, undefined=StrictUndefined
    )
    environment.globals["format_scope"] = format_scope
    environment.filters["svg"] = charts.render_svg
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    code_versions = dict.fromkeys(
        truncate_code_version(version) for result in results for version in result.code_versions
    )
    return environment.get_template("report.html").render(
        title=title,
        results=results,
        sections_by_scope=sections,
        code_versions=code_versions,
        player=build_player_data(replays),
    )


def _save_pdfs(directory: Path, sections_by_scope: SectionsByScope) -> list[Path]:
    """Replace the charts of the previous report in `directory`, and return the new files.

    A file name is prefixed with the task's hash if there are several tasks, and with the hash of
    the condition if there is one.
    """
    for previous_file in directory.glob("*.pdf"):
        if _GENERATED_STEM_PATTERN.fullmatch(previous_file.stem):
            previous_file.unlink()
    files = []
    has_several_tasks = len({task for task, _ in sections_by_scope}) > 1
    for (task, condition), sections in sections_by_scope.items():
        prefix = f"{split_task_name(task)[1]}-" if has_several_tasks else ""
        if condition:
            prefix += f"{compute_sha256(condition)[:6]}-"
        for section in sections:
            for stem, figure in section.figures.items():
                file = directory / f"{prefix}{stem}.pdf"
                with replace_atomically(file) as temporary_file:
                    figure.savefig(temporary_file, metadata={"CreationDate": None})
                files.append(file)
    return files


def _save_gifs(
    directory: Path, replays: Mapping[str, Replay], start_s: float, end_s: float
) -> list[Path]:
    files = []
    for number, (label, replay) in enumerate(replays.items(), start=1):
        slug = "-".join(re.findall(r"\w+", label, flags=re.ASCII))[:_MAX_GIF_LABEL_LENGTH]
        file = directory / (f"replay-{number}-{slug}.gif" if len(replays) > 1 else "replay.gif")
        save_gif(replay, file, start_s, end_s)
        files.append(file)
    return files
