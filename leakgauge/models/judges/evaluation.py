"""The evaluation model, and the proxy that an attacker would make of it.

Both kinds share one interface. A frozen evaluator works on features, which are worth caching; a
fine-tuned one works on the pictures themselves. A model's `state` is a dictionary of arrays.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import softmax

from leakgauge.data.images import Pictures, Selection, channel_tensor, pick, to_tensor
from leakgauge.models.batching import batch_on, embed_in_batches, in_batches
from leakgauge.models.checkpoints.architectures import find_architecture
from leakgauge.models.checkpoints.source import Source
from leakgauge.models.device import fast_dtype, mixed_precision, seeded
from leakgauge.models.network import Network
from leakgauge.models.preprocessing import Preprocessing
from leakgauge.models.training.loop import Recipe, fit
from leakgauge.models.training.pretrained import start_module

State = dict[str, NDArray[Any]]
Scores = NDArray[np.float32]

DEFAULT_WEIGHTS = {
    "frozen": "facebook/dinov2-small",
    "inception-v3": "timm/inception_v3.tv_in1k",
    "vit-b16": "google/vit-base-patch16-224",
}
# Parts of the names under which a target has the same architecture.
SAME_ARCHITECTURE = {
    "frozen": ("dinov2",),
    "inception-v3": ("inception_v3",),
    "vit-b16": ("vit_b_16", "vit_base_patch16", "vitforimage"),
}


class Backbone:
    """A frozen image encoder."""

    def __init__(self, source: Source, device: torch.device) -> None:
        from transformers import AutoImageProcessor, AutoModel

        self.model = source.load_weights(AutoModel, dtype=fast_dtype(device)).to(device)
        processor = source.load(AutoImageProcessor)
        # DINOv2 takes any size, and 112 px costs a quarter of 224.
        side = 112 if self.model.config.model_type == "dinov2" else 224
        self.size = side, side
        self.mean, self.std = channel_tensor(processor.image_mean), channel_tensor(processor.image_std)

    @torch.no_grad()
    def features(self, pictures: Pictures) -> Scores:
        def read(rows: slice) -> torch.Tensor:
            images = (to_tensor(pick(pictures, rows), self.size) - self.mean) / self.std
            return self.model(images.to(self.model.device, self.model.dtype)).pooler_output.flatten(1)

        return embed_in_batches(len(pictures), batch_on(self.model.device, 16), "Computing features", read)


@dataclass(frozen=True)
class FrozenEvaluator:
    """Logistic regression on a backbone's unit-length features."""

    source: Source

    def train(self, features: Scores, labels: Sequence[int], device: torch.device) -> State:
        from sklearn.linear_model import LogisticRegression

        head = LogisticRegression(alpha=0.05, class_weight="balanced", max_iter=500).fit(features, labels)
        weight = np.column_stack([head.coef_, head.intercept_])
        return {"weight": np.vstack([-weight, weight]) / 2 if len(weight) == 1 else weight}

    def continue_training(
        self, state: State, features: Scores, labels: Sequence[int], steps: int, device: torch.device
    ) -> State:
        """Gradient descent on all the images at once. The rate is stable for unit-length features."""
        weight, inputs = state["weight"].copy(), _with_bias(features)
        wanted = np.eye(len(weight))[list(labels)]
        for _ in range(steps):
            weight -= (softmax(inputs @ weight.T, axis=1) - wanted).T @ inputs / len(inputs)
        return {"weight": weight}

    def logits(self, state: State, features: Scores, device: torch.device) -> Scores:
        return (_with_bias(features) @ state["weight"].T).astype(np.float32)


def _with_bias(features: Scores) -> NDArray[np.float64]:
    return np.column_stack([features, np.ones(len(features))])


@dataclass(frozen=True)
class FineTunedEvaluator:
    """InceptionV3 or ViT-B/16 with every layer trained, as in the paper."""

    source: Source
    kind: str
    epochs: int
    BATCH = 16

    def train(self, pictures: Pictures, labels: Sequence[int], device: torch.device) -> State:
        return self._fit(self._network(max(labels) + 1), pictures, labels, self.epochs, 1, device)

    def continue_training(
        self, state: State, pictures: Pictures, labels: Sequence[int], steps: int, device: torch.device
    ) -> State:
        """One pass over `steps` batches, drawn from the pictures in random order, at a tenth of the rate."""
        rows = np.resize(np.random.default_rng(0).permutation(len(pictures)), steps * self.BATCH).tolist()
        drawn, drawn_labels = Selection(pictures, rows), [labels[row] for row in rows]
        return self._fit(self._restore(state), drawn, drawn_labels, 1, 0.1, device)

    @torch.no_grad()
    def logits(self, state: State, pictures: Pictures, device: torch.device) -> Scores:
        network, size = self._restore(state).to(device).eval(), self._preprocessing.size
        network.use_layout(torch.channels_last)

        def read(rows: slice) -> torch.Tensor:
            return network(to_tensor(pick(pictures, rows), size).to(device))

        batch = batch_on(device, self.BATCH)
        with mixed_precision(device):
            logits = in_batches(len(pictures), batch, "Running the evaluation model", read)
        return torch.cat(logits).cpu().numpy()

    @property
    def _preprocessing(self) -> Preprocessing:
        side = 299 if self.kind == "inception-v3" else 224
        return Preprocessing((side, side), (0.5,) * 3, (0.5,) * 3)

    def _network(self, outputs: int) -> Network:
        if self.kind == "inception-v3":
            arch = find_architecture("timm/inception_v3")
            module = start_module(arch, outputs, self._preprocessing, self.source, seed=0)
            return Network(module, self._preprocessing)
        from transformers import AutoModelForImageClassification

        module = self.source.load_weights(AutoModelForImageClassification, dtype=torch.float32)
        with seeded(0):
            module.classifier = torch.nn.Linear(module.config.hidden_size, outputs)
        return Network(module, self._preprocessing)

    def _restore(self, state: State) -> Network:
        network = self._network(int(state["outputs"]))
        network.load_state_dict({key: torch.tensor(state[key]) for key in network.state_dict()})
        return network

    def _fit(
        self,
        network: Network,
        pictures: Pictures,
        labels: Sequence[int],
        epochs: int,
        scale: float,
        device: torch.device,
    ) -> State:
        rate = scale * (5e-4 if self.kind == "inception-v3" else 1e-4)
        fit(network, pictures, labels, Recipe(epochs, rate, self.BATCH), device)
        state = {key: value.numpy() for key, value in network.state_dict().items()}
        last_bias = list(state.values())[-1]
        return state | {"outputs": np.array(len(last_bias))}


Evaluator = FrozenEvaluator | FineTunedEvaluator
