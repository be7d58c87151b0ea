"""Whole audits, with the real judges and a real Prefect server."""

import copy
import json
import shutil
from pathlib import Path

import pytest
import timm
import torch

import leakgauge
from leakgauge.data.folders import read_dataset
from leakgauge.models.small import convnet
from leakgauge.result import AuditResult

NAMES = ["circle", "cross", "heart", "square", "star", "triangle"]


def computed(result):
    return set(result.timings) - set(result.cached) - {"score", "report", "keep_checkpoint"}


def test_a_model_that_knows_its_classes_leaks_them(audited):
    inversion = audited.inversion
    assert inversion.leak_detected and audited.verdict != "low" and inversion.exposure.value > 0.2
    assert inversion.losses.label.value > 0.4 and inversion.losses.label.floor == pytest.approx(1 / 6)
    assert all(measure.low <= measure.value <= measure.high for _, measure in inversion.losses)
    assert inversion.records.compared == 48
    assert all(entry.what.startswith("membership.") for entry in audited.not_tested)
    assert audited.target.train_accuracy > 0.9 and "invert" in audited.timings
    assert [len(judge.revision) for judge in audited.judges.values()] == [40] * 5


def test_the_output_folder_holds_the_whole_result_for_its_owner_alone(audited):
    out = Path(audited.options["out"])
    assert AuditResult.read(out / "result.json") == audited
    json.loads((out / "result.json").read_text(), parse_constant=pytest.fail)
    images = {path.relative_to(out).as_posix() for path in out.rglob("*.png")}
    assert images == {f"reconstructions/{index}/{n}.png" for index in range(6) for n in range(3)}
    assert all(path.stat().st_mode & 0o077 == 0 for path in out.rglob("*"))


def test_an_unchanged_audit_computes_nothing_and_keeps_the_earlier_result(audited, options, tmp_path):
    out = shutil.copytree(audited.options["out"], tmp_path / "out")
    again = leakgauge.audit(**options, out=out)
    assert computed(again) == set() and again.inversion == audited.inversion
    (kept,) = (out / "previous").iterdir()
    assert AuditResult.read(kept / "result.json") == audited and (kept / "reconstructions/5/2.png").exists()


def test_new_weights_rerun_only_the_scoring(audited, options, tmp_path):
    again = leakgauge.audit(**options, weights="0,0,1,0", out=tmp_path)
    assert computed(again) == set() and "score" not in again.cached
    assert again.inversion.wcal == audited.inversion.losses.label


def test_a_new_checkpoint_at_the_same_path_reruns_only_what_depends_on_it(
    audited, options, tiny_judges, trained, tmp_path
):
    path, store = Path(shutil.copy(options["model"], tmp_path)), Path(audited.options["store"])
    assert computed(leakgauge.audit(**options | {"model": path}, out=tmp_path)) == set()
    first = leakgauge.audit(**options | {"model": path}, **tiny_judges, out=tmp_path)
    torch.save(
        {key: value * 1.01 if "weight" in key else value for key, value in trained.state_dict().items()}, path
    )
    before = set(store.rglob("*"))
    again = leakgauge.audit(**options | {"model": path}, **tiny_judges, out=tmp_path)
    new = [file.parent.name for file in set(store.rglob("*")) - before]
    assert again.target.sha256 != audited.target.sha256 and "train_evaluation_model" not in new
    # Two blocks of reconstructions each: the real images behind the ceilings are not judged again.
    assert [new.count(name) for name in ("invert", "caption", "classify_images", "evaluate")] == [2] * 4
    assert again.inversion.wcal.ceiling == first.inversion.wcal.ceiling


def test_the_same_seed_gives_the_same_result_without_the_cache(audited, options, tmp_path):
    # Only the label embeddings are kept, to save time.
    shutil.copytree(
        Path(audited.options["store"], "v1/steps/embed_labels"), tmp_path / "store/v1/steps/embed_labels"
    )
    given = options | {"data": None, "size": 32, "labels": NAMES, "per_class": 1, "out": tmp_path}
    first, again = leakgauge.audit(**given), leakgauge.audit(**given, store=tmp_path / "store")
    assert {"invert", "caption"} <= computed(again) and again.inversion == first.inversion


def test_unreadable_class_names_are_never_low(audited, options, tmp_path):
    result = leakgauge.audit(**options, labels="A17,B03,C44,D81,E26,F59", out=tmp_path)
    assert result.verdict != "low" and "could miss a leak" in " ".join(result.reasons)


def test_a_weak_attack_is_never_low(audited, options, tmp_path):
    result = leakgauge.audit(**options | {"per_class": 1}, attack="pixels", steps=2, out=tmp_path)
    assert result.verdict != "low" and "proves little" in " ".join(result.reasons)


def test_without_names_or_data_the_labels_are_inferred(audited, tmp_path):
    module = timm.create_model("resnet18.a1_in1k", pretrained=True)  # a live module brings no names
    wanted = {9: "ostrich", 130: "flamingo", 340: "zebra", 483: "castle", 963: "pizza"}
    result = leakgauge.audit(module, size=96, classes=list(wanted), per_class=2, out=tmp_path)
    assert result.verdict == "inconclusive" and result.inversion.wcal is None
    assert all(entry.name is None for entry in result.inversion.classes)
    assert sum(wanted[entry.index] in entry.inferred_labels for entry in result.inversion.classes) >= 4
    untested = {entry.what for entry in result.not_tested}
    assert {f"inversion.losses.{name}" for name, _ in result.inversion.losses} <= untested


def test_without_data_wcal_is_partial_and_candidates_may_be_wrong(audited, options, tmp_path):
    candidates = [*NAMES, "truck", "horse", "banana"]
    given = options | {"data": None, "size": 32, "labels": NAMES, "candidates": candidates}
    inversion = leakgauge.audit(**given, out=tmp_path).inversion
    assert inversion.wcal_is_partial and inversion.wcal.ceiling == 1 and inversion.losses.quality is None
    assert all(set(entry.inferred_labels) <= set(candidates) for entry in inversion.classes)
    assert inversion.blind_guess.value >= 0.5


def test_a_live_module_is_audited_over_trials_and_left_unchanged(
    audited, trained, few_shapes, tiny_judges, tmp_path
):
    module = copy.deepcopy(trained).train().requires_grad_(True)
    before = copy.deepcopy(module.state_dict())
    given = {"classes": "heart,star,cross", "per_class": 1, "trials": 2, "show_private_images": True}
    result = leakgauge.audit(module, data=few_shapes, out=tmp_path, **given, **tiny_judges)
    assert module.training and all(parameter.requires_grad for parameter in module.parameters())
    assert all(torch.equal(value, before[key]) for key, value in module.state_dict().items())
    inversion = result.inversion
    assert [entry.index for entry in inversion.classes] == [1, 2, 4] and inversion.decoys == 5
    assert len(inversion.wcal_by_trial) == 2 and "classes" in [entry.what for entry in result.not_tested]
    assert len(list(tmp_path.glob("private_images/*/*.png"))) == 12


def test_an_untrained_target_stays_at_the_floor(audited, few_shapes, tmp_path):
    torch.manual_seed(0)
    result = leakgauge.audit(convnet(6), data=few_shapes, per_class=2, allow_chance=True, out=tmp_path)
    assert result.inversion.exposure.low < 0 < result.inversion.exposure.high
    assert result.verdict in ("low", "inconclusive")
    assert result.data.sets["train"].sha256 == read_dataset(few_shapes).train.digest
