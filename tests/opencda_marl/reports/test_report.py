"""The report of a real sweep: its figure files, its method names, and its page in Chromium."""

import json
import shutil

import pytest
from PIL import Image, ImageColor, ImageSequence

from opencda_marl import cli
from opencda_marl.analysis.sources import read_results
from opencda_marl.evaluation.top_view import COLLISION_COLOUR
from tests.support import SHORT_RUN_OVERRIDES, run_script

# Contains HTML, Matplotlib and Jinja syntax, which the report must show as literal text.
SPECIAL_NAME = "<img src=x onerror=alert(1)></script> $a_b$ & {{ 7*7 }} 名"
VANILLA = "baselines/intersection/vanilla"
OFFLINE_BROWSER_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]
COUNT_PIXELS_SCRIPT = """([red, green, blue]) => {
    const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    const isMatch = (value, i) => value == red && data[i + 1] == green && data[i + 2] == blue;
    return data.filter(isMatch).length;
}"""


@pytest.fixture(scope="module")
def sweep_directory(tmp_path_factory):
    """A sweep of a policy with a shift head and a front, and of a baseline that has collisions."""
    directory = tmp_path_factory.mktemp("report")
    profile_data = {
        "extends": "pcma/intersection/pcmasac_internalpref",
        "name": SPECIAL_NAME,
        "evaluation": {"front": True, "front_steps": 3},
    }
    profile_file = directory / "custom.yaml"
    profile_file.write_text(json.dumps(profile_data))
    settings = SHORT_RUN_OVERRIDES | {
        "training.workers": 1,
        "training.decisions": 6000,
        "evaluation.report": True,
        "evaluation.swap_preferences": True,
    }
    arguments = "--profiles", profile_file, VANILLA, "--out", directory / "sweep"
    process = run_script("sweep.py", *arguments, settings=settings)
    assert process.returncode == 0, process.stderr
    return directory / "sweep"


def test_report_writes_figures_names_methods_and_renders(sweep_directory, tmp_path, capsys):
    """These checks are one test, so that parallel pytest workers do not each run the sweep."""
    cells = list((sweep_directory / "cells").iterdir())
    assert [(cell / "report.html").is_file() for cell in cells] == [True, True]
    policy_cell, vanilla_cell = sorted(cells, key=lambda cell: "vanilla" in cell.name)
    check_figure_files(sweep_directory)
    check_copied_run(sweep_directory, vanilla_cell, tmp_path, capsys)
    check_transfer_names(policy_cell, tmp_path)
    check_page_in_browser(sweep_directory / "report.html")


def check_figure_files(sweep_directory):
    assert cli.main(["report", str(sweep_directory), "--pdf", "--gif", "5:25"]) == 0
    pdf_files = list(sweep_directory.glob("figures/*.pdf"))
    prefixes = {file.stem.split("-")[0] for file in pdf_files}
    assert prefixes == {"outcomes", "learning", "groups", "shift", "front"}
    assert all(file.read_bytes().startswith(b"%PDF") for file in pdf_files)
    with Image.open(next(sweep_directory.glob("figures/*vanilla.gif"))) as gif:
        marker_colours = [
            (red, green, blue)
            for frame in ImageSequence.Iterator(gif)
            for _, (red, green, blue) in frame.convert("RGB").getcolors()
            if red > 230 and green < 80
        ]
    assert len(marker_colours) > 10


def check_copied_run(sweep_directory, vanilla_cell, temporary_directory, capsys):
    """An exact copy of a run is rejected, and a copy with another setting is another method."""
    copied_run = shutil.copytree(vanilla_cell, temporary_directory / "copy")
    assert cli.main(["report", str(vanilla_cell), str(copied_run)]) == 2
    assert "are both seed 0" in capsys.readouterr().err
    assert cli.main(["report", str(temporary_directory)]) == 2
    assert "is not the directory of a run" in capsys.readouterr().err

    profile_file = copied_run / "evaluation/profile.yaml"
    profile_file.write_text(profile_file.read_text().replace("neighbours: 4", "neighbours: 5"))
    methods = [result.method for result in read_results([sweep_directory, copied_run])]
    assert methods[1:] == [f"{VANILLA} MARL.neighbours={count}" for count in (4, 5)]


def check_transfer_names(cell, temporary_directory):
    """A policy that was trained on another task or with another seed is a separate method."""
    name_suffixes = []
    for index, trained_with in enumerate([{"scenario.demand_vph": 900}, {"seed": 7}]):
        evaluation = shutil.copytree(cell / "evaluation", temporary_directory / str(index))
        summary_file = evaluation / "summary.json"
        summary = json.loads(summary_file.read_text()) | {"trained_with": trained_with}
        summary_file.write_text(json.dumps(summary))
        _, copied_result = read_results([cell, evaluation])
        name_suffixes.append(copied_result.method.removeprefix(SPECIAL_NAME))
    assert name_suffixes == [" trained at scenario.demand_vph=900", " (one policy, of seed 7)"]


def check_page_in_browser(report_file):
    chromium = shutil.which("chromium")
    if not chromium:
        pytest.skip("chromium is not on the PATH")
    from playwright.sync_api import sync_playwright

    errors, console_messages, requested_urls = [], [], []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=OFFLINE_BROWSER_FLAGS)
        page = browser.new_page()
        page.on("console", lambda message: console_messages.append((message.type, message.text)))
        page.on("pageerror", lambda error: errors.append(error))
        page.on("dialog", lambda dialog: errors.append(dialog))
        page.on("request", lambda request: requested_urls.append(request.url))
        page.goto(report_file.as_uri())
        assert page.locator("td", has_text=SPECIAL_NAME).count()
        assert not page.locator("img").count()
        assert page.locator("svg text", has_text="$a_b$").count()

        page.select_option("#replay-select", VANILLA)
        check_play_and_pause(page)
        check_collision_marker(page)

        page.set_viewport_size({"width": 360, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert not errors
    assert not [text for message_type, text in console_messages if message_type == "error"]
    assert [url for url in requested_urls if not url.startswith("data:")] == [report_file.as_uri()]


def check_play_and_pause(page):
    initial_image = page.evaluate("canvas.toDataURL()")
    initial_time = page.inner_text("#clock")
    page.click("#play-button")
    page.locator("#clock").filter(has_not_text=initial_time).wait_for()
    page.wait_for_timeout(200)
    page.click("text=Pause")
    paused_time = page.inner_text("#clock")
    page.wait_for_timeout(200)
    assert page.inner_text("#clock") == paused_time
    assert page.evaluate("canvas.toDataURL()") != initial_image


def check_collision_marker(page):
    marker_rgb = list(ImageColor.getrgb(COLLISION_COLOUR))
    page.fill("#time-slider", "1")
    assert page.inner_text("#clock").startswith("1.0 s")
    assert page.evaluate(COUNT_PIXELS_SCRIPT, marker_rgb) == 0
    page.locator("#collisions button").first.click()
    assert page.evaluate(COUNT_PIXELS_SCRIPT, marker_rgb) > 100
