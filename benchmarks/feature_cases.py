"""What `features.py` times: a command and its options for each feature, on a small and a large input."""

import json
import shutil
from pathlib import Path
from typing import NamedTuple

import torch
import yaml
from planted import MODEL, PROMPT
from transformers import AutoConfig, AutoModelForImageTextToText, AutoProcessor

import leakgauge
from leakgauge.data.images import open_image
from leakgauge.models.checkpoints.source import Source, locate
from leakgauge.models.device import choose_device
from leakgauge.models.vlm.weights import VLMWeights

import tiny
from fine_tuning import fine_tune


class Size(NamedTuple):
    classes: int
    images: tuple[int, int]  # of each class: for training, and held out
    few: tuple[int, int]  # the same for fine-tuned evaluation models, which take a second for each
    side: int
    per_class: int
    photos: int  # members of a vision-language model, and as many non-members


SIZES = {"small": Size(5, (20, 6), (3, 3), 32, 1, 5), "large": Size(10, (200, 15), (6, 6), 64, 4, 20)}
VLM_ATTACKS = (
    "icimia,icimia-motion,icimia-jpeg",
    "icimia-text",
    "likelihood",
    "aug-kl",
    "projector-update",
    "caption",
)


def prepare(data: Path, work: Path, size: Size) -> None:
    """An STL-10 classifier, SmolVLM adapters, and tiny random judges for the rows of other features."""
    for name in "images", "few":
        for split, count in zip(("train", "test"), getattr(size, name), strict=True):
            for folder in sorted((data / "stl10" / split).iterdir())[-size.classes :]:
                (own := work / name / split / folder.name).mkdir(parents=True)
                for file in sorted(folder.iterdir())[-count:]:
                    shutil.copy(file, own)
    recipe = {"arch": "mobilenet_v2", "size": size.side, "epochs": 1, "data": work / "images"}
    leakgauge.train(**recipe, store=work / "store", out=work / "target.safetensors")
    torch.manual_seed(0)
    tiny.saved(tiny.blip(), work / "captioner")
    tiny.saved(tiny.clip(), work / "zero_shot")

    rows = list(map(json.loads, (data / "flickr/captions.jsonl").read_text(encoding="utf-8").splitlines()))
    rows = [{"image": row["image"], "caption": row["captions"][0]} for row in rows[-2 * size.photos :]]
    (work / "captions.jsonl").write_text("\n".join(map(json.dumps, rows)), encoding="utf-8")
    for name, own in ("members", rows[::2]), ("non_members", rows[1::2]):
        (work / name).mkdir()
        for row in own:
            shutil.copy(data / "flickr/images" / row["image"], work / name)
    pictures = [open_image(work / "members" / row["image"]) for row in rows[:8:2]]
    captions = [row["caption"] for row in rows[:8:2]]
    for name, base in ("adapter", locate(MODEL)), ("shallow-adapter", shallow_smolvlm(work / "shallow")):
        (adapter,) = fine_tune(VLMWeights(base), pictures, captions, PROMPT, 1, choose_device())
        adapter.save_pretrained(work / name)


def shallow_smolvlm(folder: Path) -> Source:
    """With 3 of its 42 layers, so that an attack's own work shows beside the model's."""
    source = locate(MODEL)
    config = source.load(AutoConfig)
    config.vision_config.num_hidden_layers, config.text_config.num_hidden_layers = 1, 2
    model = source.load_weights(AutoModelForImageTextToText, config=config)
    return tiny.saved((model, source.load(AutoProcessor)), folder)


def cases(work: Path, size: Size, bucket: str) -> dict[str, tuple[str, dict]]:
    """They run in this order on one store, so a row pays only for what no earlier row has made."""
    images = str(work / "images")
    target = {"model": str(work / "target.safetensors"), "per_class": size.per_class, "allow_chance": True}
    stand_ins = {role: str(work / role) for role in ("captioner", "zero_shot")}
    judged = target | {"data": images, "membership": "none"}
    plain, hub = judged | stand_ins, target | stand_ins | {"per_class": max(1, size.per_class // 2)}
    hub |= {"classes": "tank,castle,ostrich,pizza,violin"}
    tuned = {
        "data": str(work / "few"),
        "evaluator_epochs": 1,
        "proxy_steps": 1,
        "per_class": hub["per_class"],
    }
    vlm = {name: str(work / name) for name in ("members", "non_members")}
    vlm |= {"model": str(work / "adapter"), "captions": str(work / "captions.jsonl")}
    shallow = vlm | {"model": str(work / "shallow-adapter")}
    study = {key: value for key, value in plain.items() if key != "per_class"}
    (work / "study.yaml").write_text(
        yaml.safe_dump(study | {"grid": {"per_class": [2, 5], "steps": [8, 16]}})
    )
    audits = {
        "default judges": judged,
        "unchanged": judged,
        "classifier membership": plain | {"membership": "all", "epochs": 2},
        "attacks on weights": plain
        | {"attack": "fv-gan,gmi,lucent,pixels", "prior_steps": 50, "prior_size": 32},
        "attacks by queries": plain
        | {"attack": "scores-only,labels-only", "prior": "smooth", "queries": 400},
        "GMI presets": plain
        | {"attack": "gmi-a,gmi-b,gmi-c", "steps": 20, "prior_steps": 10, "prior_size": 32},
        "224 px ResNet-18": hub | {"model": "timm/resnet18.a1_in1k"},
        "224 px ViT-Ti": hub | {"model": "timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k"},
        "BART-MNLI": judged | {"text_judge": "facebook/bart-large-mnli"},
        "InceptionV3": plain | tuned | {"evaluator": "inception-v3"},
        "ViT-B/16": plain | tuned | {"evaluator": "vit-b16"},
        "tuned judges": judged | {"tune_judges": "held-out", "tune_images": 1, "tune_epochs": 2},
        "bucket": plain | {"store": f"{bucket}/store", "out": f"{bucket}/out"},
        "VLM membership": vlm,
        **{
            f"shallow VLM, {names.partition(',')[0]}": shallow | {"membership": names}
            for names in VLM_ATTACKS
        },
    }
    return {
        "training": ("train", {"arch": "resnet18", "data": images, "size": size.side, "epochs": 1}),
        **{name: ("audit", options) for name, options in audits.items()},
        "study": ("study", {"model": str(work / "study.yaml")}),
        "report": ("report", {}),
    }
