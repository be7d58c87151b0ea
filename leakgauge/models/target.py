"""The model under audit, behind one interface: RGB images from 0 to 1 in, logits out."""

import copy
import difflib
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, get_args

import torch
from torch import Tensor, nn

from leakgauge.data.colours import LUMA
from leakgauge.data.images import Pictures, Size, pick, to_tensor
from leakgauge.digests import digest_of
from leakgauge.errors import InputError, first_few, first_line
from leakgauge.limits import MAX_OUTPUTS, check_limit
from leakgauge.models.device import seeded
from leakgauge.progress import batches

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
Access = Literal["labels", "scores", "weights"]
ACCESS: tuple[Access, ...] = get_args(Access)  # from the least to the most
LEAST_LOG_CHANCE = -30.0  # for every output but the chosen one, where only labels are seen
LAYER_PROBES = 16


@dataclass(frozen=True)
class Preprocessing:
    size: Size
    mean: tuple[float, ...] = IMAGENET_MEAN  # one value for a model that takes grey images
    std: tuple[float, ...] = IMAGENET_STD
    guessed: bool = field(default=False, compare=False, repr=False)  # nobody has stated the mean or deviation

    def with_pixels(self, mean: float, std: float) -> "Preprocessing":
        return replace(self, mean=(float(mean),) * self.channels, std=(float(std),) * self.channels)

    @property
    def channels(self) -> int:
        return len(self.mean)


class Network(nn.Module):
    """Maps (n, 3, height, width) images to (n, outputs) logits, whatever the module takes and returns."""

    mean: Tensor
    std: Tensor
    luma: Tensor
    directions: Tensor | None
    layer_directions: Tensor

    def __init__(self, module: nn.Module, preprocessing: Preprocessing) -> None:
        super().__init__()
        self.module = module
        self.head: str | None = None  # the name of the last layer
        self.layer: str | None = None  # an inner layer that stands in for the outputs
        self.width = 0  # of the last layer that runs, which picks the scores from a tuple
        self.probabilities = False
        self.read_head = False
        self.dtype = torch.float32
        self.layout = torch.contiguous_format
        for name, values in ("mean", preprocessing.mean), ("std", preprocessing.std), ("luma", LUMA):
            self.register_buffer(name, torch.tensor(values).view(-1, 1, 1), persistent=False)
        for name in "directions", "layer_directions":
            self.register_buffer(name, None, persistent=False)

    def use_layout(self, layout: torch.memory_format) -> None:
        self.layout = layout
        for parameter in self.module.parameters():
            if parameter.ndim == 4:
                parameter.data = parameter.data.to(memory_format=layout)

    def returned(self, images: Tensor) -> Tensor:
        """The module's own answer, out of any tuple or dict."""
        if len(self.mean) == 1:
            images = (images * self.luma).sum(1, keepdim=True)
        output = self.module(((images - self.mean) / self.std).to(self.dtype, memory_format=self.layout))
        if isinstance(output, Mapping):
            output = output["logits"] if "logits" in output else list(output.values())
        if isinstance(output, tuple | list):
            parts = [part for part in output if torch.is_tensor(part) and part.is_floating_point()]
            output = next((part for part in parts if part[0].numel() == self.width), parts[0])
        return output.float().reshape(len(images), -1)

    def forward(self, images: Tensor) -> Tensor:
        if self.layer is None:
            return self._logits(images)
        seen: list[Tensor] = []
        layer = self.module.get_submodule(self.layer)
        with layer.register_forward_hook(lambda *call: seen.append(_channels(call[2]).mean(1))):
            self.returned(images)
        return seen[-1] @ self.layer_directions.T

    def _logits(self, images: Tensor) -> Tensor:
        if self.read_head and self.head is not None:
            seen: list[Tensor] = []
            head = self.module.get_submodule(self.head)
            with head.register_forward_hook(lambda _, inputs, output: seen.extend((inputs[0], output))):
                self.returned(images)
            features, logits = (_pooled(tensor.float(), head) for tensor in seen[-2:])
            if self.directions is not None:
                return features @ self.directions.T
        else:
            logits = self.returned(images)
            if self.probabilities:
                logits = logits.logit(1e-7) if logits.shape[1] == 1 else logits.clamp_min(1e-30).log()
        return torch.cat([-logits, logits], 1) / 2 if logits.shape[1] == 1 else logits


