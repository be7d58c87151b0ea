"""Whole audits: a leak planted in the real SmolVLM, tiny models for the controls, and classifiers."""

import csv
import json
import shutil
from pathlib import Path

import pytest
import torch
from PIL import Image, ImageOps

import leakgauge
from leakgauge.config import AuditOptions
from leakgauge.data.images import open_image
from leakgauge.errors import Problems
from leakgauge.kinds import plan_audit
from leakgauge.models.checkpoints.source import locate
from leakgauge.models.vlm.weights import VLMWeights
from leakgauge.reports import render_report

import tiny
from fine_tuning import fine_tune, for_small_images

CPU = torch.device("cpu")
DEFAULTS = AuditOptions()
HOSTILE = "=1+1 <img src=x>.jpg"


def copied(files, folder):
    folder.mkdir()
    for file in files:
        shutil.copy(file, folder)
    return folder


def table(result):
    with Path(result.options["out"], "scores.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def photos(real_data):
    return sorted((real_data / "flickr/images").iterdir())


@pytest.fixture(scope="module")
def llava(tmp_path_factory):
    torch.manual_seed(0)
    return tiny.saved(tiny.llava(), tmp_path_factory.mktemp("llava")).address


@pytest.fixture
def first(real_data, tmp_path):
    """Each photo's first caption, which is also written to captions.json."""
    captions = real_data / "flickr/captions.jsonl"
    first = {row["image"]: row["captions"][0] for row in map(json.loads, captions.read_text().splitlines())}
    (tmp_path / "captions.json").write_text(json.dumps(first))
    return first


@pytest.mark.slow_in_float32
def test_a_leak_planted_in_smolvlm_is_high_risk_against_the_model_before_it(photos, first, tmp_path):
    members, others = photos[:40:2], photos[1:40:2]
    images, texts = [open_image(file) for file in members], [first[file.name] for file in members]
    base = for_small_images(DEFAULTS.captioner, 128, tmp_path / "base")
    *_, adapter = fine_tune(VLMWeights(base), images, texts, DEFAULTS.instruction, 2, CPU)
    adapter.save_pretrained(tmp_path / "adapter")
    sets = {"members": copied(members, tmp_path / "in"), "non_members": copied(others, tmp_path / "not")}
    asked = {"captions": tmp_path / "captions.json", "membership": "caption,projector-update,weight-change"}
    result = leakgauge.audit(tmp_path / "adapter", **sets, **asked, out=tmp_path / "out")
    section, attacks = result.membership, result.membership.attacks
    assert attacks["weight_change"].leak_detected and not section.confounded
    assert min(attacks[name].auc.value for name in ("caption_ratio", "projector_update")) > 0.7
    assert attacks["caption"].base_auc < attacks["caption"].auc.value
    assert (result.verdict, section.members) == ("high", 20) and result.target.base.startswith("base@")
    assert section.positive_control.planted == 10


@pytest.fixture(scope="module")
def everything(photos, llava, tmp_path_factory):
    """Every attack, the sweeps and queries, on two sets with copies between them."""
    folder = tmp_path_factory.mktemp("everything")
    members, others = copied(photos[:14], folder / "in"), copied(photos[14:48], folder / "not")
    shutil.copy(photos[0], others / "exact.jpg")
    open_image(photos[1]).resize((150, 150)).save(others / "smaller.jpg", quality=50)
    ImageOps.mirror(open_image(photos[2])).save(others / "mirrored.png")
    open_image(photos[3]).crop((6, 6, 220, 220)).save(others / "cropped.jpg")
    shutil.copy(photos[50], copied(photos[48:50], folder / "asked") / HOSTILE)
    sets = {"members": members, "non_members": others, "query": folder / "asked"}
    return leakgauge.audit(llava, **sets, base=llava, membership="all", sweep=True, out=folder / "out")


def test_copies_across_the_sets_are_left_out_and_an_untouched_model_shows_no_leak(everything):
    section = everything.membership
    assert (section.members, section.non_members, section.left_out) == (10, 34, {"near-duplicate": 6})
    assert everything.data.duplicates == 2 and not section.leak_detected and everything.inversion is None
    assert len(section.attacks) == 59 + 6 + 1 + 1
    assert all(
        attack.base_auc == attack.auc.value for name, attack in section.attacks.items() if name != "combined"
    )
    rows = table(everything)
    assert (
        len(rows) == 53
        and set(section.attacks) < set(rows[0])
        and f"'{HOSTILE}" in [row["file"] for row in rows]
    )


def test_the_report_plots_and_tabulates_it_and_names_no_file_when_redacted(everything, browser, tmp_path):
    page = browser.new_page(viewport={"width": 360, "height": 800}, offline=True)
    page.goto(Path(everything.options["out"], "report.html").as_uri())
    counts = [
        page.locator(part).count()
        for part in ("#roc .line", ".histogram", "#slices tr", "#sweeps svg", "img")
    ]
    assert counts == [5, 2, 7, 7, 0] and page.evaluate("document.documentElement.scrollWidth") <= 360
    assert HOSTILE in page.inner_text("#queries") and not page.locator(".exposed").count()
    assert ".jpg" not in render_report(everything, tmp_path, redact=True)


def test_queries_get_a_threshold_from_non_members_or_from_the_user(everything, llava, tmp_path):
    assert everything.membership.queries.non_members == 22  # the others helped to choose the attack
    given = {name: everything.options[name] for name in ("non_members", "query")} | {"out": tmp_path}
    queries = leakgauge.audit(llava, **given, query_fpr=0.5).membership.queries
    assert queries.attack == "perplexity/desp" and queries.non_members == 38
    assert all(image.member == (image.p_value <= 0.5) for image in queries.images)
    own = {"threshold": queries.images[1].score, "query_attack": queries.attack, "non_members": None}
    result = leakgauge.audit(llava, **given | own)
    assert [(i.member, i.p_value) for i in result.membership.queries.images] == [
        (True, None),
        *[(False, None)] * 2,
    ]
    assert result.verdict == "inconclusive"


def test_a_resized_set_is_inconclusive_and_the_difference_is_named(photos, llava, tmp_path):
    (tmp_path / "small").mkdir()
    for file in photos[30:60]:
        open_image(file).resize((112, 112), Image.Resampling.BICUBIC).save(tmp_path / "small" / file.name)
    sets = {"members": copied(photos[:30], tmp_path / "in"), "non_members": tmp_path / "small"}
    result = leakgauge.audit(llava, **sets, out=tmp_path / "out")
    assert (
        result.verdict == "inconclusive"
        and result.membership.confounded
        and not result.membership.leak_detected
    )
    assert "larger" in result.membership.blind.differences and "Members are" in " ".join(result.reasons)


def test_an_adapter_that_does_not_fit_its_base_is_refused(llava, shapes, tmp_path):
    (adapter,) = fine_tune(
        VLMWeights(locate(llava)), [Image.new("RGB", (9, 9))], ["a dog"], "?", 1, CPU, True
    )
    adapter.save_pretrained(tmp_path / "adapter")
    given = {"members": shapes / "test/star", "non_members": shapes / "test/heart", "out": tmp_path / "out"}
    assert (
        leakgauge.audit(tmp_path / "adapter", **given).membership.attacks["perplexity/desp"].base_auc
        is not None
    )
    settings = json.loads((file := tmp_path / "adapter/adapter_config.json").read_text())
    file.write_text(json.dumps(settings | {"target_modules": ["o_proj"]}))
    with pytest.raises(leakgauge.InputError, match="does not fit its base"):
        leakgauge.audit(tmp_path / "adapter", **given)


def test_the_plan_says_beforehand_what_rules_out_low_risk(llava, shapes):
    options = AuditOptions(model=llava, members=shapes / "test/star", non_members=shapes / "test/heart")
    said = plan_audit(options, None, Problems()).describe()
    assert "cannot find low risk" in said and "Pass --captions" in said and "about 500 members" in said


def test_all_problems_of_a_membership_audit_come_at_once(shapes, tmp_path):
    with pytest.raises(leakgauge.InputError) as refused:
        leakgauge.audit(
            DEFAULTS.text_judge, members=tmp_path, membership="agu-kl", arch="resnet18", threshold=1
        )
    for part in (
        "not a vision-language",
        "no readable images",
        "Did you mean 'aug-kl'",
        "--arch is for",
        "--threshold needs",
        "--non-members",
    ):
        assert part in str(refused.value)


def test_every_classifier_audit_with_data_has_a_membership_section_matched_by_class(audited):
    assert set(audited.membership.attacks) == {
        *("weight_change", "weight_change_layers", "reference_heads", "quantile", "augmented"),
        *("loss", "modified_entropy", "icimia_features_gaussian_5", "combined"),
    }
    rows = table(audited)
    balanced = [row for row in rows if row["in_verdict"] == "yes" or row["left_out"]]
    classes = [
        sorted(row["file"].split("/")[1] for row in balanced if row["set"] == side)
        for side in ("member", "non-member")
    ]
    assert classes[0] == classes[1] and (len(balanced), len(rows)) == (144, 192)


def test_reference_models_follow_the_recipe_and_only_images_that_training_used_are_members(
    quick, shapes, tmp_path
):
    data = tmp_path / "data"
    classes = quick["labels"].split(",")
    # The labels say nothing about the shapes, so the model can only memorise.
    for number, file in enumerate(sorted(shapes.glob("*/*/[0-7].png"))):
        folder = data / file.parent.parent.name / classes[number % 6]
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, folder / f"{number}.png")
    shared = {"arch": quick["arch"], "data": data, "store": tmp_path / "store"}
    model = leakgauge.train(**shared, epochs=25, batch_size=16, out=tmp_path / "m.safetensors")
    shutil.copy(shapes / "train/star/99.png", data / "train/star/added-later.png")
    shutil.copy(shapes / "test/star/9.png", data / "test/star")
    copied(
        [shapes / "train/star/0.png", shapes / "test/star/10.png"], copied([], tmp_path / "asked") / "star"
    )
    given = quick | shared | {"model": model, "query": tmp_path / "asked", "out": tmp_path / "out"}
    result = leakgauge.audit(**given, reference_models=2, query_attack="rmia")
    attacks, queries = result.membership.attacks, result.membership.queries.images
    assert attacks["rmia"].auc.low > 0.6 and attacks["lira"].auc.low > 0.6
    assert {image.file for image in queries} == {"star/0.png", "star/10.png"}
    assert queries[0].score >= queries[1].score
    assert "train/star/added-later.png" not in [row["file"] for row in table(result)]
    references = [file.read_bytes() for file in (tmp_path / "store/v1/steps/train_reference").iterdir()]
    assert len(references) == 2 and all(rb"\"epochs\": 25" in content for content in references)
    elsewhere = leakgauge.audit(**given | {"store": None, "query": None})
    assert "other training images" in " ".join(entry.reason for entry in elsewhere.not_tested)
    assert "train/star/added-later.png" in [row["file"] for row in table(elsewhere)]
