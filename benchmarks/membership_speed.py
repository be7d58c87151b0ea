"""All the paper's attacks together, against a plain loop: `python benchmarks/membership_speed.py DATA`.

The loop runs each attack on each image with transformers alone. It shares our formulas, the model and its
precision, and one description and forward pass serve all the settings and slices of one attack.
"""

import argparse
import resource
import time
from pathlib import Path

import leakgauge  # isort: skip (it sets what torch reads on import)  # noqa: F401
import numpy as np
import torch
from planted import MODEL, PROMPT

from leakgauge.attacks.membership import corruptions, likelihood
from leakgauge.attacks.membership.white_box import Asked, Attacker, patch_similarity
from leakgauge.data.images import open_image
from leakgauge.models.checkpoints.source import locate
from leakgauge.models.vlm import MAX_TOKENS
from leakgauge.models.vlm.local import VLM
from leakgauge.models.vlm.weights import VLMTarget, VLMWeights

CPU = torch.device("cpu")
LIKELIHOODS = ("perplexity", "min_k", "max_prob_gap", "max_renyi", "mod_renyi")
FAMILIES = (*corruptions.PAPER, "icimia-text", "likelihood", "aug-kl")


@torch.no_grad()
def plain(vlm: VLM, image) -> dict[str, object]:
    def describe(shown):
        inputs = vlm.inputs([shown], PROMPT)
        written = vlm.model.generate(**inputs, max_new_tokens=MAX_TOKENS, do_sample=False)
        return [written[0, inputs["input_ids"].shape[1] :].tolist()]

    def read(shown, answer):
        return vlm.predict(vlm.inputs([shown], PROMPT), answer)[0]

    def embed(shown):
        inputs = vlm.inputs([shown], PROMPT)
        output = vlm.model.get_image_features(inputs["pixel_values"], inputs["pixel_attention_mask"])
        return {"encoder": output.last_hidden_state[0].float(), "projector": output.pooler_output[0].float()}

    scores = {}
    for attack in LIKELIHOODS:
        found = likelihood.likelihood_scores(*read(image, describe(image)))
        scores |= {name: value for name, value in found.items() if name.startswith(attack)}
    own = read(image, answer := describe(image))
    found = [
        likelihood.divergences(own.logits, read(c, answer).logits, own.slices)
        for c in corruptions.augmented(image)
    ]
    scores |= {f"aug_kl/{part}": np.mean([each[part] for each in found]) for part in found[0]}
    for corruption in corruptions.PAPER.values():
        one, other = embed(image), embed(corruption.apply(image))
        scores |= {
            f"icimia_{stage}_{corruption}": patch_similarity(one[stage], other[stage]) for stage in one
        }
    scores["text/original"] = vlm.text(describe(image))[0]
    scores[f"text/{corruptions.PAPER_TEXT}"] = vlm.text(describe(corruptions.PAPER_TEXT.apply(image)))[0]
    return scores


def main(data: Path, count: int, looped: int) -> None:
    images = [open_image(file) for file in sorted((data / "flickr/images").iterdir())[:count]]
    weights = VLMWeights(locate(MODEL))
    attacker, vlm = Attacker(VLMTarget(weights), CPU), VLM(weights, CPU, frozen_encoder=False)
    started = time.perf_counter()
    ours = attacker.score(images, None, Asked(PROMPT, FAMILIES))[0]
    together = (time.perf_counter() - started) / count
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    started = time.perf_counter()
    theirs = [plain(vlm, image) for image in images[:looped]]
    alone = (time.perf_counter() - started) / looped
    print(f"Each image: {together:.1f} s ({peak:.1f} GB), looped {alone:.1f} s: {alone / together:.1f}x")
    descriptions = ours.descriptions[corruptions.ORIGINAL]
    same = [row for row in range(looped) if descriptions[row] == theirs[row]["text/original"]]
    numbers = [name for name in theirs[0] if not name.startswith("text/")]
    errors = [abs(ours.scores[name][row] / theirs[row][name] - 1) for name in numbers for row in same]
    print(
        f"{len(same)} of {looped} descriptions are the same. Relative differences in {len(numbers)} scores:"
    )
    print(f"median {np.median(errors):.1e}, largest {max(errors):.1e}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with flickr/")
    parser.add_argument("--images", type=int, default=20)
    parser.add_argument("--looped", type=int, default=4, help="how many of them the plain loop scores")
    options = parser.parse_args()
    main(options.data, options.images, options.looped)
