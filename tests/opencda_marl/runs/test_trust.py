"""Without --trust-plugins, a stored run executes no code and causes no write outside itself."""

import os
import subprocess
import sys

import pytest

from opencda_marl.api.backends import BACKENDS
from opencda_marl.config.loader import is_stored_profile, load_profile
from opencda_marl.envs import parallel_env
from opencda_marl.jobs.evaluate import evaluate_run
from opencda_marl.jobs.export_tables import export_tables
from opencda_marl.jobs.train import run_profile
from opencda_marl.runs.directory import RunDirectory
from opencda_marl.tabular.session import TabularSession
from sim_bridge.errors import InputError, RunError
from tests.stored_runs import edit_json, read_tree, replace_text, run_cli
from tests.support import ROOT

# Creates `<its file name>.executed` when it is executed.
MARKER_PLUGIN = "open(__file__ + '.executed', 'w').close()\n"
BACKEND_PLUGIN = """
from opencda_marl.api.backends import BACKENDS, BackendEntry

BACKENDS.register("lab", BackendEntry("sim_bridge.backends.sumo.backend:SumoBackend"))
"""

requires_symlinks = pytest.mark.skipif(os.name != "posix", reason="creates symbolic links")


@pytest.fixture
def plugin_run(load_pursuit_profile, tmp_path):
    """A run whose plug-in has moved to `tmp_path/plugin.py`, and was not executed from there."""
    original_file = tmp_path / "original/plugin.py"
    original_file.parent.mkdir()
    original_file.write_text(MARKER_PLUGIN)
    run_profile(load_pursuit_profile({"plugins": [str(original_file)]}), tmp_path / "run")
    original_file.rename(tmp_path / "plugin.py")
    return tmp_path / "run"


@pytest.mark.parametrize("command", [["evaluate"], ["run", "--resume", "--out"]])
@pytest.mark.parametrize("reference", ["file", "module", "extends"])
def test_stored_plugin_requires_trust(command, reference, pursuit_run, monkeypatch, capsys):
    module_name = f"plugin_{reference}_{command[0]}"
    (pursuit_run / f"{module_name}.py").write_text(MARKER_PLUGIN)
    (pursuit_run / "base.yaml").write_text(f"plugins: [{module_name}.py]")
    monkeypatch.syspath_prepend(pursuit_run)
    profile_line = {
        "file": f"plugins: [{module_name}.py]",
        "module": f"plugins: [{module_name}]",
        "extends": "extends: base.yaml",
    }[reference]
    replace_text(pursuit_run / "profile.yaml", "plugins: []", profile_line)
    assert run_cli(*command, pursuit_run) == 2
    message = capsys.readouterr().err
    assert module_name in message
    assert "--trust-plugins" in message
    assert not list(pursuit_run.glob("*.executed"))
    run_cli(*command, pursuit_run, "--trust-plugins")
    assert list(pursuit_run.glob("*.executed"))


def test_data_only_commands_execute_no_plugin(plugin_run, load_pursuit_profile, tmp_path):
    settings = load_profile(plugin_run / "profile.yaml", {"plugins": []}).to_stored_dict()
    RunDirectory(plugin_run).write_profile(settings | {"plugins": [str(tmp_path / "plugin.py")]})
    assert run_cli("export-tables", plugin_run) == 0
    assert run_cli("report", plugin_run) == 0
    run_profile(load_pursuit_profile({"training.init_from": str(plugin_run)}), tmp_path / "child")
    summary = evaluate_run(plugin_run, {"plugins": []})
    assert summary["changed_settings"] == ["plugins.plugin.py has changed"]
    assert not (tmp_path / "plugin.py.executed").exists()


def test_override_supplies_new_path_of_moved_plugin(plugin_run, tmp_path, capsys):
    assert run_cli("evaluate", plugin_run, "--trust-plugins") == 2
    assert "if it has moved" in capsys.readouterr().err
    override = f"--set=plugins={tmp_path / 'plugin.py'}"
    assert run_cli("run", "--resume", "--out", plugin_run, override) == 0
    assert evaluate_run(plugin_run, trust_plugins=True)["changed_settings"] == []
    assert not (plugin_run / "evaluations").exists()


def test_profile_option_implies_trust(plugin_run, tmp_path):
    profile_file = plugin_run / "profile.yaml"
    replace_text(profile_file, "original/plugin.py", "plugin.py")
    assert is_stored_profile(profile_file)
    assert run_cli("run", "--profile", profile_file, "--out", tmp_path / "repeated") == 0
    assert (tmp_path / "plugin.py.executed").exists()


