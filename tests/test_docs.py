import re

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from opencda_marl.config.catalogue import list_shipped_files
from opencda_marl.config.loader import load_profile
from scripts.settings_page import PAGE_FILE, render_page
from sim_bridge.roads.layout import Layout
from sim_bridge.traffic.counts.reader import load_count_demand
from tests.support import ROOT, SHORT_RUN_OVERRIDES, load_flagship, run_script

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]


def test_settings_page_is_up_to_date():
    assert PAGE_FILE.read_text(encoding="utf-8") == render_page(), "run scripts/settings_page.py"


@pytest.mark.parametrize("file", PAGES, ids=lambda file: file.name)
def test_link_targets_and_anchors_exist(file):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]+)#?([^)]*)\)", file.read_text("utf-8")):
        text = (file.parent / target).read_text("utf-8", errors="ignore")
        headings = re.findall(r"^#+ (.*)", text, flags=re.MULTILINE)
        anchors = [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in headings]
        assert not anchor or anchor in anchors


def test_profiles_page_lists_every_profile_and_its_example_loads(tmp_path):
    text = (ROOT / "docs/profiles.md").read_text("utf-8")
    assert all(f"`{name}`" in text for name in list_shipped_files("profile"))
    (tmp_path / "example.yaml").write_text(re.search(r"```yaml\n(.*?)```", text, re.DOTALL)[1])
    assert load_profile(tmp_path / "example.yaml").scenario.demand_vph == 5400


def test_environment_example_runs(capsys):
    text = (ROOT / "docs/environments.md").read_text("utf-8")
    exec(re.search(r"```python\n(.*?)```", text, re.DOTALL)[1], {})
    assert 0.4 < float(capsys.readouterr().out) < 0.95


def test_tabular_examples_run(tmp_path, capsys):
    text = (ROOT / "docs/tabular.md").read_text("utf-8")
    exec(re.search(r"```python\n(.*?)```", text, re.DOTALL)[1], {})
    assert "predator_0" in capsys.readouterr().out
    (tmp_path / "example.yaml").write_text(re.search(r"```yaml\n(.*?)```", text, re.DOTALL)[1])
    assert load_profile(tmp_path / "example.yaml").seed == 7


def test_count_examples_give_expected_rates(tmp_path):
    text = (ROOT / "docs/counts.md").read_text("utf-8")
    scenario = load_flagship().scenario
    layout, file = Layout(scenario, scenario), tmp_path / "counts.csv"
    expected_ranges_vph = [(4, 604), (560, 560), (1244, 1404), (804, 892)]
    examples = re.findall(r"```csv\n(.*?)```", text, re.DOTALL)
    for example, expected in zip(examples, expected_ranges_vph, strict=True):
        file.write_text(example)
        assert load_count_demand(file, layout, scenario).get_rate_range_vph() == pytest.approx(
            expected
        )


def test_architecture_example_prints_the_documented_output(capsys):
    text = (ROOT / "docs/architecture.md").read_text("utf-8")
    code, output = re.search(r"```python\n(.*?)```\s*```text\n(.*?)```", text, re.DOTALL).groups()
    exec(code, {})
    assert capsys.readouterr().out == output


@pytest.mark.parametrize(
    ("index", "algorithm", "tag"), [(0, "actor_critic", "Loss/policy"), (1, "ddpg", "Loss/critic")]
)
def test_learner_example_trains(index, algorithm, tag, tmp_path):
    text = (ROOT / "docs/extending.md").read_text("utf-8")
    (tmp_path / "plugin.py").write_text(re.findall(r"```python\n(.*?)```", text, re.DOTALL)[index])
    settings = {"plugins": "[plugin.py]", "MARL.algorithm": algorithm, "training.workers": 1}
    arguments = "--profile", "marl/intersection/mappo", "--out", "run"
    process = run_script(
        "run.py", *arguments, settings=SHORT_RUN_OVERRIDES | settings, cwd=tmp_path
    )
    assert process.returncode == 0, process.stderr
    assert EventAccumulator(str(tmp_path / "run/tensorboard")).Reload().Scalars(tag)
