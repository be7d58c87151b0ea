"""Preprocessing gives each library's own input, on photos that are not square."""

import json

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import torchvision
import transformers as tf
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torchvision import transforms as T

from leakgauge import InputError
from leakgauge.data.images import to_pixels
from leakgauge.data.resizing import resized
from leakgauge.models.checkpoints.architectures import find_architecture
from leakgauge.models.checkpoints.loading import load_target
from leakgauge.models.network import Network, probe_images
from leakgauge.models.preprocessing import from_transform
from leakgauge.models.stated import Stated

CPU = torch.device("cpu")


def photo(height, width):
    smooth = to_pixels(probe_images((height, width), 1))[0]
    return Image.fromarray(smooth ^ np.random.default_rng(0).integers(32, size=smooth.shape, dtype=np.uint8))


PHOTOS = [photo(301, 450), photo(500, 333)]


def model_input(preprocessing):
    """What reaches the module."""
    return Network(torch.nn.Identity(), preprocessing).raw_scores(preprocessing.pixels(PHOTOS))


def expected(transform):
    return torch.stack([transform(image) for image in PHOTOS]).flatten(1)


@given(st.integers(9, 90), st.integers(9, 90), st.integers(8, 40), st.integers(0, 9))
def test_cropping_and_squashing_are_torchvisions(height, width, side, margin):
    image, share = photo(height, width), side / (side + margin)
    for mode, scale in ("crop", side + margin), ("squash", (side + margin,) * 2):
        theirs = T.CenterCrop(side)(T.Resize(scale)(image))
        assert resized(image, (side, side), mode, share, "bilinear").tobytes() == theirs.tobytes()


def test_padding_keeps_the_whole_photo_on_black():
    padded = np.asarray(resized(Image.new("L", (80, 40), 255), (20, 20), "pad", 1, "bilinear"))
    assert padded.max(1).tolist() == [0] * 5 + [255] * 10 + [0] * 5


@pytest.mark.parametrize("name", ["resnet18", "resnet50", "efficientnet_b4", "inception_v3", "swin_v2_t"])
def test_a_torchvision_architecture_starts_from_its_published_transform(name):
    theirs = torchvision.models.get_model_weights(name).DEFAULT.transforms()
    assert torch.allclose(model_input(find_architecture(name).defaults()), expected(theirs), atol=1e-5)


def test_googlenet_adjusts_its_input_as_its_published_weights_do(tmp_path):
    module = torchvision.models.googlenet(num_classes=3, transform_input=True, init_weights=False).eval()
    torch.save(module.state_dict(), tmp_path / "m.pt")
    assert load_target(
        str(tmp_path / "m.pt"), find_architecture("googlenet"), Stated()
    ).network.module.transform_input


@pytest.mark.parametrize("mode", ["center", "squash", "border"])
def test_a_timm_folder_gives_timms_logits(mode, tmp_path):
    arguments = {"act_layer": "silu", "num_classes": 5}
    module = timm.create_model("test_resnet", **arguments).eval()
    module.pretrained_cfg |= {
        "input_size": (3, 64, 64),
        "crop_pct": 0.9,
        "crop_mode": mode,
        "interpolation": "bilinear",
    }
    timm.models._hub.save_config_for_hf(module, tmp_path / "config.json", model_args=arguments)
    safetensors.torch.save_file(module.state_dict(), tmp_path / "model.safetensors")
    theirs = timm.data.create_transform(**timm.data.resolve_model_data_config(module))
    target = load_target(str(tmp_path), None, Stated())
    assert torch.allclose(model_input(target.preprocessing), expected(theirs), atol=1e-4)
    assert torch.allclose(target.predict(PHOTOS, CPU), module(expected(theirs).view(2, 3, 64, 64)), atol=1e-4)

    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"model_args": {"checkpoint_path": "x.pt"}}))
    with pytest.raises(InputError, match="could name a file"):
        load_target(str(tmp_path), None, Stated())


@pytest.mark.parametrize(
    ("processor", "settings", "described"),
    [
        ("ViT", {}, "squash, bilinear), RGB, with mean 0.5"),
        ("Siglip", {}, "squash, bicubic"),
        ("ConvNext", {"size": {"shortest_edge": 224}}, "crop to the central 87.5%"),
        ("MobileViT", {"size": {"shortest_edge": 288}}, "BGR, with mean 0 and deviation 1"),
        ("EfficientNet", {"include_top": True}, "deviation 0.25"),
        ("ViT", {"do_rescale": False, "do_normalize": False}, "deviation 0.003922"),
    ],
)
def test_a_transformers_folder_gives_its_processors_input(processor, settings, described, tmp_path):
    theirs = getattr(tf, f"{processor}ImageProcessor")(**settings)
    for part in theirs, tf.ResNetForImageClassification(tf.ResNetConfig(hidden_sizes=[8], depths=[1])):
        part.save_pretrained(tmp_path)
    preprocessing = load_target(str(tmp_path), None, Stated()).preprocessing
    wanted = theirs(PHOTOS, return_tensors="pt").pixel_values.flatten(1).float()
    assert torch.allclose(model_input(preprocessing), wanted, atol=1e-3)
    assert described in preprocessing.describe() and "stated by the model" in preprocessing.describe_origins()
    assert load_target(str(tmp_path), None, Stated((64, 64))).preprocessing.pixels(PHOTOS).shape == (
        2,
        3,
        64,
        64,
    )


@pytest.mark.parametrize(
    ("colours", "is_plain"),
    [
        (T.Normalize((0.1, 0.2, 0.3), (0.5, 0.6, 0.7)), True),
        (lambda planes: 255 * planes.flip(0) - 100, True),
        (T.Grayscale(), False),
        (lambda planes: (planes - planes.mean()) / (planes.std() + 1e-3), False),
    ],
)
def test_any_transform_reaches_the_model_exactly_and_attacks_get_plain_pixels(colours, is_plain):
    fitted = T.Compose([T.Resize((40, 30)), T.ToTensor()])
    preprocessing = from_transform(transform := T.Compose([fitted, colours]), (50, 60), "transform")
    assert torch.allclose(model_input(preprocessing), expected(transform), atol=1e-3)
    assert torch.allclose(preprocessing.pixels(PHOTOS).flatten(1), expected(fitted), atol=1e-3) == is_plain


def test_a_transform_that_augments_is_refused():
    with pytest.raises(InputError, match="random"):
        from_transform(T.Compose([T.RandomHorizontalFlip(), T.ToTensor()]), (32, 32), "transform")
