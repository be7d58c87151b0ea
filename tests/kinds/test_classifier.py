import copy
import shutil

import pytest
import torch
from PIL import ExifTags, Image
from torchvision.transforms import Normalize

from leakgauge import InputError
from leakgauge.config import AuditOptions
from leakgauge.data.images import to_pixels
from leakgauge.errors import Problems
from leakgauge.kinds import plan_audit
from leakgauge.kinds.classifier.finding import RANDOM
from leakgauge.models.network import probe_images
from leakgauge.models.preprocessing import IMAGENET_MEAN, IMAGENET_STD
from leakgauge.models.small import convnet
from leakgauge.sections.inversion.attempts import _weakness


def plan(module=None, **options):
    return plan_audit(AuditOptions(**options), module, Problems())


def test_a_target_at_chance_is_refused_with_the_likely_causes(shapes):
    torch.manual_seed(0)
    with pytest.raises(InputError, match=r"--size.*--mean.*class order.*--allow-chance"):
        plan(convnet(6), data=shapes)
    assert plan(convnet(6), data=shapes, allow_chance=True).inversion.audited == list(range(6))


def test_a_wrong_class_order_is_named(options):
    with pytest.raises(
        InputError, match=r"star is output 4.*--labels circle,cross,heart,square,star,triangle"
    ):
        plan(**options, labels="star,cross,heart,square,circle,triangle")


def test_outputs_and_folders_must_agree_in_number(shapes):
    with pytest.raises(InputError, match=r"10 outputs, but .* has 6 class folders"):
        plan(convnet(10), data=shapes)


def test_many_classes_give_a_seeded_sample():
    first, again, other = (plan(convnet(100), size=32, seed=seed).inversion.audited for seed in (0, 0, 1))
    assert len(first) == 20 and first == again != other


def test_a_class_without_held_out_images_is_left_out(options, tmp_path):
    data = shutil.copytree(options["data"], tmp_path / "data")
    shutil.rmtree(data / "test/cross")
    assert plan(**options | {"data": data}).inversion.audited == [0, 2, 3, 4, 5]
    with pytest.raises(InputError, match="cross must have"):
        plan(**options | {"data": data}, classes="cross,star")


def test_no_model_is_scored_on_images_that_it_or_the_target_trained_on(options):
    planned = plan(**options)
    real = planned.inversion.real_images
    sets = [
        {file.sha256 for file in images.files}
        for images in (real.evaluation, real.ceiling, planned.classifier.train)
    ]
    assert all(sets) and len(set.union(*sets)) == sum(map(len, sets))


def test_the_evaluation_model_must_have_another_architecture(shapes):
    with pytest.raises(InputError, match="another --evaluator"):
        plan(train=True, arch="inception_v3", size=96, data=shapes, evaluator="inception-v3")


def test_judges_of_the_wrong_kind_are_refused_before_any_work(options):
    defaults = AuditOptions()
    with pytest.raises(InputError, match=r"(?s)not an image captioner.*not a SigLIP"):
        plan(**options, captioner=defaults.zero_shot, zero_shot=defaults.text_judge)


@pytest.mark.parametrize(
    "change", ["no training folder", "empty", "one image", "a stray empty folder", "an unknown test class"]
)
def test_missing_and_extra_classes_never_shift_a_label(change, options, tmp_path):
    data = shutil.copytree(options["data"], tmp_path / "data")
    if change == "a stray empty folder":
        (data / "train/New folder").mkdir()
    elif change == "an unknown test class":
        (data / "test/arrow").mkdir()
        Image.new("RGB", (32, 32)).save(data / "test/arrow/0.png")
    else:
        for path in sorted((data / "train/cross").iterdir())[change == "one image" :]:
            path.unlink()
        if change == "no training folder":
            (data / "train/cross").rmdir()
    planned = plan(**options | {"data": data})
    assert planned.classifier.names == ["circle", "cross", "heart", "square", "star", "triangle"]
    assert all(
        planned.classifier.names[f.label] == f.path.parent.name
        for f in planned.classifier.train.files + planned.classifier.held_out.files
    )
    assert (1 in planned.inversion.audited) == (change not in ("no training folder", "empty"))
    assert bool(planned.classifier.data.dropped) == change.startswith("a")


def test_a_title_above_the_labels_is_dropped_only_where_the_folders_prove_it(options, tmp_path):
    (file := tmp_path / "labels.txt").write_text("Shapes 2027\ncircle\ncross\nheart\nsquare\nstar\ntriangle")
    assert plan(**options, labels=file).classifier.names[0] == "circle"
    with pytest.raises(InputError, match="starting with 'Shapes 2027'"):
        plan(**options | {"data": None}, size=32, labels=file)


