"""Builds a classifier from a timm or transformers model folder, with or without an adapter."""

import re
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import timm
import torch
from PIL import Image
from torch import Tensor, nn

from leakgauge.data.resizing import Interpolation, Mode
from leakgauge.digests import digest_of
from leakgauge.errors import InputError, unsupported_kind
from leakgauge.limits import MAX_OUTPUTS, MAX_SIDE, check_limit
from leakgauge.models.checkpoints import adapters
from leakgauge.models.checkpoints.architectures import find_architecture, timm_preprocessing
from leakgauge.models.checkpoints.layers import fit_head
from leakgauge.models.checkpoints.reading import read_checkpoint
from leakgauge.models.checkpoints.source import Source
from leakgauge.models.checkpoints.state_dicts import Weights, load_strictly
from leakgauge.models.preprocessing import Preprocessing, from_transform
from leakgauge.models.stated import Stated
from leakgauge.models.target import multi_label_error

PHOTO_SIZE = (300, 400)  # on which a library's transform is tried
PILLOW_FILTERS: list[Interpolation] = ["nearest", "lanczos", "bilinear", "bicubic", "box", "hamming"]
# By a part of the class name in a config.json.
OTHER_KINDS = {
    "ObjectDetection": "an object detector",
    "Segmentation": "a segmentation model",
    "DepthEstimation": "a depth estimator",
    "Video": "a video model",
    "Audio": "an audio model",
    "CausalLM": "a language model",
    "LMHead": "a language model",
    "MaskedLM": "a language model",
    "SequenceClassification": "a text classifier",
}


@dataclass(frozen=True)
class HubClassifier:
    module: nn.Module
    preprocessing: Preprocessing
    arch: str
    labels: list[str] | None
    revision: str  # stands for all its files
    base: str | None = None


def build_classifier(source: Source, stated: Stated) -> HubClassifier:
    if not source.is_adapter:
        return _build(source, source, stated, {})
    adapters.adapter_config(source)  # refuses a setting before the base is downloaded
    base = adapters.find_base(source, stated.base)
    weights = adapters.adapter_weights(source)
    saved = {key.removeprefix("base_model.model."): value for key, value in weights.items()}
    built = _build(base, adapters.processor_source(base, source), stated, saved)
    module = adapters.attach_adapter(built.module, source).merge_and_unload()
    return replace(
        built, module=module, revision=digest_of(source, base), base=f"{base.name}@{base.revision}"
    )


def _build(source: Source, processor: Source, stated: Stated, adapter: Weights) -> HubClassifier:
    config = source.config()
    if "pretrained_cfg" in config:
        return _build_timm(source, config, stated, adapter)
    _check_kind(source.name, config, has_adapter=bool(adapter))
    source = replace(source, trusted=stated.trusted and "auto_map" in config)
    return _build_transformers(source, replace(processor, trusted=source.trusted), stated, adapter)


def _check_kind(name: str, config: dict[str, Any], has_adapter: bool) -> None:
    classes = str(config.get("architectures") or "")
    if config.get("problem_type") == "multi_label_classification":
        raise multi_label_error(name, "its config.json says so")
    adapter_may_add_head = has_adapter and "vision_config" not in config
    if "ImageClassification" in classes or "auto_map" in config or adapter_may_add_head:
        return
    if "vision_config" in config and re.search("Generation|CausalLM", classes):
        advice = "Pass --members and --non-members, and no --data."
        raise InputError(f"{name} is a vision-language model. {advice}")
    kind = next((kind for part, kind in OTHER_KINDS.items() if part in classes), None)
    if "_diffusers_version" in config:
        kind = "part of a diffusion model"
    elif kind is None and classes and not has_adapter:
        is_text = "vocab_size" in config
        kind = "a text model" if is_text else "an embedding model, with no last layer for classes"
    if kind:
        raise unsupported_kind(name, kind)


