"""Membership inference on SmolVLM with planted leaks: `python benchmarks/membership.py DATA OUT [PART...]`.

Each part is an audit, or a table made from audits. Steps are cached in OUT, so parts can run in any order.
"""

import argparse
import csv
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import leakgauge  # isort: skip (it sets what torch reads on import)
import httpx
import numpy as np
import torch
from measuring import measure_command
from PIL import Image
from planted import MODEL, PROMPT, OnDisk, plant

from leakgauge.attacks.membership import FAMILIES, methods_of
from leakgauge.attacks.membership.corruptions import PAPER
from leakgauge.attacks.membership.white_box import patch_similarity
from leakgauge.data.images import open_image
from leakgauge.data.properties import image_properties
from leakgauge.models.checkpoints.source import locate
from leakgauge.models.judges.evaluation import DEFAULT_WEIGHTS, Backbone
from leakgauge.models.vlm import encoder
from leakgauge.models.vlm.local import VLM
from leakgauge.models.vlm.weights import VLMWeights, find_vlm
from leakgauge.reports.tables import SLICES, by_slice
from leakgauge.result import AuditResult
from leakgauge.sections.membership.sample import Sample
from leakgauge.sections.membership.scoring import measure_attacks
from leakgauge.stats.false_alarms import MEMBERSHIP_ALONE
from leakgauge.stats.roc import auc

CPU = torch.device("cpu")
SEED = 1  # the attacks were developed on seed 0
ICIMIA = "default,icimia-motion,icimia-jpeg"
MODELS = {"untouched": "all", "epoch-3": "all", "epoch-6": ICIMIA, "encoder-epoch-3": ICIMIA}


