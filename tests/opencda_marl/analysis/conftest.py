"""A fixture that writes synthetic sweeps, so that the analysis is tested without simulation."""

import json
import shutil

import pytest

from opencda_marl.analysis.sources import read_results
from opencda_marl.config.layers import iter_dotted_items
from opencda_marl.config.loader import load_profile, load_profile_dict
from opencda_marl.config.yaml_files import dump_yaml
from opencda_marl.runs.traffic_inputs import TrafficInputs, build_task_label


class SweepWriter:
    """Writes copies of the cell `template_directory`, with other settings and success rates."""

    def __init__(self, directory, template_directory):
        self.directory = directory
        self._template_directory = template_directory
        self._cell_count = 0

    def add_cell(self, name, seed, success_rate, settings=None, varied=None, **summary_fields):
        """Write a finished cell, and return its directory: `cells/001`, `cells/002` and so on."""
        self._cell_count += 1
        cell = self.directory / "cells" / f"{self._cell_count:03}"
        cell.mkdir(parents=True)
        shutil.copy(self._template_directory / "run.json", cell)
        overrides = {"name": name, "seed": seed} | (settings or {}) | (varied or {})
        profile = load_profile(self._template_directory / "profile.yaml", overrides)
        (cell / "profile.yaml").write_text(dump_yaml(profile.to_stored_dict()))
        cell_fields = {
            "format_version": 1,
            "task": "",
            "varied": varied or {},
            "evaluations": {},
            "profile": profile.to_stored_dict(),
            "learns": True,
            "starting_weights": None,
        }
        (cell / "cell.json").write_text(json.dumps(cell_fields))
        self._write_evaluation(cell / "evaluation", profile, profile, success_rate, summary_fields)
        return cell

    def add_evaluation(self, cell, changes, success_rate, **summary_fields):
        """Write an evaluation under `cell/evaluations/`, and return its directory."""
        run_profile = load_profile(cell / "profile.yaml")
        directory = cell / "evaluations" / str(len(list(cell.glob("evaluations/*"))))
        profile = load_profile_dict(run_profile.to_dict(), changes)
        self._write_evaluation(directory, run_profile, profile, success_rate, summary_fields)
        return directory

    def list_methods_and_seeds(self):
        return [(result.method, result.seed) for result in read_results([self.directory])]

    def _write_evaluation(self, directory, run_profile, profile, success_rate, summary_fields):
        shutil.copytree(self._template_directory / "evaluation", directory)
        run_settings = dict(iter_dotted_items(run_profile.to_stored_dict()))
        settings = dict(iter_dotted_items(profile.to_stored_dict()))
        trained_with = {
            key: run_settings.get(key)
            for key in run_settings | settings
            if run_settings.get(key) != settings.get(key)
        }
        summary = json.loads((directory / "summary.json").read_text())
        summary |= {"profile": profile.name, "seed": profile.seed, "trained_with": trained_with}
        summary |= {"task": build_task_label(profile, TrafficInputs()), **summary_fields}
        summary["overall"]["success_rate"] = success_rate
        (directory / "summary.json").write_text(json.dumps(summary))
        (directory / "profile.yaml").write_text(dump_yaml(profile.to_stored_dict()))


@pytest.fixture
def sweep_writer(version_1_directory, tmp_path):
    template_directory = next(version_1_directory.glob("sweep/cells/marl*seed0*"))
    return SweepWriter(tmp_path / "sweep", template_directory)
