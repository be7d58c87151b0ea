"""A light vision-language fine-tune: `python benchmarks/membership_lora.py DATA OUT`.

One epoch of LoRA on SmolVLM with the projector frozen, on images of 256 pixels.
"""

import argparse
from pathlib import Path

import leakgauge  # isort: skip (it sets what torch reads on import)
from planted import MODEL, PROMPT, split  # it puts tests/ on the path

from leakgauge.data.images import open_image
from leakgauge.models.device import choose_device
from leakgauge.models.vlm.weights import VLMWeights

from fine_tuning import fine_tune, for_small_images


def main(data: Path, out: Path, seed: int) -> None:
    captions = split(data, out, seed)
    if not (adapter := out / "adapter").exists():
        base = VLMWeights(for_small_images(MODEL, 256, out / "base"))
        pictures = [open_image(out / "members" / name) for name in captions]
        texts, device = list(captions.values()), choose_device()
        (tuned,) = fine_tune(base, pictures, texts, PROMPT, 1, device, seed=seed, train_projector=False)
        tuned.save_pretrained(adapter)
    sets = {
        "members": out / "members",
        "non_members": out / "non-members",
        "captions": out / "captions.jsonl",
    }
    result = leakgauge.audit(
        adapter, **sets, membership="caption,weight-change", store=out / "store", out=out / "audit"
    )
    for name, attack in result.membership.attacks.items():
        print(f"| {name} | {attack.auc.value:.2f} | {attack.tpr_at_5_fpr.value:.0%} |")
    print(result.verdict, result.membership.positive_control, result.timings)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with flickr/")
    parser.add_argument("out", type=Path)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    main(options.data, options.out.absolute(), options.seed)
