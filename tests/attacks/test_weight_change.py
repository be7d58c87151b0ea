import copy
import gc
import weakref

import numpy as np
import pytest
import torch
from torch import nn

from leakgauge.attacks.membership.calibration import LeaveOneOut, calibrated_scores
from leakgauge.attacks.membership.weight_change import control, whitening
from leakgauge.attacks.membership.weight_change.attack import WeightChange
from leakgauge.attacks.membership.weight_change.classifier import Group, classifier_candidates
from leakgauge.attacks.membership.weight_change.signals import watch
from leakgauge.models.checkpoints.matching import match_weights
from leakgauge.models.target import make_target
from leakgauge.sections.membership.controls import judge_control
from leakgauge.stats.roc import auc

from ordinary_training import PREPROCESSING, base_model, draw, fine_tuned, pictures

CPU = torch.device("cpu")
NEEDS_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
IMAGES, LABELS = draw(800, seed=0)
IS_MEMBER = np.arange(800) < 400


class Tokens(nn.Module):
    """Calls one layer twice, puts the positions first, and changes a layer's output in place."""

    def __init__(self):
        super().__init__()
        self.patches, self.mix = nn.Conv2d(3, 6, 3, stride=2, padding=1), nn.Linear(6, 6)

    def forward(self, images):
        tokens = self.patches(images).relu_().flatten(2).permute(2, 0, 1)
        return self.mix(self.mix(tokens).relu_()).square().sum((0, 2))


def test_a_reading_is_the_images_own_gradient_along_the_direction():
    torch.manual_seed(0)
    module, images = Tokens(), torch.rand(5, 3, 8, 8)
    directions, found = Tokens().requires_grad_(False), {"patches": 0, "mix": 0}
    directions.patches.bias = directions.mix.bias = None

    def visit(name, signal):
        found[name] += signal.along([getattr(directions, name)])[:, 0] * signal.gradient_lengths()

    frozen = copy.deepcopy(module).requires_grad_(False)
    watch({"patches": frozen.patches, "mix": frozen.mix}, lambda: frozen(images), visit)
    for name, readings in found.items():
        gradients = [
            torch.autograd.grad(module(each[None]), getattr(module, name).weight)[0] for each in images
        ]
        expected = [float((each * getattr(directions, name).weight).sum()) for each in gradients]
        assert readings.tolist() == pytest.approx(expected, rel=1e-3)


def test_nothing_of_a_batch_is_kept_after_it_was_read():
    module, kept = Tokens().requires_grad_(False), []
    layers = {"patches": module.patches, "mix": module.mix}
    gc.disable()
    try:
        watch(
            layers,
            lambda: module(torch.rand(5, 3, 8, 8)),
            lambda _, signal: kept.append(weakref.ref(signal.inputs)),
        )
        assert len(kept) == 3 and all(inputs() is None for inputs in kept)
    finally:
        gc.enable()


def test_a_moment_that_is_summed_in_blocks_has_the_root_of_the_whole(monkeypatch):
    monkeypatch.setattr(whitening, "BLOCK", 4)
    rows, moment = torch.randn(50, 10), whitening.SecondMoment(10, CPU)
    for part in rows.split(7):
        moment.add(part)
    whole = rows.T @ rows
    expected = whole / whole.diagonal().mean() + whitening.DAMPING * torch.eye(10)
    assert torch.allclose(moment.root @ moment.root.T, expected, atol=1e-5)


@pytest.mark.parametrize("rank", [1, 8, 64])
def test_a_merged_adapter_is_known_by_its_rank(rank):
    torch.manual_seed(0)
    base, change = torch.randn(300, 200), 0.01 * torch.randn(300, rank) @ torch.randn(rank, 200)
    assert whitening.adapter_inputs((base + change) - base).shape == (200, rank)
    assert whitening.adapter_inputs(0.01 * base) is None


@pytest.fixture(scope="module")
def models():
    base = base_model()
    return base, fine_tuned(base, IMAGES[IS_MEMBER], LABELS[IS_MEMBER])


def attack_on(module, start, device=CPU):
    target = make_target(copy.deepcopy(module), PREPROCESSING, name="test", sha256="", arch="test")
    return WeightChange(
        classifier_candidates([Group(target, pictures(IMAGES), LABELS.tolist())], start, device)
    )


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=NEEDS_GPU)])
def test_it_finds_a_light_fine_tunes_members_and_its_own_planted_leak(models, device):
    base, tuned = models
    attack = attack_on(tuned, match_weights(tuned, base.state_dict()).start, torch.device(device))
    before = copy.deepcopy(attack.candidates.module.state_dict())
    scores = attack.score(attack.read(attack.rows), attack.rows)
    loss = nn.functional.cross_entropy(tuned((IMAGES - 0.5) / 0.25), LABELS, reduction="none")
    assert auc(scores, IS_MEMBER) > 0.8 > 0.6 > auc(-loss.detach().numpy(), IS_MEMBER)
    assert auc(scores[~IS_MEMBER], np.arange(400) < 200) == pytest.approx(0.5, abs=0.07)

    planted = control.plant_and_attack(attack, attack.rows[~IS_MEMBER])
    assert judge_control(planted).passed and planted.rise == pytest.approx(control.DOSE, rel=0.25)
    blind = planted._replace(scores=np.random.default_rng(0).random(len(planted.scores)))
    assert not judge_control(blind).passed and not judge_control(planted._replace(rise=1.0)).passed
    assert all(torch.equal(before[key], value) for key, value in attack.candidates.module.named_parameters())


def test_an_attack_from_the_wrong_base_fails_the_control(models):
    attack = attack_on(models[1], base_model(seed=1).state_dict())
    assert not judge_control(control.plant_and_attack(attack, attack.rows[~IS_MEMBER])).passed


def test_a_model_that_training_left_alone_has_no_layer_to_read(models):
    assert not attack_on(models[0], models[0].state_dict()).layers


def test_a_prediction_never_rests_on_its_own_row():
    generator = np.random.default_rng(0)
    features, noise = generator.normal(size=(200, 150)), generator.normal(size=(200, 1))
    regression = LeaveOneOut(features)
    assert np.corrcoef(regression.predict(noise)[:, 0], noise[:, 0])[0, 1] < 0.15
    assert np.corrcoef(regression.predict(features[:, :1])[:, 0], features[:, 0])[0, 1] > 0.9


def test_calibration_tells_an_easy_image_from_a_memorised_one():
    generator, labels = np.random.default_rng(0), np.arange(800) % 2
    ease = generator.normal(size=800)
    features = np.column_stack([(2 * labels - 1) * (ease + 1), generator.normal(size=(800, 10))])
    confidence = ease + 0.3 * IS_MEMBER + 0.1 * generator.normal(size=800)
    assert auc(confidence, IS_MEMBER) < 0.65
    assert all(
        auc(each, IS_MEMBER) > 0.8 for each in calibrated_scores(confidence, features, labels).values()
    )