def test_resume_hint_includes_trust_option(load_pursuit_profile, tmp_path, monkeypatch):
    def raise_run_error(*_):
        raise RunError("the simulator failed")

    plugin_file = tmp_path / "plugin.py"
    plugin_file.write_text("")
    monkeypatch.setattr(TabularSession, "collect_batches", raise_run_error)
    with pytest.raises(RunError) as raised:
        run_profile(load_pursuit_profile({"plugins": [str(plugin_file)]}), tmp_path / "a run")
    assert raised.value.__notes__[0].endswith(f"--out '{tmp_path / 'a run'}' --trust-plugins")


@requires_symlinks
@pytest.mark.parametrize(
    ("command", "link_name"),
    [
        (["run", "--resume", "--out"], "checkpoints/last"),
        (["run", "--resume", "--out"], "metrics/episodes.jsonl"),
        (["evaluate"], "evaluation"),
    ],
)
def test_external_symlink_requires_trust(command, link_name, pursuit_run, tmp_path, capsys):
    link = pursuit_run / link_name
    target = link.rename(tmp_path / "outside")
    link.symlink_to(target)
    assert run_cli(*command, pursuit_run) == 2
    assert f"{link} -> {target}" in capsys.readouterr().err
    assert run_cli(*command, pursuit_run, "--trust-plugins") == 0


@requires_symlinks
def test_symlinked_figures_directory_requires_trust(pursuit_run, tmp_path, capsys):
    target = tmp_path / "paper"
    target.mkdir()
    figure_file = target / "outcomes-success_rate.pdf"
    figure_file.write_text("another study")
    (pursuit_run / "figures").symlink_to(target)
    assert run_cli("report", pursuit_run, "--pdf") == 2
    assert f"{pursuit_run / 'figures'} -> {target}" in capsys.readouterr().err
    assert figure_file.read_text() == "another study"
    assert run_cli("report", pursuit_run, "--pdf", "--trust-plugins") == 0
    assert (target / "learning-capture_rate.pdf").is_file()


def test_names_in_checkpoint_state_cannot_traverse_directories(pursuit_run, tmp_path, capsys):
    def rename_tables(state):
        state["tables"] = {"../" * 5 + name: table for name, table in state["tables"].items()}

    state_file = pursuit_run / "checkpoints/best/state.json"
    edit_json(state_file, rename_tables)
    files = export_tables(pursuit_run)
    assert {file.resolve().parent for file in files} == {pursuit_run / "tables/best"}
    assert len(read_tree(pursuit_run / "tables")) == len(files)
    edit_json(state_file, lambda state: state.update(tensors=f"../best/{state['tensors']}"))
    assert run_cli("evaluate", pursuit_run) == 2
    assert "state.json is damaged: tensors" in capsys.readouterr().err


def test_module_entry_point_imports_nothing_from_working_directory(pursuit_run):
    (pursuit_run / "argparse.py").write_text(MARKER_PLUGIN)
    command = [sys.executable, "-m", "opencda_marl", "--help"]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    subprocess.run(command, cwd=pursuit_run, env=environment, check=True, capture_output=True)
    assert not list(pursuit_run.glob("*.executed"))


def test_plugin_backend_runs(tmp_path, request):
    request.addfinalizer(lambda: BACKENDS.pop("lab", None))
    plugin_file = tmp_path / "lab.py"
    plugin_file.write_text(BACKEND_PLUGIN)
    overrides = {
        "plugins": [str(plugin_file)],
        "backend": "lab",
        "scenario.time.arrivals_s": 5,
        "MARL.iql.episodes": 1,
        "evaluation.episodes": 1,
        "evaluation.report": False,
    }
    summary = run_profile(load_profile("tabular/intersection/iql", overrides), tmp_path / "run")
    assert (summary["backend"], summary["episodes"]) == ("lab", 1)


def test_parallel_env_requires_trust_for_stored_plugin(tmp_path):
    (tmp_path / "plugin.py").write_text(MARKER_PLUGIN)
    (tmp_path / "run.json").write_text("{}")
    (tmp_path / "profile.yaml").write_text("plugins: [plugin.py]")
    with pytest.raises(InputError, match=r"plugin\.py"):
        parallel_env(tmp_path / "profile.yaml")
    assert not (tmp_path / "plugin.py.executed").exists()
    parallel_env(tmp_path / "profile.yaml", trust_plugins=True).close()
    assert (tmp_path / "plugin.py.executed").exists()
