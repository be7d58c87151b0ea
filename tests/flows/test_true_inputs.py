"""A tutorial's model is audited on the pixels and the split that it was trained on."""

import csv
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, TensorDataset, random_split
from torchvision import transforms as T
from torchvision.datasets import ImageFolder
from typer.testing import CliRunner

import leakgauge
from leakgauge.cli import app
from leakgauge.config import AuditOptions
from leakgauge.data.image_sets import ImageSet
from leakgauge.errors import Problems
from leakgauge.kinds import plan_audit
from leakgauge.models import preprocessing_search
from leakgauge.models.small import convnet
from leakgauge.result import AuditResult

from servers import flags

ARCH = "leakgauge.models.small:convnet"
TRANSFORM = T.Compose([T.Resize((48, 48)), T.ToTensor(), T.Normalize(0.5, 0.5)])


def accuracy(module, dataset):
    with torch.no_grad():
        return sum(int((module(x).argmax(1) == y).sum()) for x, y in DataLoader(dataset, 64)) / len(dataset)


@pytest.fixture(scope="module")
def tutorial(tmp_path_factory):
    """One folder of 4:3 photos, squashed and split at random. A photo's class shows only faintly."""
    folder, generator = tmp_path_factory.mktemp("tutorial"), np.random.default_rng(0)
    for label, name in enumerate(["ant", "bee", "cow"]):
        (folder / "photos" / name).mkdir(parents=True)
        for number in range(80):
            pixels = generator.uniform(0, 240, (9, 12, 3)) + 12 * (np.arange(3) == label)
            Image.fromarray(pixels.astype(np.uint8)).resize((120, 90)).save(
                folder / f"photos/{name}/{number}.jpg"
            )
    torch.manual_seed(0)
    photos = ImageFolder(folder / "photos", TRANSFORM)
    train, held_out = random_split(photos, [0.5, 0.5])
    module, (inputs, labels) = convnet(3), next(iter(DataLoader(train, len(train))))
    optimiser = torch.optim.Adam(module.parameters(), 2e-3)
    for _ in range(60):
        rows = torch.randperm(len(inputs))[:60]
        optimiser.zero_grad()
        nn.functional.cross_entropy(module(inputs[rows]), labels[rows]).backward()
        optimiser.step()
    torch.save(module.eval().state_dict(), folder / "model.pt")

    def manifest(name, halves):
        rows = [
            (photos.samples[row][0], photos.classes[photos.targets[row]], split)
            for split, half in zip(("train", "test"), halves, strict=True)
            for row in half.indices
        ]
        with (folder / name).open("w", newline="") as file:
            csv.writer(file).writerows([("file", "label", "split"), *rows])
        return folder / name

    return SimpleNamespace(
        module=module,
        train=train,
        held_out=held_out,
        accuracy=accuracy(module, held_out),
        files={"model": folder / "model.pt", "arch": ARCH, "data": manifest("split.csv", (train, held_out))},
        redrawn=manifest("redrawn.csv", random_split(photos, [0.5, 0.5])),
    )


@pytest.fixture
def brief(quick, tmp_path):
    return {
        name: value for name, value in quick.items() if name not in ("model", "arch", "size", "labels")
    } | {"out": tmp_path}


