"""The options of each kind of model. An audit refuses those of another kind than its target's."""

from typing import Literal

from leakgauge.config.fields import Options, option
from leakgauge.config.values import (
    Accuracy,
    Address,
    Arguments,
    Deviation,
    InterpolationName,
    LocalCode,
    Mean,
    Named,
    Names,
    Size,
    Url,
)


class ClassifierTrainingOptions(Options):
    """A classifier's architecture, images, preprocessing and recipe: what `train` and `audit` share."""

    arch: LocalCode | None = option(
        None, "Target", "NAME", "A torchvision or timm name, FILE.py:CALLABLE or MODULE:CALLABLE."
    )
    arch_args: Arguments | None = option(
        None, "Target", "K=V,K=V", "Arguments for it, such as width=64, or a JSON object."
    )
    data: Address | None = option(
        None, "Target", "DIR", "Images in train/<class>/ and test/<class>/, or a CSV of file and label."
    )
    test_data: Address | None = option(
        None, "Target", "DIR", "The held-out images, where --data has the training ones alone."
    )
    size: Size | None = option(
        None, "Target", "N", "Input size in pixels, as N or HEIGHTxWIDTH. From the model or the data."
    )
    resize: Literal["crop", "squash", "pad"] | None = option(
        None, "Target", "MODE", "crop, squash or pad: how a photo of another shape is fitted to that size."
    )
    crop_share: float | None = option(
        None,
        "Target",
        "X",
        "The share of the scaled photo that is kept: 0.875 for Resize(256), CenterCrop(224).",
        ge=0.1,
        le=1,
    )
    interpolation: InterpolationName | None = option(
        None,
        "Target",
        "NAME",
        "bilinear, bicubic, nearest, lanczos, box, hamming, opencv-linear or opencv-cubic.",
    )
    bgr: bool | None = option(None, "Target", "", "The model takes blue first, as OpenCV reads images.")
    mean: Mean | None = option(
        None, "Target", "R,G,B", "Input mean, from 0 to 1, in the model's channel order."
    )
    std: Deviation | None = option(None, "Target", "R,G,B", "Input deviation, likewise.")
    coarse: Named | dict[str, str] | None = option(
        None, "Target", "A=B|FILE", "Each fine class and its coarse one, or - to leave it out."
    )

    epochs: int = option(20, "Training", "N", "Passes over the training images.", ge=1)
    pretrained: bool = option(False, "Training", "", "Start from ImageNet weights.")
    learning_rate: float | None = option(
        None, "Training", "X", "Peak rate. Chosen to suit the architecture.", gt=0
    )
    batch_size: int = option(64, "Training", "N", "Images in a training step.", ge=2)
    flip: bool = option(
        True, "Training", "", "Mirror training images at random. Turn off for digits and text."
    )
    undersample: bool = option(False, "Training", "", "Even out the classes with NearMiss first.")
    canaries: int | None = option(
        None,
        "Training",
        "N",
        "Mislabel this many images, and train on each by a coin flip.",
        ge=20,
        le=10_000,
    )


class ClassifierOptions(ClassifierTrainingOptions):
    transform: LocalCode | None = option(
        None,
        "Target",
        "FILE.py:NAME",
        "Your own function from a PIL image to the model's input. It runs, as --arch does.",
    )
    held_out_accuracy: Accuracy | None = option(
        None,
        "Target",
        "X",
        "What your training measured on the held-out images, from 0 to 1. They must give it again.",
    )
    labels: Names | None = option(
        None, "Target", "A,B|FILE", "Class names in output order. From the model or the folders."
    )
    checkpoint_weights: Literal["ema", "plain"] | None = option(
        None, "Target", "KIND", "ema or plain, where a checkpoint has both. ema, which is what usually ships."
    )
    trust_model_code: bool = option(
        False, "Target", "", "Run the code in a pickled, .pt2 or hub model. Never from a file."
    )
    access: Literal["weights", "scores", "labels"] | None = option(
        None, "Target", "LEVEL", "What an attacker sees: weights, scores or labels. All that the target has."
    )
    allow_chance: bool = option(False, "Target", "", "Audit a target that scores at chance, as a control.")
    train: bool = option(False, "Training", "", "Train the target from --arch and --data first.")
    scored_images: int | None = option(
        None,
        "Membership",
        "N",
        "Training images that get an answer of their own, at most. 10,000, or fewer above 100 pixels.",
        ge=5,
        le=100_000,
    )
    reference_models: int | None = option(
        None,
        "Membership",
        "N",
        "Train this many, an even number, and run RMIA and LiRA.",
        ge=2,
        le=256,
        multiple_of=2,
    )


class MemberFolderOptions(Options):
    """For a kind whose images have no classes, so that the user names the two sets."""

    members: Address | None = option(
        None, "Membership", "DIR", "Images that a vision-language model was trained on."
    )
    non_members: Address | None = option(
        None, "Membership", "DIR", "Images from the same source that it never saw."
    )
    captions: Address | None = option(
        None, "Membership", "FILE", "Captions of both sets, as JSON Lines, JSON or CSV."
    )


class VisionLanguageOptions(MemberFolderOptions):
    endpoint: Url | None = option(
        None,
        "Membership",
        "URL",
        "An OpenAI-compatible server that has MODEL. Its key is in $OPENAI_API_KEY.",
    )
    concurrency: int = option(4, "Membership", "N", "Requests to the endpoint at one time.", ge=1, le=256)
    reply_hours: float = option(12, "Membership", "X", "How long an endpoint's replies are reused.", ge=0)
    instruction: str = option(
        "Describe this image concisely.",
        "Membership",
        "TEXT",
        "What the target is asked. Best, what training asked.",
    )
    tiles: bool = option(False, "Membership", "", "Let the processor cut images into tiles, if training did.")
