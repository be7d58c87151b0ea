"""The model under audit: its network, what identifies it, and the access that an attacker has."""

import copy
from collections import deque
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from leakgauge.access import Access
from leakgauge.data.images import Pictures, channel_tensor, pick
from leakgauge.digests import digest_of
from leakgauge.errors import InputError, first_line
from leakgauge.limits import MAX_OUTPUTS, check_limit
from leakgauge.models.batching import images_in_a_pass, in_batches
from leakgauge.models.device import seeded
from leakgauge.models.fingerprint import fingerprint
from leakgauge.models.network import Network, pooled, probe_images
from leakgauge.models.preprocessing import Preprocessing

LEAST_LOG_CHANCE = -30.0  # for every output but the chosen one, where only labels are seen


def visible_output(logits: Tensor, access: Access) -> Tensor:
    """What an attacker with this access sees: the logits, log-probabilities, or only the top label."""
    if access == "labels":
        return torch.full_like(logits, LEAST_LOG_CHANCE).scatter(1, logits.argmax(1, keepdim=True), 0)
    return logits.log_softmax(1) if access == "scores" else logits


@dataclass(frozen=True)
class Target:
    name: str
    arch: str
    sha256: str  # of the checkpoint file, or of the weights where there is no single file
    network: Network
    preprocessing: Preprocessing
    outputs: int
    behaviour: str  # stands for the code and the weights together
    labels: list[str] | None = None
    arch_sha256: str | None = None
    revision: str | None = None
    trained_on: str | None = None  # the digest of the training images, where a checkpoint records it
    recipe: dict[str, Any] | None = None  # the training options, likewise
    has_recorded_input: bool = False  # whether the preprocessing is the one that the checkpoint records
    version: str | None = None  # ema or plain, where the checkpoint has an average of the weights
    access: Access = "weights"
    base: str | None = None  # of an adapter
    held_out_accuracy: float | None = None  # where the checkpoint records it
    assumed: tuple[str, ...] = ()  # sentences on layers that the weights do not fully show

    @cached_property
    def digest(self) -> str:
        """A hash of everything that changes the logits. Names and labels do not."""
        return digest_of(self.behaviour, self.preprocessing, self.access)

    def predict(self, pictures: Pictures, device: torch.device) -> Tensor:
        """Logits for each picture."""
        return self.logits_and_features(pictures, device)[0]

    def logits_and_features(self, pictures: Pictures, device: torch.device) -> tuple[Tensor, Tensor]:
        """The logits, and the features the last layer reads (the logits again, if those are hidden)."""
        network, size = self.network.to(device), self.preprocessing.size
        pictures = self.preprocessing.opened(pictures)
        seen = deque[Tensor](maxlen=1)

        def read(rows: slice) -> tuple[Tensor, Tensor]:
            pixels = self.preprocessing.pixels(pick(pictures, rows)).to(device)
            logits = visible_output(network(pixels), self.access).cpu()
            return logits, seen.pop().float().cpu() if seen else logits

        with torch.no_grad(), ExitStack() as hooks:
            if network.head is not None and self.access == "weights":
                head = network.module.get_submodule(network.head)
                hook = head.register_forward_pre_hook(lambda _, given: seen.append(pooled(given[0], head)))
                hooks.enter_context(hook)
            parts = in_batches(len(pictures), images_in_a_pass(size, device), "Running the target", read)
        self.network.cpu()
        logits, features = zip(*parts, strict=True)
        return torch.cat(logits), torch.cat(features)

    def with_preprocessing(self, preprocessing: Preprocessing) -> Target:
        """A target that shares these weights, and is fed images with other preprocessing."""
        network = copy.copy(self.network)
        network._buffers, network.preprocessing = dict(network._buffers), preprocessing
        network.mean, network.std = channel_tensor(preprocessing.mean), channel_tensor(preprocessing.std)
        return replace(self, network=network, preprocessing=preprocessing)


class WrongSize(InputError):
    """The model could not be built or run for this input size, and may be for another."""


