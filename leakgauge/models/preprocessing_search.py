"""Finds the preprocessing that nobody has stated: the one with the lowest loss on training images.

One group of settings is varied at a time. Its candidates race on a few images, the best go on to more, and
the winner replaces the current choice only where it is clearly better.
"""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import bdtrc, ndtr

from leakgauge.data.image_sets import ImageSet
from leakgauge.data.images import Size, depends_on_viewer, pick
from leakgauge.data.resizing import Interpolation, Mode
from leakgauge.models.accelerate import accelerate
from leakgauge.models.device import seeded
from leakgauge.models.preprocessing import IMAGENET_MEAN, IMAGENET_STD, Preprocessing, per_channel
from leakgauge.models.target import Target, visible_output

SIDES = (224, 32, 64, 28, 48, 96, 112, 128, 160, 256, 299)
MAX_OWN_SIDE = 512  # larger photos are hardly ever fed as they are
FITS: list[tuple[Mode, float]] = [
    ("crop", 1),
    ("squash", 1),
    ("pad", 1),
    ("crop", 0.875),
    ("crop", 0.95),
    ("squash", 0.875),
]
INTERPOLATIONS: list[Interpolation] = ["bilinear", "bicubic", "nearest", "opencv-linear"]
NORMALISATIONS = {
    "ImageNet": (IMAGENET_MEAN, IMAGENET_STD),
    "0.5": ((0.5,), (0.5,)),
    "none": ((0.0,), (1.0,)),
    "0 to 255": ((0.0,), (1 / 255,)),
    "CIFAR-10": ((0.4914, 0.4822, 0.4465), (0.247, 0.2435, 0.2616)),
    "CIFAR-10, as often copied": ((0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.201)),
    "MNIST": ((0.1307,), (0.3081,)),
    "CLIP": ((0.4815, 0.4578, 0.4082), (0.2686, 0.2613, 0.2758)),
}
# In each stage of a race: the images seen so far, and how many challengers go on.
STAGES = ((16, 6), (48, 3), (96, 1))
SAMPLE = STAGES[-1][0]
IMAGES_AT_ONCE = 8
LEVEL = 0.01  # of the tests of which a winner must pass one
MAX_ROUNDS = 2
SMOOTHING = 0.02
MAX_LOSS = 5.0  # so that no single image decides

Losses = NDArray[np.float64]


def half_of(sha256: str) -> int:
    """Which half of the images a file belongs to, 0 or 1. It does not depend on whether it is a member."""
    return int(sha256[-1], 16) % 2


def search_preprocessing(
    target: Target, train: ImageSet, sizes: list[Size], device: torch.device
) -> list[Preprocessing]:
    """Returns three: the best preprocessing for all the images, and the one to score each half with.

    A choice made on the very images that are scored would flatter their loss and fake a leak. So each half
    gets what was chosen on the other.
    """
    halves = [
        ImageSet(tuple(file for file in train.files if half_of(file.sha256) == half)[:SAMPLE])
        for half in (0, 1)
    ]
    try:
        with seeded(0, device), torch.no_grad():
            quick = replace(target, network=accelerate(target, device))
            searches = [_Search(target, quick, images, sizes, device) for images in halves]
            chosen = [search.run() for search in searches]
            best = chosen[0]
            if chosen[0] != chosen[1]:
                totals = np.sum([search.losses(chosen, SAMPLE).sum(1) for search in searches], axis=0)
                best = chosen[int(totals.argmin())]
    finally:
        target.network.cpu()
    return [best, chosen[1], chosen[0]]


def sample_loss(target: Target, train: ImageSet, device: torch.device) -> float:
    sample = ImageSet(train.files[:SAMPLE])
    return float(_losses(target.predict(sample, device), sample.labels).mean())


def _losses(logits: torch.Tensor, labels: list[int]) -> Losses:
    """Each image's cross-entropy against its strongest rival class, at the temperature that suits them best.

    Plain cross-entropy would favour any input that merely makes the logits larger, such as too small a
    deviation. The best temperature cancels that, and a little label smoothing keeps it finite.
    """
    logits, right = logits.double().cpu(), torch.tensor(labels)[:, None]
    margins = logits.gather(1, right)[:, 0] - logits.scatter(1, right, -torch.inf).amax(1)
    margins = margins / margins.square().mean().sqrt().clamp(min=1e-12)
    scaled = np.geomspace(0.1, 40, 241)[:, None] * margins.numpy()
    losses = (1 - SMOOTHING) * np.logaddexp(0, -scaled) + SMOOTHING * np.logaddexp(0, scaled)
    losses = np.minimum(losses, MAX_LOSS)
    return losses[losses.mean(1).argmin()]


def _is_blind(logits: torch.Tensor, labels: list[int]) -> bool:
    """Whether images of several classes all get one answer, so that the loss says nothing about the input."""
    answers = set(logits.argmax(1).tolist())
    return len(answers) == 1 and labels.count(answers.pop()) < 0.75 * len(labels)


def _is_clear_gain(gains: Losses) -> bool:
    """Whether the loss falls significantly: on average (z-test), or on most images (sign test)."""
    wins, defeats = int((gains > 1e-12).sum()), int((gains < -1e-12).sum())
    p_of_mean = ndtr(-gains.mean() * len(gains) ** 0.5 / (gains.std() + 1e-12))
    p_of_signs = bdtrc(wins - 1, wins + defeats, 0.5)
    return bool(gains.mean() > 0 and min(p_of_mean, p_of_signs) < LEVEL)


