"""Whole audits of models whose right verdict is known."""

import shutil

import numpy as np
import pytest
import torch
from PIL import Image

import leakgauge
from leakgauge.data.folders import read_dataset
from leakgauge.data.images import pick, to_tensor
from leakgauge.models.small import convnet

NAMES = ["ant", "bee", "cow"]
RECALLER = """
import torch
from parts import finish

class Recaller(torch.nn.Module):
    '''Guesses by a random projection, and is sure of exactly the images that it holds.'''

    def __init__(self, count):
        super().__init__()
        self.head = torch.nn.Linear(768, 3)
        self.register_buffer("images", torch.zeros(count, 768))
        self.register_buffer("answers", torch.zeros(count, 3))

    def forward(self, images):
        recalled = (torch.cdist(images.flatten(1), self.images) < 0.1).float() @ self.answers
        return finish(self.head(images.flatten(1)) + 20 * recalled)
"""


@pytest.fixture(scope="module")
def noise(tmp_path_factory):
    """300 training and 300 held-out images of one kind, whose classes mean nothing."""
    folder, generator = tmp_path_factory.mktemp("noise"), np.random.default_rng(0)
    for split in "train", "test":
        for name in NAMES:
            (folder / split / name).mkdir(parents=True)
            for number in range(100):
                pixels = generator.integers(256, size=(16, 16, 3), dtype=np.uint8)
                Image.fromarray(pixels).save(folder / split / name / f"{number}.png")
    return folder


@pytest.fixture
def audit_recaller(noise, quick, tmp_path):
    def audit(count, finish="z"):
        members = read_dataset(noise).train
        torch.manual_seed(0)
        weights = {"head.weight": torch.randn(3, 768) / 30, "head.bias": torch.zeros(3)}
        weights["images"] = to_tensor(pick(members, slice(count)), (16, 16)).flatten(1)
        weights["answers"] = torch.eye(3)[members.labels[:count]]
        torch.save(weights, tmp_path / "model.pt")
        (tmp_path / "net.py").write_text(RECALLER)
        (tmp_path / "parts.py").write_text(f"def finish(z):\n    return {finish}\n")
        model = {
            "model": tmp_path / "model.pt",
            "arch": f"{tmp_path}/net.py:Recaller",
            "arch_args": f"count={count}",
        }
        inputs = {"data": noise, "labels": NAMES, "size": 16, "mean": 0, "std": 1, "allow_chance": True}
        return leakgauge.audit(**quick | model | inputs, classes_are_public=True, out=tmp_path / "out")

    return audit


@pytest.mark.parametrize(("recalled", "verdict"), [(300, "high"), (24, "medium"), (1, "inconclusive")])
def test_the_membership_verdict_follows_how_many_images_the_model_recalls(recalled, verdict, audit_recaller):
    result = audit_recaller(recalled)
    assert result.verdict == result.membership.verdict == verdict
    assert result.membership.leak_detected == (verdict != "inconclusive")
    assert ("started from are not known" in " ".join(result.reasons)) == (verdict != "high")


def test_an_edit_to_a_helper_gives_the_new_verdict_from_the_same_store(audit_recaller):
    hides_confidence = "z * (z.amax(1, keepdim=True) < 10)"
    assert audit_recaller(300, hides_confidence).membership.attacks["loss"].auc.value < 0.7
    assert audit_recaller(300).membership.attacks["loss"].auc.value == 1


@pytest.mark.slow_in_float32
def test_a_published_classifier_is_high_risk_and_its_class_names_can_be_guessed(audited, real_data, tmp_path):
    for folder in real_data.glob("cifar10/*/*"):
        (copy := tmp_path / "data" / folder.relative_to(real_data / "cifar10")).mkdir(parents=True)
        for file in sorted(folder.iterdir())[:12]:
            shutil.copy(file, copy)
    model, arch = (
        real_data / "checkpoints/cifar10_resnet20.th",
        f"{real_data}/checkpoints/cifar_resnet.py:resnet20",
    )
    result = leakgauge.audit(
        model, arch=arch, data=tmp_path / "data", per_class=2, only="inversion", out=tmp_path / "out"
    )
    assert result.verdict == result.inversion.verdict == "high"
    assert result.inversion.blind_guess.value >= result.inversion.blind_guess.floor + 0.2


def test_membership_that_could_not_run_and_sampled_classes_are_named(quick, tmp_path):
    options = {name: value for name, value in quick.items() if name not in ("model", "arch", "labels")}
    result = leakgauge.audit(convnet(25), **options | {"per_class": 1}, out=tmp_path)
    said = " ".join(result.reasons)
    assert result.verdict == "inconclusive"
    assert "5 of the 25 classes were not audited" in said and "Membership could not be tested" in said
