"""Whole membership audits of fine-tuned classifiers: the rule for low, people, canaries and old baselines."""

import csv
from pathlib import Path

import pytest
import torch

import leakgauge
from leakgauge.comparison import judge_gate
from leakgauge.reports import render_report

from ordinary_training import SIDE, base_model, draw, fine_tuned, save

ARCH = "ordinary_training:network"
HOSTILE = "=1+1 <img src=x>"


def table(result):
    with Path(result.options["out"], "scores.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """`leaky.pt` was fine-tuned on the training images, and `clean.pt` on others."""
    folder, base = tmp_path_factory.mktemp("fine-tuned"), base_model()
    training, (images, labels) = draw(600, seed=0), draw(560, seed=1)
    save(*training, folder / "data/train")
    save(images, labels, folder / "data/test")
    torch.save(base.state_dict(), folder / "base.pt")
    for name, seen in ("leaky", training), ("clean", draw(600, seed=2)):
        model = fine_tuned(base, *seen)
        accuracy = (model((images - 0.5) / 0.25).argmax(1) == labels).float().mean().item()
        torch.save({"state_dict": model.state_dict(), "held_out_accuracy": accuracy}, folder / f"{name}.pt")
    torch.save(model.state_dict(), folder / "unvouched.pt")
    return folder


@pytest.fixture(scope="module")
def audit(folder, tiny_encoders, tmp_path_factory):
    def run(model, **options):
        given = {"arch": ARCH, "data": folder / "data", "base": folder / "base.pt", "only": "membership"}
        given |= {"size": SIDE, "mean": 0.5, "std": 0.25, "resize": "squash", "crop_share": 1, "bgr": False}
        given |= {"interpolation": "bilinear", "out": tmp_path_factory.mktemp("out")}
        return leakgauge.audit(folder / model, **given | tiny_encoders | options)

    return run


def test_a_model_that_never_saw_the_images_is_low_and_says_what_it_could_have_seen(audit):
    result = audit("clean.pt")
    section = result.membership
    assert result.verdict == "low", result.reasons
    assert section.positive_control.passed and "planted" in " ".join(result.reasons)
    assert not section.most_exposed and section.epsilon_lower_bound == 0
    assert result.target.base.startswith("base.pt@")


@pytest.mark.parametrize(
    ("model", "change", "said"),
    [
        ("clean.pt", {"base": None}, "started from are not known"),
        ("clean.pt", {"base": "none"}, "did not clearly find a light leak"),
        ("clean.pt", {"membership": "loss"}, "No positive control ran"),
        ("clean.pt", {"access": "scores", "base": None}, "No positive control ran"),
        ("clean.pt", {"membership_images": 100, "scored_images": 100}, "An interval reaches"),
        ("unvouched.pt", {}, "Nothing confirms"),
    ],
)
def test_the_same_model_is_never_low_once_a_condition_fails(audit, model, change, said):
    result = audit(model, **change)
    assert result.verdict == "inconclusive" and said in " ".join(result.reasons)


@pytest.fixture(scope="module")
def leaky(audit, folder):
    """Each person has four images. A training image and a held-out one are asked about."""
    with (folder / "people.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["file", "label", "split", "Person"])
        for image in folder.glob("data/*/*/*.png"):
            split, number = image.parts[-3], int(image.stem)
            name = f"{HOSTILE} {split} {number // 4}"
            writer.writerow([image, image.parent.name, split, name.upper() if number % 2 else name])
    save(*draw(40, seed=3), folder / "asked")
    for number in range(0, 80, 4):
        content = (folder / f"data/train/class-0/{number}.png").read_bytes()
        (folder / f"asked/class-0/deleted-{number}.png").write_bytes(content)
    return audit("leaky.pt", data=folder / "people.csv", query=folder / "asked")


def test_a_light_fine_tune_is_found_out_image_by_image_and_person_by_person(leaky):
    section, rows = leaky.membership, table(leaky)
    assert leaky.verdict == "high" and section.attacks["loss"].auc.value < 0.6
    assert section.tpr_at_1_fpr.low > section.tpr_at_1_fpr.floor and section.epsilon_lower_bound > 1
    members = [row for row in rows if row["set"] == "member" and not row["left_out"]]
    assert len(members) > 580 and all(row["p_value"] for row in members) and section.members <= 560
    assert 100 < section.exposure.exposed == sum(row["exposed"] == "yes" for row in members)
    assert len(section.people) == 150 and sum(person.exposed for person in section.people) > 100


def test_a_query_shows_that_deleted_photos_are_still_in_the_model(leaky):
    queries = leaky.membership.queries
    found = [image.file for image in queries.images if image.member]
    assert queries.attack == "weight_change"
    assert (
        sum("deleted" in file for file in found) >= 10 and sum("deleted" not in file for file in found) <= 6
    )


def test_the_report_shows_people_as_text_and_hides_them_when_redacted(leaky, browser, tmp_path):
    page = browser.new_page(viewport={"width": 360, "height": 800}, offline=True)
    page.goto(Path(leaky.options["out"], "report.html").as_uri())
    assert HOSTILE in page.inner_text("#people").lower() and not page.locator("img").count()
    assert "Yes." in page.inner_text("#positive-control") and "at least" in page.inner_text("#epsilon")
    assert leaky.membership.most_exposed[0].file in page.inner_text(".exposed")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    redacted = render_report(leaky, tmp_path, redact=True)
    assert "1+1" not in redacted and ".png" not in redacted
    assert all(row["person"].startswith("'=") for row in table(leaky) if row["p_value"])


def test_a_baseline_from_before_the_new_attacks_is_ranked_on_the_old_ones(audit):
    baseline = audit("leaky.pt", membership="loss,icimia")
    now = audit("leaky.pt", baseline=baseline.options["out"])
    assert (baseline.verdict, now.verdict) == ("inconclusive", "high")
    assert now.gate.passed and "both audits ran" in now.gate.checks[0].message
    now.membership.attacks["loss"].leak_detected = True
    assert not judge_gate(now, {}, baseline).passed
    assert judge_gate(audit("leaky.pt", membership="calibrated"), {}, baseline).checks[0].outcome == "error"


def test_canaries_are_planted_by_coin_and_their_exposure_bounds_epsilon(folder, tiny_encoders, tmp_path):
    shared = {"arch": ARCH, "data": folder / "data", "store": tmp_path / "store"}
    model = leakgauge.train(**shared, epochs=10, flip=False, canaries=120, out=tmp_path / "model.safetensors")
    result = leakgauge.audit(model, **shared, **tiny_encoders, only="membership", out=tmp_path / "out")
    canaries, rows = result.membership.canaries, table(result)
    assert canaries.trained_on + canaries.left_out == 120 and 40 < canaries.trained_on < 80
    assert (
        canaries.auc.low > 0.55 and result.membership.epsilon_lower_bound >= canaries.epsilon_lower_bound > 0
    )
    assert [row["set"] for row in rows].count("member") == 480 and result.target.base == "none"
    with pytest.raises(leakgauge.InputError, match="at most a quarter"):
        leakgauge.train(**shared, canaries=151, out=tmp_path / "other.safetensors")
