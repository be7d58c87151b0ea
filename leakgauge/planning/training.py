"""What a classifier is trained from: its architecture, images, preprocessing and recipe."""

from dataclasses import dataclass, field, replace

from leakgauge.config import CommonOptions
from leakgauge.data.canaries import Canary, draw_canaries, with_canaries
from leakgauge.data.folders import Dataset
from leakgauge.data.image_sets import ImageSet
from leakgauge.data.undersampling import near_miss
from leakgauge.errors import InputError
from leakgauge.models.checkpoints.architectures import Architecture
from leakgauge.models.checkpoints.loading import fit_channels
from leakgauge.models.preprocessing import Preprocessing
from leakgauge.models.target import Target, make_target
from leakgauge.models.training.loop import Recipe, default_learning_rate
from leakgauge.models.training.pretrained import Pretrained, find_pretrained, start_module
from leakgauge.planning.data_and_arch import stated_in

TRAINED_ON = "v1/trained_on"
CANARIES = "v1/canaries"


@dataclass(frozen=True)
class Training:
    arch: Architecture
    images: ImageSet
    labels: list[str]
    preprocessing: Preprocessing
    pretrained: Pretrained | None
    recipe: Recipe
    untrained: str  # the untrained network's digest, which covers all the code that it runs
    canaries: list[Canary] = field(default_factory=list, repr=False)  # `images` has those trained on


def plan_training(
    options: CommonOptions, arch: Architecture, data: Dataset, transformed: Preprocessing | None
) -> tuple[Training, Target]:
    """Also gives the untrained target, which shows before any long step that the network runs."""
    if len(set(data.train.labels)) < 2:
        raise InputError(f"{options.data} has images of one class only. A classifier needs at least two.")
    size = data.common_size if data.common_size and max(data.common_size) <= 224 else None
    usual = arch.defaults()
    if usual and options.pretrained and arch.can_adjust_input:
        usual = usual.with_pixels(0.5, 0.5)  # what torchvision's `transform_input` turns the images into
    stated = replace(
        stated_in(options, transformed, None), fallback_size=None if options.pretrained else size
    )
    # A checkpoint can hold settings, but no transform. Training makes its own crops of the whole photo.
    preprocessing = replace(
        stated.over(usual), transform=None, as_stored=False, crop_share=options.crop_share or 1.0
    )
    preprocessing = preprocessing.stated_by("model")
    pretrained = find_pretrained(arch) if options.pretrained else None
    module = start_module(arch, len(data.classes), preprocessing, None, options.seed)
    preprocessing = fit_channels(preprocessing, module)
    target = make_target(
        module, preprocessing, name=arch.name, arch=arch.name, sha256="", labels=data.classes
    )
    if target.outputs != len(data.classes):
        raise InputError(
            f"{arch.name} has {target.outputs} outputs, but {options.data} has {len(data.classes)} classes. "
            "Let it take a num_classes argument."
        )
    rate = options.learning_rate or default_learning_rate(module, options.pretrained)
    recipe = Recipe(options.epochs, rate, options.batch_size, options.flip, options.seed)
    images = near_miss(data.train) if options.undersample else data.train
    canaries = draw_canaries(images, options.canaries, options.seed) if options.canaries else []
    images = with_canaries(images, canaries)
    job = Training(arch, images, data.classes, preprocessing, pretrained, recipe, target.digest, canaries)
    return job, target