def _channels(output: Tensor | tuple[Tensor, ...]) -> Tensor:
    """(n, places, channels), from a convolution's planes or a transformer's tokens."""
    tensor = (output[0] if isinstance(output, tuple) else output).float()
    return (tensor.movedim(1, -1) if tensor.ndim == 4 else tensor[:, None]).flatten(1, -2)


def revealed(logits: Tensor, access: Access) -> Tensor:
    """What someone with that access gets to see of the logits."""
    if access == "labels":
        return torch.full_like(logits, LEAST_LOG_CHANCE).scatter(1, logits.argmax(1, keepdim=True), 0)
    return logits.log_softmax(1) if access == "scores" else logits


def images_in_a_pass(size: Size) -> int:
    """Where no gradient is kept."""
    return max(1, min(256, 2**20 // (size[0] * size[1])))


def _pooled(tensor: Tensor, head: nn.Module) -> Tensor:
    if isinstance(head, nn.Conv2d):
        return tensor.mean((2, 3))
    return tensor.reshape(len(tensor), -1, tensor.shape[-1]).mean(1)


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
    version: str | None = None  # ema or plain, where the checkpoint has an average of the weights
    access: Access = "weights"

    @cached_property
    def digest(self) -> str:
        """Everything that changes the logits. Names and labels do not."""
        return digest_of(self.behaviour, self.arch_sha256, self.preprocessing, self.access)

    def predict(self, pictures: Pictures, device: torch.device) -> Tensor:
        """Logits for each picture."""
        return self.examine(pictures, device)[0]

    def examine(self, pictures: Pictures, device: torch.device) -> tuple[Tensor, Tensor]:
        """Logits, and the features that the last layer reads. Without access to one, the logits again."""
        network, size = self.network.to(device), self.preprocessing.size
        logits, features, seen = [], [], deque[Tensor](maxlen=1)
        with torch.no_grad(), ExitStack() as hooks:
            if network.head is not None and self.access == "weights":
                head = network.module.get_submodule(network.head)
                hooks.enter_context(
                    head.register_forward_pre_hook(lambda _, given: seen.append(_pooled(given[0], head)))
                )
            for rows in batches(len(pictures), images_in_a_pass(size), "Running the target"):
                images = to_tensor(pick(pictures, rows), size).to(device)
                logits.append(revealed(network(images), self.access).cpu())
                features.append(seen.pop().float().cpu() if seen else logits[-1])
        self.network.cpu()
        return torch.cat(logits), torch.cat(features)

    def fed(self, preprocessing: Preprocessing) -> "Target":
        """The same weights, with another mean and deviation."""
        network = copy.copy(self.network)
        network._buffers = dict(network._buffers)
        network.mean, network.std = (
            torch.tensor(v).view(-1, 1, 1) for v in (preprocessing.mean, preprocessing.std)
        )
        return replace(self, network=network, preprocessing=preprocessing)

    def at_layer(self, name: str, outputs: Sequence[int]) -> "Target":
        """Each of the `outputs` becomes the mix of an inner layer's channels that raises it most."""
        layers = dict(self.network.module.named_modules())
        if not name or name not in layers:
            near = difflib.get_close_matches(name, layers, n=3) or [
                path for path in layers if path and "." not in path
            ]
            raise InputError(f"--layer {name}: {self.name} has no such layer. Try {first_few(near, 8)}.")
        nudge = torch.zeros(0)

        def nudged(_: nn.Module, inputs: Any, output: Any) -> Any:
            nonlocal nudge
            first = output[0] if isinstance(output, tuple) else output
            nudge = torch.zeros(_channels(first).shape[2], requires_grad=True)
            moved = first + (nudge[:, None, None] if first.ndim == 4 else nudge)
            return (moved, *output[1:]) if isinstance(output, tuple) else moved

        with torch.enable_grad(), layers[name].register_forward_hook(nudged):
            logits = self.network(probe_images(self.preprocessing.size, LAYER_PROBES)).mean(0)
            if not logits.requires_grad:
                raise InputError(f"--layer {name}: the outputs of {self.name} do not depend on that layer.")
            slopes = torch.zeros(self.outputs, len(nudge))
            for output in outputs:
                slopes[output] = torch.autograd.grad(
                    logits[output] - logits.mean(), nudge, retain_graph=True
                )[0]
        network = copy.deepcopy(self.network)
        network.layer, network.layer_directions = name, slopes
        return replace(self, network=network, behaviour=digest_of(self.behaviour, name, outputs))

    def decoys(self, count: int, seed: int) -> "Target | None":
        """The same features under a last layer of random directions: outputs that stand for no class.

        The directions are orthogonal to the real ones where there is room, because the features of a
        model with few classes vary along little else.
        """
        if self.network.head is None:
            return None
        weight = self.network.module.get_parameter(f"{self.network.head}.weight".lstrip(".")).flatten(1)
        with seeded(seed):
            directions = torch.randn(count, weight.shape[1])
        if weight.shape[1] > 2 * len(weight):
            directions -= directions @ torch.linalg.pinv(weight) @ weight
        network = copy.deepcopy(self.network)
        network.directions, network.read_head = directions, True
        return replace(self, network=network, outputs=count, behaviour=digest_of(self.behaviour, count, seed))


def probe_images(size: Size, count: int = 4) -> Tensor:
    """Fixed, smooth images on which to compare two forms of a network."""
    coarse = torch.rand(count, 3, 8, 8, generator=torch.Generator().manual_seed(0))
    return nn.functional.interpolate(coarse, size, mode="bilinear")


def make_target(
    module: nn.Module, preprocessing: Preprocessing, *, name: str, sha256: str, arch: str, **details: Any
) -> Target:
    """Freeze the module, which the target then owns, and learn what it returns by running it."""
    network = Network(module.float().cpu(), preprocessing).eval().requires_grad_(False)
    calls: list[tuple[str, nn.Module, Tensor]] = []
    hooks = [
        layer.register_forward_hook(lambda layer, _, output, path=path: calls.append((path, layer, output)))
        for path, layer in module.named_modules()
        if isinstance(layer, nn.Linear) or (isinstance(layer, nn.Conv2d) and layer.kernel_size == (1, 1))
    ]
    try:
        with torch.no_grad(), seeded(0):
            network.returned(probe_images(preprocessing.size, 2))
            network.width = calls[-1][2][0].numel() if calls else 0
            calls.clear()
        with torch.no_grad(), seeded(0):
            returned = network.returned(probe_images(preprocessing.size))
    except Exception as error:  # the user's code can raise anything
        height, width = preprocessing.size
        raise InputError(
            f"{name} does not run on {preprocessing.channels}-channel images of {height}×{width} pixels: "
            f"{first_line(error)} Check --size, and give --mean and --std one value for each channel."
        ) from error
    for hook in hooks:
        hook.remove()
    if not returned.isfinite().all():
        raise InputError(f"{name} returns NaN or infinite scores. Its training may have diverged.")

    check_limit(name, width := returned.shape[1], "outputs", MAX_OUTPUTS)
    heads = [
        (path, scores)
        for path, layer, out in calls
        if (scores := _pooled(out.float(), layer)).shape[1] == width
    ]
    if heads:
        network.head, scores = heads[-1]
        # Softmax and sigmoid flatten the gradient of a confident output, so read what goes into them.
        squashed = scores.softmax(1), scores.sigmoid()
        network.read_head = any(torch.allclose(returned, form, atol=1e-5) for form in squashed)
    sums_to_one = torch.allclose(returned.sum(1), torch.ones(1), atol=1e-3)
    network.probabilities = bool(returned.min() >= 0) and sums_to_one

    # Code can change under an unchanged checkpoint. Rounding hides differences between machines.
    answers = [f"{value:.2e}" for value in returned[:2, :8].flatten().tolist()]
    answers += [details["version"]] if details.get("version") else []
    behaviour = digest_of(sha256, arch, [type(layer).__name__ for layer in module.modules()], answers)
    return Target(name, arch, sha256, network, preprocessing, max(width, 2), behaviour, **details)
