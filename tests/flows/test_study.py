import csv
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

import leakgauge
from leakgauge.cli import app
from leakgauge.errors import InputError
from leakgauge.flows.study import check_study
from leakgauge.result import AuditResult

EXAMPLES = sorted((Path(__file__).parents[2] / "examples/studies").glob("*.yaml"))


def write(folder, **content):
    (folder / "study.yaml").write_text(yaml.safe_dump(content, sort_keys=False))
    return folder / "study.yaml"


def test_a_study_shares_its_steps_and_ranks_its_audits(quick, tmp_path, browser):
    options = {name: value for name, value in quick.items() if name != "per_class"}
    grid = {"method": {"<b>FV</b>": {"attack": "fv"}, "=1+1": {"attack": "pixels"}}, "per_class": [5, 2]}
    study = leakgauge.study(write(tmp_path, **options, trials=2, out="compared", grid=grid))
    out = tmp_path / "compared"
    many, few = (AuditResult.read(out / cell.folder / "result.json") for cell in study.cells[:2])
    assert {"invert", "caption", "classify_images"} <= set(few.cached) and "invert" not in many.cached
    exposures = [cell.inversion.exposure.value for cell in study.ranking()]
    assert exposures == sorted(exposures, reverse=True)

    rows = list(csv.DictReader((out / "study.csv").read_text("utf-8-sig").splitlines()))
    assert [row["grid_method"] for row in rows] == ["<b>FV</b>"] * 2 + ["'=1+1"] * 2
    assert [float(row["wcal"]) for row in rows] == [cell.inversion.wcal.value for cell in study.cells]
    page = browser.new_page()
    page.goto((out / "report.html").as_uri())
    assert page.locator("svg[aria-label=WCAL] circle").count() == 4
    assert page.locator("svg[aria-label=WCAL] .band").count() == 3
    page.get_by_role("link", name="<b>FV</b>, 5 per class").click()
    assert page.locator("#classes img").count() == 60


def test_all_of_a_study_is_checked_before_any_of_it_runs(quick, tmp_path):
    grid = {"attack": ["fv", "gmii"], "trails": [1, 2], "store": ["a", "b"]}
    with pytest.raises(InputError) as error:
        leakgauge.study(write(tmp_path, **quick, grid=grid))
    assert all(hint in str(error.value) for hint in ("Did you mean 'gmi'?", "'trials'", "whole study"))
    with pytest.raises(InputError, match=r"lost\.pt does not exist"):
        leakgauge.study(
            write(tmp_path, **quick, grid={"model": [quick["model"], "lost.pt"]}), out=tmp_path / "out"
        )
    assert not (tmp_path / "out/report.html").exists()


def test_the_papers_experiments_come_at_two_scales_and_are_valid():
    assert len(EXAMPLES) == 8
    for file in EXAMPLES:
        assert CliRunner().invoke(app, ["study", str(file), "--check"]).exit_code == 0
        assert all(options.trials == 30 for _, options in check_study(file, {}).cells) != (
            "small" in file.name
        )
