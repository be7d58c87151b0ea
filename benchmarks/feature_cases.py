"""What `features.py` times: a command and its options for each feature, on a small and a large input."""

import json
import shutil
from pathlib import Path
from typing import NamedTuple

import torch
import yaml
from planted import MODEL, PROMPT

import leakgauge
from leakgauge.data.images import open_image
from leakgauge.models.device import choose_device
from leakgauge.models.source import locate
from leakgauge.models.vlm.lora import fine_tune
from leakgauge.models.vlm.weights import VLMWeights

import tiny


class Size(NamedTuple):
    classes: int
    train: int  # images of each class, as is the next
    test: int
    side: int
    per_class: int
    photos: int  # members of a vision-language model, and as many non-members


SIZES = {"small": Size(5, 20, 6, 32, 1, 5), "large": Size(10, 200, 15, 64, 4, 20)}
VLM_ATTACKS = (
    "icimia,icimia-motion,icimia-jpeg",
    "icimia-text",
    "likelihood",
    "aug-kl",
    "projector-update",
    "caption",
)


def prepare(data: Path, work: Path, size: Size) -> None:
    """An STL-10 classifier, a SmolVLM adapter, and tiny random judges for the rows of other features."""
    for split, count in ("train", size.train), ("test", size.test):
        for folder in sorted((data / "stl10" / split).iterdir())[-size.classes :]:
            (own := work / "images" / split / folder.name).mkdir(parents=True)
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
    (adapter,) = fine_tune(VLMWeights(locate(MODEL)), pictures, captions, PROMPT, 1, choose_device())
    adapter.save_pretrained(work / "adapter")


def cases(work: Path, size: Size, bucket: str) -> dict[str, tuple[str, dict]]:
    """They run in this order on one store, so a row pays only for what no earlier row has made."""
    images = str(work / "images")
    target = {"model": str(work / "target.safetensors"), "per_class": size.per_class, "allow_chance": True}
    stand_ins = {role: str(work / role) for role in ("captioner", "zero_shot")}
    judged = target | {"data": images, "membership": "none"}
    plain, hub = judged | stand_ins, target | stand_ins | {"per_class": max(1, size.per_class // 2)}
    hub |= {"classes": "tank,castle,ostrich,pizza,violin"}
    tuned = {"evaluator_epochs": 1, "proxy_steps": 1}
    vlm = {name: str(work / name) for name in ("members", "non_members")}
    vlm |= {"model": str(work / "adapter"), "captions": str(work / "captions.jsonl")}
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
        "attacks by queries": plain | {"attack": "scores-only,labels-only", "prior": "smooth"},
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
        **{f"VLM {names.partition(',')[0]}": vlm | {"membership": names} for names in VLM_ATTACKS},
    }
    return {
        "training": ("train", {"arch": "resnet18", "data": images, "size": size.side, "epochs": 2}),
        **{name: ("audit", options) for name, options in audits.items()},
        "study": ("study", {"model": str(work / "study.yaml")}),
        "report": ("report", {}),
    }