def test_python_and_the_command_line_agree_with_the_exact_pixels(tutorial, brief, tmp_path):
    # Tensors have other hashes than the files, so attacks that batch or fit the images draw them differently.
    brief |= {"membership": "loss,icimia"}
    halves = {"data": tutorial.train, "test_data": tutorial.held_out}
    tensors = {name: TensorDataset(*next(iter(DataLoader(half, len(half))))) for name, half in halves.items()}
    exact = leakgauge.audit(tutorial.module, **tensors, **brief)
    as_they_are = leakgauge.audit(tutorial.module, **halves, held_out_accuracy=tutorial.accuracy, **brief)
    words = flags(tutorial.files | brief | {"held_out_accuracy": round(tutorial.accuracy, 3)})
    done = CliRunner().invoke(app, ["audit", *words])
    assert done.exit_code == 0, done.output
    searched = AuditResult.read(tmp_path / "result.json")

    for result in exact, as_they_are, searched:
        assert (result.target.size, result.target.test_accuracy) == ((48, 48), tutorial.accuracy)
        assert result.membership.leak_detected and result.membership.verdict == exact.membership.verdict
        assert result.membership.attacks["loss"].auc.value == pytest.approx(
            exact.membership.attacks["loss"].auc.value, abs=0.02
        )
    for text in " ".join(done.output.split()), (tmp_path / "report.html").read_text():
        assert (
            "48×48 pixels (squash, bilinear)" in text
            and "found by the loss" in text
            and "training measured" in text
        )


@pytest.mark.parametrize(
    ("change", "cause"), [("split", "training images are among them"), ("pixels", "state the preprocessing")]
)
def test_a_redrawn_split_or_wrong_pixels_do_not_reproduce_the_accuracy(change, cause, tutorial, brief):
    wrong = {"data": tutorial.redrawn} if change == "split" else {"bgr": True, "allow_chance": True}
    with pytest.raises(
        leakgauge.InputError, match=rf"accuracy of {tutorial.accuracy:g}, but .* scores 0\.\d+.*{cause}"
    ):
        leakgauge.audit(**tutorial.files | wrong, **brief, held_out_accuracy=tutorial.accuracy)


def test_only_a_figure_from_training_vouches_for_the_inputs(tutorial, brief, tmp_path):
    def plan(**options):
        return plan_audit(AuditOptions(**tutorial.files | brief | options), None, Problems()).classifier

    assert (
        "--held-out-accuracy" in plan().input_doubts[0].advice
        and not plan(held_out_accuracy=0.5).input_doubts
    )
    torch.save({"state_dict": tutorial.module.state_dict(), "held_out_accuracy": 0.625}, tmp_path / "m.pt")
    assert plan(model=tmp_path / "m.pt").claim.accuracy == 0.625


def test_a_transform_from_a_file_needs_no_search(tutorial, brief, tmp_path):
    code = "from torchvision.transforms import *\n"
    code += "test = Compose([Resize((48, 48)), ToTensor(), Normalize(0.5, 0.5)])"
    (tmp_path / "prepare.py").write_text(code)
    result = leakgauge.audit(
        **tutorial.files, **brief, transform=f"{tmp_path}/prepare.py:test", membership="none"
    )
    assert result.target.test_accuracy == tutorial.accuracy
    assert set(result.target.preprocessing.origins.values()) == {"transform"}


def test_each_half_is_scored_with_the_choice_that_was_made_on_the_other(tutorial, brief, monkeypatch):
    def own_half(search):
        (half,) = {preprocessing_search.half_of(file.sha256) for file in search.images.files}
        return search.target.preprocessing.with_settings(
            "search", size=(48, 48), resize="squash", bgr=bool(half)
        )

    monkeypatch.setattr(preprocessing_search._Search, "run", own_half)
    options = (
        tutorial.files
        | brief
        | {"mean": 0.5, "std": 0.5, "store": brief["out"] / "store", "allow_chance": True}
    )
    plan = plan_audit(AuditOptions(**options), None, Problems())
    leakgauge.audit(**options)
    with (brief["out"] / "scores.csv").open(encoding="utf-8-sig") as file:
        scores = [row["loss"] for row in csv.DictReader(file)]
    for file, score in list(zip(plan.membership.cohort.members.files, scores, strict=False))[:20]:
        other_half = plan.classifier.by_half[0].with_settings(
            "search", bgr=preprocessing_search.half_of(file.sha256) == 0
        )
        logits = plan.classifier.target.with_preprocessing(other_half).predict(
            ImageSet((file,)), plan.inputs.device
        )
        assert float(score) == pytest.approx(float(logits.log_softmax(1)[0, file.label]), abs=1e-3)
