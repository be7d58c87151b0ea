import copy

import pytest
import timm
import torch
import torchvision
from torch import nn

from leakgauge.errors import InputError
from leakgauge.models.checkpoints.bases import SCRATCH, named_base, search_for_base
from leakgauge.models.checkpoints.matching import has_changed, match_weights
from leakgauge.models.small import convnet


def nudged(module):
    """As a short fine-tuning would leave it."""
    module = copy.deepcopy(module)
    for weight in module.parameters():
        weight.data += 0.05 * weight.data.std().nan_to_num() * torch.randn_like(weight)
    return module


def test_weights_find_their_partners_under_other_keys(trained):
    renamed = {f"old.{key}": value for key, value in reversed(trained.state_dict().items())}
    match = match_weights(nn.ModuleDict({"backbone": nudged(trained)}), renamed)
    assert match.is_related and not match.is_identical
    convolutions = {key for key, value in trained.state_dict().items() if value.ndim == 4}
    assert {f"backbone.{key}" for key in convolutions} <= match.start.keys()
    assert all(value is renamed[key.replace("backbone.", "old.")] for key, value in match.start.items())
    assert not match_weights(convnet(6), renamed).is_related


@pytest.mark.parametrize("precision", [torch.float16, torch.bfloat16])
def test_saving_in_half_precision_is_no_change(precision):
    weight = torch.randn(20, 20)
    assert not has_changed(weight.to(precision), weight) and has_changed(weight + 1e-5, weight)


def test_a_named_base_must_be_related_and_not_the_target_itself(trained, checkpoint, target_of):
    assert named_base(str(checkpoint), target_of(nudged(trained))).name.startswith("shapes.pt@")
    assert named_base("none", target_of(convnet(6))) is SCRATCH
    with pytest.raises(InputError, match="was not fine-tuned from it"):
        named_base(str(checkpoint), target_of(convnet(6)))
    with pytest.raises(InputError, match="itself"):
        named_base(str(checkpoint), target_of(copy.deepcopy(trained)))


def test_the_public_base_of_a_wrapped_network_is_found_among_its_rivals(target_of):
    network = torchvision.models.resnet18()
    from_scratch = nn.Sequential(
        *list(copy.deepcopy(network).children())[:-1], nn.Flatten(), nn.Linear(512, 3)
    )
    assert search_for_base(target_of(from_scratch)) is None
    network.load_state_dict(timm.create_model("resnet18.tv_in1k", pretrained=True).state_dict())
    wrapped = nn.Sequential(*list(nudged(network).children())[:-1], nn.Flatten(), nn.Linear(512, 3))
    assert search_for_base(target_of(wrapped)).name.startswith("timm/resnet18.tv_in1k@")
