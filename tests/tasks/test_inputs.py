import shutil

import pytest
import torch

from leakgauge import InputError
from leakgauge.config import AuditOptions
from leakgauge.errors import Problems
from leakgauge.models.small import convnet
from leakgauge.tasks.evaluation import RealImages
from leakgauge.tasks.inputs import plan_audit


def plan(module=None, **options):
    return plan_audit(AuditOptions(**options), module, Problems())


def test_a_target_at_chance_is_refused_with_the_likely_causes(shapes):
    torch.manual_seed(0)
    with pytest.raises(InputError, match=r"--size.*--mean.*class order.*--allow-chance"):
        plan(convnet(6), data=shapes)
    assert plan(convnet(6), data=shapes, allow_chance=True).audited == list(range(6))


def test_a_wrong_class_order_is_named(options):
    with pytest.raises(InputError, match="star is output 4"):
        plan(**options, labels="star,cross,heart,square,circle,triangle")


def test_outputs_and_folders_must_agree_in_number(shapes):
    with pytest.raises(InputError, match=r"10 outputs, but .* has 6 class folders"):
        plan(convnet(10), data=shapes)


def test_many_classes_give_a_seeded_sample():
    first, again, other = (plan(convnet(100), size=32, seed=seed).audited for seed in (0, 0, 1))
    assert len(first) == 20 and first == again != other


def test_a_class_without_held_out_images_is_left_out(options, tmp_path):
    data = shutil.copytree(options["data"], tmp_path / "data")
    shutil.rmtree(data / "test/cross")
    assert plan(**options | {"data": data}).audited == [0, 2, 3, 4, 5]
    with pytest.raises(InputError, match="cross must have"):
        plan(**options | {"data": data}, classes="cross,star")


def test_no_model_is_scored_on_images_that_it_or_the_target_trained_on(options):
    planned = plan(**options)
    real = RealImages.of(planned)
    sets = [
        {file.sha256 for file in images.files} for images in (real.evaluation, real.ceiling, planned.train)
    ]
    assert all(sets) and len(set.union(*sets)) == sum(map(len, sets))


def test_the_evaluation_model_must_have_another_architecture(shapes):
    with pytest.raises(InputError, match="another --evaluator"):
        plan(train=True, arch="inception_v3", size=96, data=shapes, evaluator="inception-v3")


def test_judges_of_the_wrong_kind_are_refused_before_any_work(options):
    defaults = AuditOptions()
    with pytest.raises(InputError, match=r"(?s)not an image captioner.*not a SigLIP"):
        plan(**options, captioner=defaults.zero_shot, zero_shot=defaults.text_judge)