def make_target(
    module: nn.Module,
    preprocessing: Preprocessing,
    *,
    name: str,
    sha256: str,
    arch: str,
    identity: str | None = None,
    classes: int | None = None,
    **details: Any,
) -> Target:
    """Freeze the module, which the target then owns, and learn what it returns by running it.

    `identity` stands for the code and the weights of a model whose files say all about it. The number of
    `classes` that is expected helps to find the scores among several tensors.
    """
    network = Network(module.float().cpu(), preprocessing).eval().requires_grad_(False)
    identity = identity or fingerprint(module)
    try:
        parts, layers = _probe(network, preprocessing)
    except Exception as error:  # the user's code can raise anything
        height, width = preprocessing.size
        raise WrongSize(
            f"{name} does not run on {preprocessing.channels}-channel images of {height}×{width} pixels: "
            f"{first_line(error)} Check --size, and give --mean and --std one value for each channel."
        ) from error
    network.part = _index_of_scores(parts, layers, classes, name)
    returned = parts[network.part]
    if not returned.isfinite().all():
        raise InputError(f"{name} returns NaN or infinite scores. Its training may have diverged.")
    width = returned.shape[1]
    check_limit(name, width, "outputs", MAX_OUTPUTS)

    is_logits = False
    if heads := [(layer.path, layer.output) for layer in layers if layer.output.shape[1] == width]:
        network.head, scores = heads[-1]
        # Softmax and sigmoid flatten the gradient of a confident output, so read what goes into them.
        squashed = scores.softmax(1) if width > 1 else scores.sigmoid()
        network.read_head = torch.allclose(returned, squashed, atol=1e-5)
        is_logits = torch.allclose(returned, scores, atol=1e-5)
    if not is_logits and not network.read_head and _stays_within_0_and_1(network, preprocessing, returned):
        # The tolerance allows for probabilities that were rounded.
        if width > 1 and not torch.allclose(returned.sum(1), torch.ones(1), atol=0.03):
            raise multi_label_error(name, "its outputs lie between 0 and 1 and do not sum to 1")
        network.probabilities = True
    # The answers also follow a change in a library. Rounding hides differences between machines.
    answers = [f"{value:.2e}" for value in returned[:2, :8].flatten().tolist()]
    behaviour = digest_of(identity, answers)
    return Target(name, arch, sha256, network, preprocessing, max(width, 2), behaviour, **details)


def multi_label_error(name: str, sign: str) -> InputError:
    return InputError(
        f"{name} is a multi-label classifier: {sign}. leakgauge audits classifiers that give each image one "
        "class. If this is one, have it return its logits or a softmax in place of a sigmoid."
    )


class _LayerCall(NamedTuple):
    path: str
    input: Tensor
    output: Tensor


@torch.no_grad()
def _probe(network: Network, preprocessing: Preprocessing) -> tuple[list[Tensor], list[_LayerCall]]:
    """Runs fixed images. Returns the module's outputs, and the calls of layers that could be its last."""
    calls: list[_LayerCall] = []

    def note(path: str, layer: nn.Module, inputs: Any, output: Tensor) -> None:
        calls.append(_LayerCall(path, *(pooled(each.float(), layer).clone() for each in (inputs[0], output))))

    with ExitStack() as hooks, seeded(0):
        for path, layer in network.module.named_modules():
            if isinstance(layer, nn.Linear) or (isinstance(layer, nn.Conv2d) and layer.kernel_size == (1, 1)):
                hooks.enter_context(layer.register_forward_hook(partial(note, path)))
        if not (parts := network.raw_outputs(probe_images(preprocessing.size))):
            raise ValueError("it returns no tensor of scores.")
    return parts, calls


def _index_of_scores(parts: list[Tensor], layers: list[_LayerCall], classes: int | None, name: str) -> int:
    """Which tensor holds the class scores, where features or a projection come with them."""
    widths = [part.shape[1] for part in parts]
    if classes in widths:
        return widths.index(classes)
    if classes == 2 and 1 in widths:  # a binary classifier may give a single score
        return widths.index(1)
    # Scores come out of a layer, and go into no other.
    layer_widths = {layer.output.shape[1] for layer in layers}
    last = [
        number
        for number, part in enumerate(parts)
        if widths[number] in layer_widths and not any(torch.equal(part, layer.input) for layer in layers)
    ] or list(range(len(parts)))
    if len(possible := sorted({widths[number] for number in last})) > 1:
        raise InputError(
            f"{name} returns tensors of {' and '.join(map(str, possible))} values for each image. Pass "
            "--labels, whose number shows which of them holds the class scores."
        )
    return last[0]


@torch.no_grad()
def _stays_within_0_and_1(network: Network, preprocessing: Preprocessing, returned: Tensor) -> bool:
    """Whether the outputs are probabilities. Logits may lie in 0 to 1 too, but not for extreme images."""

    def within(values: Tensor) -> bool:
        return bool(((values >= 0) & (values <= 1 + 1e-3)).all())

    if not within(returned):
        return False
    harsh = probe_images(preprocessing.size, 16).round()
    if list(network.parameters()):  # a black box may take real pixels only
        harsh = 1000 * (harsh - 0.5)
    with seeded(0):
        return within(network.raw_scores(harsh).nan_to_num())
