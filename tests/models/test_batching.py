"""A module that refuses large batches stands in for a GPU that is too small."""

import copy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from leakgauge.attacks import run_attack
from leakgauge.attacks.request import Request
from leakgauge.data.folders import read_dataset
from leakgauge.models.batching import in_batches
from leakgauge.models.network import Network
from leakgauge.models.preprocessing import Preprocessing
from leakgauge.models.priors.networks import Generator
from leakgauge.models.priors.smooth import smooth_gan
from leakgauge.models.priors.training import GanRecipe, fit_gan
from leakgauge.models.training.loop import Recipe, fit
from leakgauge.models.training.lora import adapter_of, train_lora

CPU = torch.device("cpu")


class Cramped(nn.Module):
    def __init__(self, module, room):
        super().__init__()
        self.inner, self.room = copy.deepcopy(module), room

    def forward(self, images):
        if len(images) > self.room:
            raise torch.OutOfMemoryError("out of memory")
        return self.inner(images)


@given(st.integers(0, 200), st.integers(1, 64), st.integers(1, 64))
def test_every_row_is_done_once_and_in_order_whatever_the_room(count, size, room):
    failures = []

    def work(rows):
        if len(done := range(count)[rows]) > room:
            failures.append(rows)
            raise torch.OutOfMemoryError
        return done

    assert [row for part in in_batches(count, size, "", work) for row in part] == list(range(count))
    assert len(failures) <= (size // room).bit_length()


def test_one_image_that_does_not_fit_is_an_error():
    with pytest.raises(torch.OutOfMemoryError):
        in_batches(9, 4, "", lambda _: Cramped(nn.Identity(), 0)(torch.zeros(1)))


@pytest.mark.parametrize(("attack", "steps"), [("fv", 16), ("lucent", 32), ("gmi", 16), ("scores-only", 200)])
def test_an_attack_goes_on_in_smaller_batches(attack, steps, trained, target_of):
    outputs = list(range(6)) * 2
    images, _ = run_attack(
        attack, target_of(Cramped(trained, 5)), Request(outputs, steps, 0, CPU, smooth_gan())
    )
    assert (target_of(trained).network(images).argmax(1) == torch.tensor(outputs)).sum() >= 8


def test_predictions_do_not_depend_on_the_room(trained, shapes, target_of):
    images = read_dataset(shapes).held_out
    cramped, roomy = (target_of(Cramped(trained, room)).logits_and_features(images, CPU) for room in (5, 999))
    torch.testing.assert_close(cramped, roomy, atol=1e-4, rtol=0)


def test_training_in_parts_takes_the_same_steps(shapes):
    images, start = read_dataset(shapes).held_out, nn.Sequential(nn.Flatten(), nn.Linear(3 * 64, 6))
    weights = []
    for room in 7, 999:
        network = Network(Cramped(start, room), Preprocessing((8, 8)))
        fit(network, images, images.labels, Recipe(2, 1e-2, 24), CPU)
        weights.append(network.module.inner[1].weight)
    assert (weights[0] - weights[1]).norm() < 0.1 * (weights[1] - start[1].weight).norm()


def test_lora_in_parts_takes_the_same_steps():
    inputs, start = torch.randn(8, 5), nn.Sequential(nn.Linear(5, 3))

    def adapter(room):
        model = Cramped(start, room)
        model.get_output_embeddings = lambda: None
        *_, adapted = train_lora(model, [model], lambda rows: model(inputs[rows]).square().mean(), 8, 3, 0)
        return np.concatenate([value.ravel() for name, value in adapter_of(adapted).items() if "_B" in name])

    roomy = adapter(999)
    assert np.linalg.norm(adapter(1) - roomy) < 0.1 * np.linalg.norm(roomy)


def test_a_prior_trains_in_smaller_batches(shapes, monkeypatch):
    sizes, forward = [], Generator.forward

    def cramped(generator, latents):
        sizes.append(len(latents))
        return forward(generator, Cramped(nn.Identity(), 9)(latents))

    monkeypatch.setattr(Generator, "forward", cramped)
    weights = fit_gan(read_dataset(shapes).held_out, GanRecipe("dcgan", 32, 2), CPU)
    assert sizes[:4] == [32, 16, 8, 8] and all(value.isfinite().all() for value in weights.values())