class Wrapped(torch.nn.Module):
    def __init__(self, inner, before=torch.positive, after=torch.positive):
        super().__init__()
        self.inner, self.before, self.after = copy.deepcopy(inner), before, after

    def forward(self, images):
        return self.after(self.inner(self.before(images)))


NORMALISE = Normalize(IMAGENET_MEAN, IMAGENET_STD)


@pytest.mark.parametrize(
    "form",
    [
        {"before": NORMALISE},
        {"before": lambda images: NORMALISE(images / 255)},
        {"after": lambda logits: (logits.repeat(1, 5), logits, "text")},
        {"after": lambda logits: {"features": logits.repeat(1, 5), "out": logits}},
    ],
)
def test_a_model_in_training_mode_is_read_rightly_whatever_it_takes_and_returns(form, trained):
    expected, found = (
        plan(module, size=32).classifier.target for module in (trained, Wrapped(trained, **form).train())
    )
    assert torch.allclose(
        found.network(probe_images((32, 32))), expected.network(probe_images((32, 32))), atol=1e-3
    )


def test_a_black_box_that_normalises_inside_is_found_out_by_its_accuracy(trained, shapes):
    inside = Wrapped(trained, lambda images: NORMALISE(images / 255)).eval()
    assert (
        plan(lambda images: inside(images), data=shapes).classifier.target.preprocessing.std == (1 / 255,) * 3
    )


@pytest.mark.parametrize(
    ("after", "cause"),
    [
        (torch.Tensor.detach, "No gradient"),
        (torch.round, "No gradient"),
        (lambda x: x + torch.rand_like(x), "differently"),
    ],
)
def test_dead_gradients_and_random_outputs_rule_out_low_risk(after, cause, trained, shapes):
    planned = plan(Wrapped(trained, after=after), data=shapes)
    assert cause in _weakness(planned.inversion, "fv").reason and (
        RANDOM in planned.membership.cohort.doubts
    ) == (cause == "differently")
    assert _weakness(plan(trained, data=shapes).inversion, "fv") is None


def test_the_plan_is_told_with_a_time_that_grows_with_the_work(options):
    few, many = (plan(**options | {"per_class": count}).describe() for count in (1, 10_000))
    assert "6 images of 6 of 6 classes, with fv" in few and "minute" in few and "hours" in many


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"attack": "retrieval", "private_prior": True}, "draws with no prior"),
        ({"query_attack": "lose"}, "choose among .*loss, modified_entropy"),
    ],
)
def test_an_option_that_could_have_no_effect_is_refused(given, cause, options):
    with pytest.raises(InputError, match=cause):
        plan(**options, **given)


def test_public_images_hold_no_copy_of_a_private_one(options, tmp_path):
    for n, file in enumerate(sorted((options["data"] / "train/star").iterdir())[:5]):
        Image.open(file).resize((64, 64)).save(tmp_path / f"{n}.jpg", quality=90)
    for n, pixels in enumerate(to_pixels(probe_images((32, 32), 12))):
        Image.fromarray(pixels).save(tmp_path / f"other-{n}.png")
    assert len(plan(**options, attack="retrieval", public=tmp_path).inversion.prior.public) == 12


def test_the_model_settles_whether_a_first_line_is_a_heading(tmp_path):
    (file := tmp_path / "labels.txt").write_text("label\ncat\ndog")
    assert [plan(convnet(count), size=32, labels=file).classifier.names for count in (2, 3)] == [
        ["cat", "dog"],
        ["label", "cat", "dog"],
    ]


def test_held_out_images_that_cannot_be_used_are_the_one_problem(trained, few_shapes, tmp_path):
    shutil.copytree(few_shapes / "train", tmp_path / "train")
    shutil.copytree(few_shapes / "test/star", tmp_path / "val")
    for data, cause in (tmp_path, "val has no images in class folders"), (tmp_path / "val", "has no train/"):
        with pytest.raises(InputError, match=cause) as refused:
            plan(torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3072, 6)), data=data)
        assert len(refused.value.args) == 1


def test_photos_are_turned_by_their_exif_tag_only_if_training_turned_them(trained, few_shapes, tmp_path):
    (upside_down := Image.Exif())[ExifTags.Base.Orientation] = 3
    for file in few_shapes.glob("*/*/*"):
        (copy := tmp_path / file.relative_to(few_shapes)).parent.mkdir(parents=True, exist_ok=True)
        Image.open(file).save(copy, exif=upside_down)
    assert plan(trained, data=tmp_path).classifier.target.preprocessing.as_stored
