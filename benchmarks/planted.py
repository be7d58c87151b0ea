"""Plants known leaks in SmolVLM: `python benchmarks/planted.py DATA OUT [--encoder]`.

Splits the Flickr photos at random, and writes the two sets, their first captions and the adapters.
"""

import argparse
import json
import random
import shutil
import sys
from pathlib import Path

import torch

from leakgauge.data.images import open_image
from leakgauge.models.checkpoints.source import locate
from leakgauge.models.device import choose_device
from leakgauge.models.vlm import encoder
from leakgauge.models.vlm.weights import VLMWeights

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from fine_tuning import fine_tune

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
PROMPT = "Describe this image concisely."
COUNT = 100


class OnDisk:
    """Keeps the frozen encoder's answers between models and runs. Only untimed work may use it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)

    def __contains__(self, key: str) -> bool:
        return (self.folder / key).exists()

    def __getitem__(self, key: str):
        from transformers.modeling_outputs import BaseModelOutput

        return BaseModelOutput(torch.load(self.folder / key, weights_only=True))

    def __setitem__(self, key: str, answer) -> None:
        torch.save(answer.last_hidden_state, self.folder / f"{key}.part")
        (self.folder / f"{key}.part").rename(self.folder / key)

    def clear(self) -> None:
        pass


def split(data: Path, out: Path, seed: int) -> dict[str, str]:
    """Gives each member's caption."""
    lines = (data / "flickr/captions.jsonl").read_text(encoding="utf-8").splitlines()
    first = {row["image"]: row["captions"][0] for row in map(json.loads, lines)}
    names = random.Random(seed).sample(sorted(first), 2 * COUNT)
    for folder, chosen in ("members", names[:COUNT]), ("non-members", names[COUNT:]):
        (out / folder).mkdir(parents=True, exist_ok=True)
        for name in chosen:
            shutil.copyfile(data / "flickr/images" / name, out / folder / name)
    rows = [json.dumps({"image": name, "caption": first[name]}) for name in names]
    (out / "captions.jsonl").write_text("\n".join(rows), encoding="utf-8")
    return {name: first[name] for name in names[:COUNT]}


def plant(data: Path, out: Path, seed: int, epochs: list[int], train_encoder: bool = False) -> None:
    members = split(data, out, seed)
    folders = {epoch: out / f"{'encoder-' * train_encoder}epoch-{epoch}" for epoch in epochs}
    if all(folder.exists() for folder in folders.values()):
        return
    pictures = [open_image(out / "members" / name) for name in members]
    captions = list(members.values())
    tuning = fine_tune(
        VLMWeights(locate(MODEL)),
        pictures,
        captions,
        PROMPT,
        max(epochs),
        choose_device(),
        train_encoder,
        seed,
    )
    for epoch, adapter in enumerate(tuning, 1):
        print(f"epoch {epoch}", flush=True)
        if epoch in folders:
            adapter.save_pretrained(folders[epoch])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with flickr/")
    parser.add_argument("out", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--epochs", type=int, nargs="+", default=[3, 6])
    parser.add_argument("--encoder", action="store_true", help="train the vision encoder too")
    options = parser.parse_args()
    encoder.SEEN = OnDisk(options.out.parent / "encoded")
    plant(options.data, options.out, options.seed, options.epochs, options.encoder)
