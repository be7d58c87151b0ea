"""Scores records by how far their gradients lie along the weights' change, for any kind of model."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from leakgauge.attacks.membership.calibration import standardised, without_class_means
from leakgauge.attacks.membership.weight_change.signals import Layer, Signal, watch
from leakgauge.attacks.membership.weight_change.whitening import Whitener
from leakgauge.models.batching import HalvingBatch
from leakgauge.models.checkpoints.matching import has_changed
from leakgauge.models.checkpoints.state_dicts import Weights
from leakgauge.progress import track

SHARE_OF_WEIGHTS = 0.8  # the last layers that hold so many of the changed weights are read
MAX_WIDTH = 5000  # of a layer's inputs or outputs
MAX_MOMENT_BYTES = 768 * 2**20
MIN_WHITENING_RECORDS = 512
ROWS_PER_WIDTH = 4  # whitening stops once each layer has seen so many positions for each of its inputs


class View(NamedTuple):
    """One guess at how training saw a record."""

    progress: float  # where the weights are, from the base at 0 to the target at 1
    zoom: float = 1.0  # the share of the image's width that is kept
    mirrored: bool = False
    temperature: float = 1.0  # the higher, the more evenly the wrong classes share the gradient


@dataclass(frozen=True)
class Candidates:
    """A model and the records that are tested on it. The attack changes the model's weights as it works."""

    module: nn.Module
    start: Weights  # the base's, by the module's own keys. One that is missing began at random.
    labels: NDArray[np.integer]  # each record's class
    margins: Callable[[Tensor, View], Tensor]
    """For some rows, what training raised: the true class's lead, or a caption's log-likelihood."""
    batches: Callable[[Tensor, int], list[Tensor]]
    """Splits rows into batches, in an order that a seed fixes and that membership plays no part in."""
    views: Sequence[View]
    is_adapter: bool = False  # so the base is part of the model itself


class Readings(NamedTuple):
    """How far each record's gradient lies along a layer's change. Both are (records, layers)."""

    whitened: NDArray[np.floating]
    plain: NDArray[np.floating]