def _build_timm(source: Source, config: dict[str, Any], stated: Stated, adapter: Weights) -> HubClassifier:
    settings = config["pretrained_cfg"]
    own = timm_preprocessing(settings).stated_by("model")
    if own.resize == "pad":  # timm pads with the mean, where leakgauge's own padding is black
        keys = ("input_size", "mean", "std", "crop_pct", "crop_mode", "interpolation")
        call = timm.data.create_transform(**{key: settings[key] for key in keys if key in settings})
        own = replace(own, transform=from_transform(call, PHOTO_SIZE, "model", source.revision).transform)
    preprocessing = stated.over(own)
    arch = find_architecture(f"timm/{config['architecture']}", allow_code=False)
    options = dict(config.get("model_args", {}))
    # Refuse the arguments with which a model's files could make timm read or fetch something else.
    for key, value in options.items():
        if re.search("pretrained|checkpoint|cache", key) or re.search(r"[/\\]", str(value)):
            raise InputError(f"{source.name} has the model_args {key}, which could name a file. Remove it.")
    if pool := config.get("global_pool"):
        options["global_pool"] = pool
    if not (outputs := config["num_classes"]) and not adapter:
        raise unsupported_kind(source.name, "an embedding model, with no last layer for classes")
    check_limit(source.name, outputs, "outputs", MAX_OUTPUTS)
    module = arch.build(outputs, preprocessing.size, settings["input_size"][0], **options)
    load_strictly(module, read_checkpoint(source.weights_file()).weights, source.name, arch.name)

    labels = config.get("label_names")
    # The weights' tag names their training set, as in `a1_in1k`.
    is_imagenet = re.search(r"(^|[._])in", str(settings.get("tag", "")))
    if not labels and is_imagenet and (subset := timm.data.infer_imagenet_subset(config)):
        info = timm.data.ImageNetInfo(subset)
        labels = [info.index_to_description(index) for index in range(info.num_classes())]
    head = adapter.get(f"{module.pretrained_cfg.get('classifier')}.weight")  # type: ignore[operator, union-attr]
    if head is not None and len(head) != outputs:
        check_limit("The adapter", len(head), "outputs", MAX_OUTPUTS)
        module.reset_classifier(len(head))  # type: ignore[operator]
        labels = None
    return HubClassifier(module, preprocessing, arch.name, labels, source.revision)


def _build_transformers(source: Source, processor: Source, stated: Stated, adapter: Weights) -> HubClassifier:
    from transformers import AutoImageProcessor, AutoModelForImageClassification

    module = source.load_weights(AutoModelForImageClassification, supplied=adapter, dtype=torch.float32)
    labels: list[str] | None = [module.config.id2label[index] for index in range(module.config.num_labels)]
    own = module.state_dict()
    resized = {key: value for key, value in adapter.items() if key in own and value.shape != own[key].shape}
    if resized:
        fit_head(module, own | resized)
    if resized or labels == [f"LABEL_{index}" for index in range(module.config.num_labels)]:
        labels = None
    preprocessing = stated.over(_processor_preprocessing(processor.load(AutoImageProcessor), processor))
    return HubClassifier(module, preprocessing, type(module).__name__, labels, source.revision)


def _process(processor: Any, image: Image.Image) -> Tensor:
    return processor(image, return_tensors="pt")["pixel_values"][0]


def _processor_preprocessing(processor: Any, source: Source) -> Preprocessing:
    """The processor itself prepares the images. Its settings are read too, in case a flag changes one."""
    size, crop = (dict(getattr(processor, name, None) or {}) for name in ("size", "crop_size"))
    sides = [side for side in (*size.values(), *crop.values()) if isinstance(side, int)]
    check_limit(f"The input of {source.name}", max(sides, default=0), "pixels on a side", MAX_SIDE)
    found = from_transform(partial(_process, processor), PHOTO_SIZE, "model", source.revision)
    resize: Mode = "crop" if size.get("shortest_edge") else "squash"
    share = found.size[0] / (size.get("shortest_edge") or size.get("height") or found.size[0])
    if crop_pct := getattr(processor, "crop_pct", None):  # ConvNeXt's, which squashes from 384 pixels up
        share = crop_pct
        if resize == "crop" and found.size[0] >= 384:
            resize, share = "squash", 1
    resample = getattr(processor, "resample", 2)
    interpolation = PILLOW_FILTERS[resample] if isinstance(resample, int) else "bilinear"
    return replace(found, resize=resize, crop_share=min(1.0, share), interpolation=interpolation)