class Bench:
    def __init__(self, data: Path, out: Path) -> None:
        self.data, self.out, self.split = data, out, out / f"seed-{SEED}"
        plant(data, self.split, SEED, [3, 6])

    def audit(self, name: str, model: object, **options: object) -> None:
        sets = {"members": self.split / "members", "non_members": self.split / "non-members"}
        result = leakgauge.audit(str(model), **sets | options, store=self.out / "store", out=self.out / name)
        print(f"{name}: {result.verdict}. {' '.join(result.reasons)}", flush=True)

    def model(self, name: str) -> None:
        if name.startswith("encoder"):
            plant(self.data, self.split, SEED, [3], train_encoder=True)
        model = MODEL if name == "untouched" else self.split / name
        self.audit(name, model, membership=MODELS[name], captions=self.split / "captions.jsonl")

    def confounded(self) -> None:
        """The untouched model, with the members' files at half the size or compressed again."""
        for name, side, quality in ("resized", 112, 90), ("recompressed", 224, 30):
            (folder := self.out / f"{name}-members").mkdir(exist_ok=True)
            for file in (self.split / "members").iterdir():
                open_image(file).resize((side, side)).save(folder / file.name, quality=quality)
            self.audit(name, MODEL, members=folder)

    def endpoint(self) -> None:
        """The 6-epoch model, merged and behind `transformers serve`."""
        vlm = VLM(find_vlm(str(self.split / "epoch-6"), None, False).weights, CPU, frozen_encoder=False)
        shutil.rmtree(folder := self.out / "merged", ignore_errors=True)
        vlm.adapted.merge_and_unload().save_pretrained(folder)
        vlm.processor.save_pretrained(folder)
        program, url = Path(sys.executable).with_name("transformers"), "http://127.0.0.1:8391"
        command = [program, "serve", folder, "--host", "127.0.0.1", "--port", "8391", "--log-level", "error"]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
            try:
                httpx.Client(transport=httpx.HTTPTransport(retries=9)).get(f"{url}/health")
                self.audit("endpoint", folder, endpoint=f"{url}/v1", concurrency=1)
                captions = self.split / "captions.jsonl"
                self.audit("endpoint-captions", folder, endpoint=f"{url}/v1", captions=captions)
            finally:
                server.terminate()

    def false_alarms(self) -> None:
        """To the untouched model all 200 images are non-members, and to a tuned one half of them."""
        backbone = Backbone(locate(DEFAULT_WEIGHTS["frozen"]), CPU)
        untouched = self.scores("untouched")
        for name, wanted in ("untouched", {"member", "non-member"}), ("epoch-6", {"non-member"}):
            rows = [row for row in self.scores(name).values() if row["set"] in wanted and not row["left_out"]]
            files = [self.data / "flickr/images" / row["file"] for row in rows]
            numbers = [image_properties(file.read_bytes()) for file in files]
            properties = {key: np.array([each[key] for each in numbers]) for key in numbers[0]}
            content = backbone.features([open_image(file) for file in files])
            attacks = [
                key for key in methods_of(FAMILIES) if key in rows[0] and key != "weight_change_layers"
            ]
            scores = {key: np.array([row[key] for row in rows]) for key in attacks}
            shared = [key for key in attacks if key in untouched[rows[0]["file"]] and name != "untouched"]
            before = {key: np.array([untouched[row["file"]][key] for row in rows]) for key in shared}
            found = []
            for seed in range(100):
                is_member = np.random.default_rng(seed).permutation(len(rows)) < len(rows) // 2
                found.append(
                    measure_attacks(Sample(is_member, scores, before, properties, content), MEMBERSHIP_ALONE)[
                        0
                    ]
                )
            counts = {
                key: sum(getattr(each, key) for each in found) for key in ("leak_detected", "confounded")
            }
            print(f"{name}, {len(rows)} images, {len(attacks)} attacks, of 100 splits: {counts}", flush=True)

    def scores(self, name: str) -> dict[str, dict]:
        with (self.out / name / "scores.csv").open(encoding="utf-8-sig", newline="") as file:
            return {row["file"]: row for row in csv.DictReader(file, quoting=csv.QUOTE_NONNUMERIC)}

    def order(self) -> None:
        """How well ICIMIA tells 16 images from their half-size copies, by when it corrupts them."""
        vlm, blur = VLM(VLMWeights(locate(MODEL)), CPU), PAPER["icimia"]
        images = [open_image(file) for file in sorted((self.split / "members").iterdir())[:16]]
        images += [image.resize((112, 112), Image.Resampling.BICUBIC) for image in images]
        for name, side in ("before", None), ("after", 512):
            changed = [
                blur.apply(i.resize((side, side), Image.Resampling.BICUBIC) if side else i) for i in images
            ]
            pairs = zip(
                *(vlm.embed(vlm.inputs(each, PROMPT))["projector"] for each in (images, changed)), strict=True
            )
            scores = np.array([patch_similarity(*pair) for pair in pairs])
            print(f"Corrupting {name} resizing: AUC {auc(scores, np.arange(32) >= 16):.2f}")

    def timing(self) -> None:
        """Default audits through the command line, from an empty store and with nothing encoded before."""
        sets = ["--members", self.split / "members", "--non-members", self.split / "non-members"]
        for count in 20, 40:
            with tempfile.TemporaryDirectory() as folder:
                words = [self.split / "epoch-3", *sets, "--captions", self.split / "captions.jsonl"]
                words += [
                    "--membership-images",
                    count,
                    "--store",
                    folder,
                    "--out",
                    self.out / f"timing-{count}",
                ]
                seconds, peak = measure_command("audit", *words)
            print(f"{2 * count} images: {seconds:.0f} s, {peak:.1f} GB", flush=True)

    def table(self) -> None:
        """Each cell is the AUC, and the TPR at 5% FPR."""
        sections = [AuditResult.read(self.out / name / "result.json").membership for name in MODELS]
        columns = []
        for section in sections:
            whole, sliced = by_slice(section)
            found = {
                f"{title}, {part}": cells[part]
                for title, cells in sliced.items()
                for part in SLICES
                if part in cells
            }
            columns.append(
                found | dict(sorted(item for item in whole if "/" not in item[0])) | {"blind": section.blind}
            )
        print("| Attack | " + " | ".join(MODELS) + " |\n" + "|---" * 5 + "|")
        for name in columns[1]:
            cells = [
                f"{c[name].auc.value:.2f}, {c[name].tpr_at_5_fpr.value:.2f}" if name in c else ""
                for c in columns
            ]
            print(f"| {name} | {' | '.join(cells)} |")
        print(f"| Verdict | {' | '.join(section.verdict for section in sections)} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with flickr/")
    parser.add_argument("out", type=Path)
    parser.add_argument(
        "parts",
        nargs="*",
        default=[*MODELS, "table", "confounded", "endpoint", "false_alarms", "order", "timing"],
    )
    options = parser.parse_args()
    encoder.SEEN = OnDisk(options.out / "encoded")
    bench = Bench(options.data, options.out.absolute())
    for part in options.parts:
        started = time.perf_counter()
        bench.model(part) if part in MODELS else getattr(bench, part)()
        print(f"({part}: {time.perf_counter() - started:.0f} s)", file=sys.stderr, flush=True)