class WeightChange:
    """Memory depends on the layers' widths, and not on the number of records."""

    def __init__(self, candidates: Candidates) -> None:
        self.candidates = candidates
        self.rows = torch.arange(len(candidates.labels))
        self.halving = HalvingBatch(len(self.rows))
        self.layers = self._choose_layers()  # where there are none, the attack cannot run
        self.whiteners = {name: Whitener(self._change(name)) for name in self.layers}
        if self.layers:
            self._learn_whitening()

    def read(self, rows: Tensor) -> Readings:
        """With the weights as they are now."""
        directions = {name: self._directions(name) for name in self.layers}
        totals = torch.zeros(len(self.rows), 2, len(self.layers))
        views = self.candidates.views
        for number, view in enumerate(views):
            with self._weights_at(view.progress):
                description = f"Reading the weights' change, view {number + 1} of {len(views)}"
                for batch in track(self.candidates.batches(rows, number), description):
                    totals[batch] += self.halving.over(batch, partial(self._read, directions, view))
        return Readings(*totals[rows].transpose(0, 1).double().numpy())

    def by_layer(self, readings: Readings, rows: Tensor) -> NDArray[np.floating]:
        """(rows, 2 × layers): both readings of each layer, on one scale."""
        return standardised(without_class_means(np.hstack(readings), self.candidates.labels[rows.numpy()]))

    def score(self, readings: Readings, rows: Tensor) -> NDArray[np.floating]:
        """One number for each of the rows. No label of membership plays a part.

        The plain reading is what the change did to the record's margin, which is mostly what it did for all
        similar records. The part of the whitened reading that this explains is taken off.
        """
        whitened, plain = np.hsplit(self.by_layer(readings, rows), 2)
        own = standardised(whitened - plain * (whitened * plain).mean(0))
        capacities = [math.sqrt(self._capacity(name)) for name in self.layers]
        return standardised(own @ np.array(capacities))

    @property
    def base_is_proven(self) -> bool:
        """No other base would leave a layer exactly as it was, or changed by just an adapter."""
        module, start = self.candidates.module, self.candidates.start
        pairs = [(weight, start[key]) for key, weight in module.named_parameters() if key in start]
        has_frozen_layer = any(now.ndim > 1 and not has_changed(now, before) for now, before in pairs)
        is_merged_adapter = all(each.adapter_inputs is not None for each in self.whiteners.values())
        return self.candidates.is_adapter or has_frozen_layer or is_merged_adapter

    def _capacity(self, name: str) -> int:
        """How many numbers training could set in the layer. A larger layer tells more images apart."""
        whitener = self.whiteners[name]
        return len(whitener.inputs.root) * len(whitener.gradients.root)

    def _read(self, directions: dict[str, list[Layer]], view: View, rows: Tensor) -> Tensor:
        """(rows, 2, layers)"""
        found = {name: torch.zeros(len(rows), 2, device=self.device) for name in self.layers}

        def visit(name: str, signal: Signal) -> None:
            found[name] += signal.along(directions[name])

        watch(self.layers, lambda: self.candidates.margins(rows, view), visit)
        return torch.stack(list(found.values()), 2).nan_to_num(0, 0, 0).cpu()

    @property
    def device(self) -> torch.device:
        return next(self.candidates.module.parameters()).device

    def _start(self, name: str) -> Tensor:
        """(outputs, inputs)"""
        weight = self.layers[name].weight
        start = self.candidates.start.get(f"{name}.weight", torch.zeros(()))
        return start.to(weight.device, torch.float32).expand_as(weight).flatten(1)

    def _change(self, name: str) -> Tensor:
        return self.layers[name].weight.detach().float().flatten(1) - self._start(name)

    def _directions(self, name: str) -> list[Layer]:
        """Copies of the layer whose weights are its whitened change and its plain one."""
        change, copies = self._change(name), []
        for weight in self.whiteners[name].direction(change, self._start(name)), change:
            layer = copy.deepcopy(self.layers[name])
            layer.weight.data = layer.weight.data.float().copy_(weight.reshape_as(layer.weight))
            layer.register_parameter("bias", None)
            copies.append(layer)
        return copies

    def _choose_layers(self) -> dict[str, Layer]:
        """The last layers that training changed. Earlier ones cost more, and hold less of single images."""
        start = self.candidates.start
        readable = {name: layer for name, layer in self.candidates.module.named_modules() if _is_read(layer)}
        called: dict[str, Layer] = {}  # the last first

        def note(name: str, signal: Signal) -> None:
            if signal.gradients.any():
                called[name] = signal.layer

        changed = {
            name: layer
            for name, layer in readable.items()
            if f"{name}.weight" in start and has_changed(layer.weight, start[f"{name}.weight"])
        }
        # In a layer that began at random, the change drowns in the start. It is read only as a last resort.
        new = {name: layer for name, layer in readable.items() if f"{name}.weight" not in start}
        for layers in filter(None, [changed] if self.candidates.is_adapter else [changed, new]):
            rows = self.candidates.batches(self.rows, 0)[0][:4]
            watch(layers, partial(self.candidates.margins, rows, self.candidates.views[0]), note)
            if called:
                break
        weights_left = SHARE_OF_WEIGHTS * sum(layer.weight.numel() for layer in called.values())
        bytes_left, chosen = MAX_MOMENT_BYTES, {}
        for name, layer in called.items():
            bytes_left -= 4 * sum(width**2 for width in layer.weight.flatten(1).shape)
            if weights_left <= 0 or bytes_left < 0:
                break
            chosen[name] = layer
            weights_left -= layer.weight.numel()
        return chosen

    def _learn_whitening(self) -> None:
        """On the first records of a random order, so that every record is as likely to be among them."""
        view, seen = self.candidates.views[0], 0

        def learn(rows: Tensor) -> Tensor:
            margins = partial(self.candidates.margins, rows, view)
            return watch(self.layers, margins, lambda name, signal: self.whiteners[name].add(signal))

        with self._weights_at(view.progress):
            for batch in track(self.candidates.batches(self.rows, 0), "Learning what all images share"):
                seen += len(self.halving.over(batch, learn))
                moments = [whitener.inputs for whitener in self.whiteners.values()]
                is_enough = all(each.rows >= ROWS_PER_WIDTH * len(each.total) for each in moments)
                if is_enough and seen >= MIN_WHITENING_RECORDS:
                    break

    @contextmanager
    def _weights_at(self, progress: float) -> Iterator[None]:
        """Part of the way from the base to the target, where training took its gradients."""
        start = self.candidates.start
        weights = {key: weight for key, weight in self.candidates.module.named_parameters() if key in start}
        final = {key: weight.data for key, weight in weights.items()}
        try:
            for key, weight in weights.items():
                weight.data = final[key].lerp(start[key].to(weight), 1 - progress)
            yield
        finally:
            for key, weight in weights.items():
                weight.data = final[key]


def _is_read(layer: nn.Module) -> bool:
    is_dense = isinstance(layer, nn.Linear) or (isinstance(layer, nn.Conv2d) and layer.groups == 1)
    if not is_dense or not isinstance(layer.weight, nn.Parameter):
        return False
    return max(layer.weight.flatten(1).shape) <= MAX_WIDTH
