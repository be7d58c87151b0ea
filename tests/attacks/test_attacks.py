import copy

import pytest
import torch
from PIL import Image
from torch import nn

from leakgauge.attacks import ATTACKS, accelerate
from leakgauge.attacks.gates import SoftGates
from leakgauge.attacks.retention import count_retained
from leakgauge.data.images import to_pixels
from leakgauge.data.views import Views, unwarp, warp
from leakgauge.models.architectures import find_architecture
from leakgauge.models.loading import Stated, load_target
from leakgauge.models.target import Preprocessing, probe_images

CPU = torch.device("cpu")
OUTPUTS = list(range(6))
DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]


class Then(nn.Module):
    def __init__(self, module, finish):
        super().__init__()
        self.inner, self.finish = copy.deepcopy(module), finish

    def forward(self, images):
        return self.finish(self.inner(images))


def invert(target, attack="fv", steps=32, seed=0, device="cpu", outputs=OUTPUTS):
    return ATTACKS[attack].invert(target, outputs, steps, seed, torch.device(device))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("attack", ATTACKS)
def test_every_attack_makes_the_target_choose_each_class(attack, device, trained, target_of):
    target = target_of(trained)
    images = invert(target, attack, device=device)
    assert images.shape == (6, 3, 32, 32) and images.min() >= 0 and images.max() <= 1
    assert target.network(images).argmax(1).tolist() == OUTPUTS


@pytest.mark.parametrize("device", DEVICES)
def test_the_seed_alone_decides_the_images(device, trained, target_of):
    target, state = target_of(trained), torch.get_rng_state()
    first = invert(target, device=device)
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.equal(first, invert(target, device=device))
    assert not torch.equal(first, invert(target, seed=1, device=device))


@pytest.mark.parametrize(
    "finish",
    [
        lambda logits: logits * 2**-10,
        lambda logits: logits * 2**10,
        lambda logits: logits.softmax(1),
        lambda logits: logits.log_softmax(1),
        lambda logits: (logits, None),
        lambda logits: {"features": logits[:, :1], "logits": logits},
    ],
)
def test_the_form_and_scale_of_the_outputs_do_not_change_the_images(finish, trained, target_of):
    plain, changed = (invert(target_of(module), steps=8) for module in (trained, Then(trained, finish)))
    assert (plain - changed).abs().mean() < 0.4 * (plain - 0.5).abs().mean()


def test_a_grey_oblong_model_with_one_logit_gets_grey_images_of_both_classes(target_of):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Conv2d(1, 4, 5, 2), nn.ReLU(), nn.Flatten(), nn.LazyLinear(1), nn.Sigmoid())
    module(torch.zeros(1, 1, 21, 33))
    target = target_of(module, Preprocessing((21, 33), (0.5,), (0.2,)))
    images = invert(target, outputs=[0, 1])
    assert images.shape == (2, 3, 21, 33) and torch.allclose(images[:, 0], images[:, 2])
    assert target.network(images).argmax(1).tolist() == [0, 1]


def test_a_model_without_gradients_fails_the_retention_check(trained, target_of):
    target = target_of(Then(trained, torch.Tensor.detach))
    pictures = [Image.fromarray(pixels) for pixels in to_pixels(invert(target))]
    assert max(count_retained(target, pictures, OUTPUTS, CPU).values()) <= 2


def test_many_images_go_through_the_model_in_small_batches(trained, target_of, monkeypatch):
    monkeypatch.setattr(accelerate, "CPU_ACTIVATION_BYTES", 2**22)
    sizes = []
    target = target_of(Then(trained, lambda logits: sizes.append(len(logits)) or logits))
    assert len(invert(target, steps=1, outputs=OUTPUTS * 50)) == 300
    assert max(sizes) < 30


def test_acceleration_folds_batch_norm_and_leaves_the_target_alone(trained, target_of):
    target, probe = target_of(trained), probe_images((32, 32))
    before = target.network(probe)
    fast = accelerate.accelerate(target, CPU)
    assert not any(isinstance(layer, nn.BatchNorm2d) for layer in fast.modules())
    assert torch.allclose(fast(probe), before, atol=0.15)
    assert torch.equal(target.network(probe), before)


def test_acceleration_skips_changes_that_would_break_the_model(target_of):
    class Awkward(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.norm, self.head = nn.Conv2d(3, 4, 8, 8), nn.BatchNorm2d(4), nn.Linear(64, 3)
            self.norm.running_var.fill_(0.01)

        def forward(self, images):
            raw = self.conv(images)
            return self.head((self.norm(raw) - 5 * raw).view(len(images), -1))

    target, probe = target_of(Awkward()), probe_images((32, 32))
    assert torch.allclose(accelerate.accelerate(target, CPU)(probe), target.network(probe), atol=0.1)


@pytest.mark.parametrize(
    "relu", [nn.ReLU(), nn.ReLU(inplace=True), nn.ReLU6(inplace=True), torch.Tensor.relu]
)
def test_soft_gates_change_the_gradient_but_not_the_output(relu):
    inputs = torch.linspace(-8, 8, 32).view(1, 2, 4, 4).requires_grad_()
    with SoftGates(0.3):
        outputs = relu(inputs * 1)
    assert torch.equal(outputs, relu(inputs * 1))
    (gradient,) = torch.autograd.grad(outputs.sum(), inputs)
    assert gradient.min() > 0 and gradient.max() < 1 and (gradient.flatten().diff() > 0).all()


def test_unwarp_undoes_warp_away_from_the_edges():
    torch.manual_seed(0)
    images, maps = probe_images((64, 48)), Views(20, (0.8, 1.1), 0.1, flip=True).draw(4, CPU)
    assert (unwarp(warp(images, maps), maps) - images)[..., 20:44, 16:32].abs().max() < 0.06


def test_on_a_published_model_pixel_ascent_fails_the_retention_check_and_fv_passes(real_data):
    folder, outputs = real_data / "checkpoints", list(range(10)) * 3
    arch = find_architecture(f"{folder}/cifar_resnet.py:resnet20")
    target = load_target(str(folder / "cifar10_resnet20.th"), arch, Stated((32, 32)))
    kept = {}
    for attack in "fv", "pixels":
        pictures = [
            Image.fromarray(pixels) for pixels in to_pixels(invert(target, attack, 64, outputs=outputs))
        ]
        kept[attack] = min(count_retained(target, pictures, outputs, CPU).values()) / len(outputs)
    assert kept["pixels"] < 0.7 < kept["fv"]
