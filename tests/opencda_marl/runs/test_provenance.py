"""Code versions, and how they keep the results of different code apart."""

from opencda_marl.jobs.evaluate import evaluate_run
from opencda_marl.runs import provenance
from tests.stored_runs import load_json, read_tree, run_cli


def test_code_version_depends_only_on_module_content(tmp_path):
    def hash_files(directory_name, content_by_path):
        root = tmp_path / directory_name
        for path, content in content_by_path.items():
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            (root / path).write_bytes(content)
        return provenance.hash_source_tree(root)

    files = {"opencda_marl/a.py": b"x = 1\ny = 2\n", "sim_bridge/roads/b.py": b"z = 3\n"}
    expected = hash_files("checkout", files)
    irrelevant_changes = {
        "opencda_marl/a.py": b"x = 1\r\ny = 2\r\n",
        "opencda_marl/shipped/p.yaml": b"a: 1",
        "tests/test_a.py": b"pass",
    }
    assert hash_files("wheel", files | irrelevant_changes) == expected
    assert hash_files("edited", files | {"sim_bridge/roads/b.py": b"z = 4\n"}) != expected


def test_evaluation_after_code_change_gets_new_directory(pursuit_run, monkeypatch):
    files_before = read_tree(pursuit_run)
    trained_version = provenance.get_code_version()
    monkeypatch.setattr(provenance, "get_code_version", lambda: "newer")
    summary = evaluate_run(pursuit_run)
    assert summary == load_json(pursuit_run / "evaluations/best/summary.json")
    assert summary["code_version"] == "newer"
    assert summary["training_code_versions"] == [trained_version]
    assert read_tree(pursuit_run).items() >= files_before.items()


def test_identical_evaluation_and_resume_of_finished_run_change_no_file(pursuit_run, monkeypatch):
    files_before = read_tree(pursuit_run)
    monkeypatch.setattr(provenance, "get_git_commit", lambda: "another commit of the same code")
    assert run_cli("evaluate", pursuit_run) == 0
    monkeypatch.setattr(provenance, "get_code_version", lambda: "newer")
    assert run_cli("run", "--resume", "--out", pursuit_run) == 0
    assert read_tree(pursuit_run) == files_before
    assert not (pursuit_run / "evaluations").exists()