class _Search:
    """The search on one half of the images. `quick` is the same model, faster and slightly less exact."""

    def __init__(
        self, target: Target, quick: Target, images: ImageSet, sizes: list[Size], device: torch.device
    ) -> None:
        self.target, self.quick, self.images, self.sizes, self.device = target, quick, images, sizes, device
        # The key is (quickly, candidate, first row). The value is None where the model could not run.
        self.logits: dict[tuple[bool, Preprocessing, int], torch.Tensor | None] = {}

    def run(self) -> Preprocessing:
        best, settled = self.target.preprocessing, 0  # `settled` counts the groups tried since a change
        if not self.images:
            return best
        coarse = [self._sizes, self._colours]
        groups: list[Callable[[Preprocessing], Iterator[Preprocessing]]]
        groups = [*coarse, self._fits, self._interpolations, self._orientations]
        for group in groups * MAX_ROUNDS:
            challengers = [each for each in dict.fromkeys(group(best)) if each != best]
            winner = self._race(best, challengers, quickly=group in coarse)
            settled = settled + 1 if winner == best else 1
            best = winner
            if settled == len(groups):
                break
        return best

    def _race(self, current: Preprocessing, challengers: list[Preprocessing], quickly: bool) -> Preprocessing:
        for count, going_on in STAGES:
            if not challengers:
                return current
            losses = self.losses([current, *challengers], count, quickly)
            gains = losses[0] - losses[1:]
            # Drop the challengers that trail by more than one standard error.
            hopeful = gains.mean(1) + gains.std(1) / gains.shape[1] ** 0.5 > 0
            ranked = [row for row in np.argsort(-gains.mean(1), kind="stable") if hopeful[row]][:going_on]
            challengers, gains = [challengers[row] for row in ranked], gains[ranked]
        if not challengers:
            return current
        # If the current size is a guess that the photos do not support, any gain is enough to replace it.
        winner, photo_size = challengers[0], self.images.files[0].size
        replaces_guess = current.size not in (winner.size, photo_size) and gains[0].mean() > 0
        return winner if replaces_guess or _is_clear_gain(gains[0]) else current

    def losses(self, candidates: list[Preprocessing], count: int, quickly: bool = False) -> Losses:
        """The loss of each candidate on each of the first `count` images: (candidates, images)."""
        labels = self.images.labels[:count]
        starts = range(0, len(labels), IMAGES_AT_ONCE)
        for start in starts:
            new = [each for each in candidates if (quickly, each, start) not in self.logits]
            self._run_on(start, new, quickly)
        found = np.full((len(candidates), len(labels)), MAX_LOSS)
        for row, candidate in enumerate(candidates):
            parts = [part for start in starts if (part := self.logits[quickly, candidate, start]) is not None]
            if parts and len(parts) == len(starts) and not _is_blind(torch.cat(parts), labels):
                found[row] = _losses(torch.cat(parts), labels)
        return found

    def _run_on(self, start: int, candidates: list[Preprocessing], quickly: bool) -> None:
        """Stores each candidate's logits for one batch, whose images are decoded only once."""
        model = self.quick if quickly else self.target
        for as_stored, alike in itertools.groupby(candidates, lambda each: each.as_stored):
            images = replace(self.images, as_stored=as_stored)
            photos = list(pick(images, slice(start, start + IMAGES_AT_ONCE)))
            for candidate in alike:
                pixels, network = (
                    candidate.pixels(photos),
                    model.with_preprocessing(candidate).network.to(self.device),
                )
                try:
                    logits = visible_output(network(pixels.to(self.device)), model.access).cpu()
                    runs = logits.shape == (len(photos), model.outputs) and bool(logits.isfinite().all())
                except Exception:  # the user's code fails in its own way on a size that it does not take
                    runs = False
                self.logits[quickly, candidate, start] = logits if runs else None

    def _sizes(self, current: Preprocessing) -> Iterator[Preprocessing]:
        """A model knows its images only at the right size and fit together, so these are tried in pairs."""
        if not current.is_guess("size"):
            return
        # Large sizes are costly, so after the first race only those nearby run again.
        sizes = [size for size in self.sizes if not self.logits or 0.5 <= size[0] / current.size[0] <= 1.35]
        for size in sizes:
            yield from self._fits(replace(current, size=size), FITS[:2])

    def _colours(self, current: Preprocessing) -> Iterator[Preprocessing]:
        orders = (False, True) if current.is_guess("bgr") and current.channels == 3 else (current.bgr,)
        normalisations = [(current.mean, current.std)]
        if current.is_guess("mean"):
            normalisations += [
                (per_channel(mean, current.channels), per_channel(std, current.channels))
                for mean, std in NORMALISATIONS.values()
            ]
        for bgr, (mean, std) in itertools.product(orders, normalisations):
            yield replace(current, bgr=bgr, mean=mean, std=std)

    def _fits(self, current: Preprocessing, fits: list[tuple[Mode, float]] = FITS) -> Iterator[Preprocessing]:
        height, width = current.size
        same_shape = all(file.size[0] * width == file.size[1] * height for file in self.images.files)
        for resize, share in fits:
            yield replace(
                current,
                resize=resize if current.is_guess("resize") and not same_shape else current.resize,
                crop_share=share if current.is_guess("crop_share") else current.crop_share,
            )

    def _interpolations(self, current: Preprocessing) -> Iterator[Preprocessing]:
        is_scaled = current.crop_share < 1 or any(file.size != current.size for file in self.images.files)
        if current.is_guess("interpolation") and is_scaled:
            yield from (replace(current, interpolation=each) for each in INTERPOLATIONS)

    def _orientations(self, current: Preprocessing) -> Iterator[Preprocessing]:
        if any(depends_on_viewer(file.content()) for file in self.images.files):
            yield replace(current, as_stored=not current.as_stored)
