"""Runs the attacks on a vision-language model whose weights are at hand, sharing all the work that it can."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from leakgauge.attacks.membership import Readings, corruptions, likelihood, update
from leakgauge.models.batching import in_batches
from leakgauge.models.vlm import encoder
from leakgauge.models.vlm.local import VLM
from leakgauge.models.vlm.weights import VLMTarget

Captions = Sequence[Sequence[str]]  # several for each image


class Asked(NamedTuple):
    instruction: str
    families: tuple[str, ...]
    sweep: bool = False


class Attacker:
    """Holds the target and, where it is known, the model before fine-tuning."""

    def __init__(self, model: VLMTarget, device: torch.device) -> None:
        self.target = VLM(model.weights, device)
        self.before: Callable[[], AbstractContextManager[VLM]] | None = None
        if model.weights.adapter and self.target.base_is_intact:
            self.before = self.target.without_adapter
        elif model.weights.adapter or model.before:
            earlier = VLM(model.before or model.weights, device, with_adapter=False)
            self.before = lambda: nullcontext(earlier)
        self.directions: Tensor | None = None
        if self.before and (layer := self.target.projector_layer()):
            with self.before() as base:
                if old := base.projector_layer():
                    self.directions = update.weak_directions(old.weight, layer.weight)

    @torch.no_grad()
    def score(
        self, images: Sequence[Image.Image], captions: Captions | None, asked: Asked
    ) -> tuple[Readings, Readings]:
        """The target's readings, and those of the model before fine-tuning, which may be empty."""

        def score_batch(rows: slice) -> tuple[Readings, Readings]:
            try:
                return self._score_batch(images[rows], captions and captions[rows], asked)
            finally:
                encoder.SEEN.clear()

        parts = in_batches(len(images), self.target.batch, "Scoring images", score_batch)
        own, base = zip(*parts, strict=True)
        return Readings.joined(own), Readings.joined(base)

    def _score_batch(
        self, images: Sequence[Image.Image], captions: Captions | None, asked: Asked
    ) -> tuple[Readings, Readings]:
        own, now = _read(self.target, images, captions, asked)
        base = Readings({}, {}, {})
        if self.before:
            with self.before() as earlier:
                base, then = _read(earlier, images, captions, asked._replace(sweep=False))
            if now:
                gains = (np.subtract(*pair) for pair in zip(now, then, strict=True))
                own.scores["caption_ratio"] = [float(gain.max()) for gain in gains]
        if "projector-update" in asked.families and self.directions is not None:
            tokens = self.target.projector_inputs(self.target.inputs(images, asked.instruction))
            own.scores["projector_update"] = [update.overlap(each, self.directions) for each in tokens]
        return own, base


def _read(
    vlm: VLM, images: Sequence[Image.Image], captions: Captions | None, asked: Asked
) -> tuple[Readings, list[list[float]]]:
    """Also gives the likelihood of each caption of each image, where that attack runs."""
    families, inputs = set(asked.families), vlm.inputs(images, asked.instruction)
    embedded = corruptions.embedded(families)
    original = vlm.embed(inputs) if embedded or asked.sweep else {}

    def changed(corruption: corruptions.Corruption) -> Any:
        return vlm.inputs([corruption.apply(image) for image in images], asked.instruction)

    def similarities(chosen: Sequence[corruptions.Corruption]) -> dict[str, list[float]]:
        return {
            corruption.score_name(stage): list(map(patch_similarity, original[stage], patches, strict=True))
            for corruption in chosen
            for stage, patches in vlm.embed(changed(corruption)).items()
        }

    scores = similarities(embedded)
    sweeps = similarities(corruptions.SWEEP) if asked.sweep else {}

    described = corruptions.described(families, asked.sweep)
    reads_tokens = bool(families & {"likelihood", "aug-kl"})
    answers = vlm.describe(inputs) if described or reads_tokens else []
    descriptions: dict[str, Any] = {corruptions.ORIGINAL: vlm.text(answers)} if described else {}
    for corruption in described:
        descriptions[str(corruption)] = vlm.text(vlm.describe(changed(corruption)))
    predictions = vlm.predict(inputs, answers) if reads_tokens else []
    if "likelihood" in families:
        scores |= _by_name([likelihood.likelihood_scores(*each) for each in predictions])
    if "aug-kl" in families:
        scores |= _aug_kl(vlm, images, answers, predictions, asked.instruction)
    of_captions = []
    if captions and "caption" in families:
        of_captions = _caption_likelihoods(vlm, inputs, captions, asked.instruction)
        scores["caption"] = list(map(max, of_captions))
    return Readings(scores, sweeps, descriptions), of_captions


def patch_similarity(one: Tensor, other: Tensor) -> float:
    """ICIMIA's white-box score, for (patches, width) embeddings."""
    return float(torch.cosine_similarity(one, other).mean())


def _by_name(rows: list[dict[str, float]]) -> dict[str, list[float]]:
    return {name: [row[name] for row in rows] for name in rows[0]}


def _aug_kl(
    vlm: VLM, images: Sequence[Image.Image], answers: Any, predictions: Any, instruction: str
) -> dict[str, list[float]]:
    found: list[dict[str, list[float]]] = [defaultdict(list) for _ in images]
    for copies in zip(*map(corruptions.augmented, images), strict=True):
        if vlm.tokens_vary:  # the positions must line up
            copies = tuple(copy.resize(image.size) for copy, image in zip(copies, images, strict=True))
        others = vlm.predict(vlm.inputs(copies, instruction), answers)
        for row, own, other in zip(found, predictions, others, strict=True):
            for name, value in likelihood.divergences(own.logits, other.logits, own.slices).items():
                row[f"aug_kl/{name}"].append(value)
    return _by_name([{name: float(np.mean(values)) for name, values in row.items()} for row in found])


def _caption_likelihoods(vlm: VLM, inputs: Any, captions: Captions, instruction: str) -> list[list[float]]:
    """Of each of an image's captions. Any one of them may be the one that training used."""
    found: list[list[float]] = [[] for _ in captions]
    for turn in range(max(map(len, captions))):
        answers = [vlm.answer_tokens(instruction, own[turn % len(own)]) for own in captions]
        for row, each in zip(found, vlm.predict(inputs, answers, answer_only=True), strict=True):
            rows = each.slices["desp"]
            row.append(likelihood.mean_log_likelihood(each.logits[rows], each.tokens[rows]))
    return found
