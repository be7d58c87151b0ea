"""Targets that only answer: an ONNX file, or a Python function. No gradient passes through either."""

import ast
import json
from collections.abc import Callable, Mapping
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from leakgauge.access import Access
from leakgauge.data.images import Size
from leakgauge.data.name_lists import names_from_json, split_names
from leakgauge.errors import InputError, first_line
from leakgauge.limits import MAX_OUTPUTS, check_limit
from leakgauge.models.target import LEAST_LOG_CHANCE

NAME_KEYS = ("names", "class_names", "classes", "labels", "id2label", "categories")
INPUT_TYPES = {"tensor(float16)": np.float16, "tensor(double)": np.float64, "tensor(uint8)": np.uint8}


class BlackBox(nn.Module):
    """A module around something that only answers. With `names`, an answer of labels becomes scores."""

    channels = 3

    def __init__(self, names: list[str] | None) -> None:
        super().__init__()
        self.names = names
        self.access: Access = "scores"  # until an answer shows otherwise

    def answer(self, images: Tensor) -> Any:
        raise NotImplementedError

    def __deepcopy__(self, memo: Any) -> BlackBox:
        return self

    @torch.no_grad()
    def forward(self, images: Tensor) -> list[Tensor]:
        answer = self.answer(images.detach().cpu().contiguous())
        if isinstance(answer, Mapping):
            answer = answer["logits"] if "logits" in answer else tuple(answer.values())
        parts = answer if _is_several(answer, len(images)) else [answer]
        arrays = [np.asarray(part.float().cpu() if _is_float_tensor(part) else part) for part in parts]
        # Where it gives both a label and scores, an attacker would read the scores.
        if scores := [values for values in arrays if values.dtype.kind == "f" or values.size > len(images)]:
            return [torch.tensor(values, dtype=torch.float32, device=images.device) for values in scores]
        if not self.names:
            raise ValueError("it gives labels alone, which do not show how many there are. Pass --labels.")
        self.access = "labels"
        labels = [self.names.index(x) if isinstance(x, str) else int(x) for x in arrays[0].ravel().tolist()]
        chosen = nn.functional.one_hot(torch.tensor(labels, device=images.device), len(self.names))
        return [LEAST_LOG_CHANCE * (1 - chosen)]


def _is_several(answer: Any, images: int) -> bool:
    """Whether it is several outputs for the whole batch, and not one output for each image."""
    if not isinstance(answer, tuple | list):
        return False
    if not all(getattr(part, "shape", ())[:1] == (images,) for part in answer):
        return False
    return isinstance(answer, tuple) or len(answer) != images or any(part.ndim > 1 for part in answer)


def _is_float_tensor(answer: object) -> bool:
    return isinstance(answer, Tensor) and answer.is_floating_point()


class Function(BlackBox):
    def __init__(self, function: Callable[[Tensor], Any], names: list[str] | None) -> None:
        super().__init__(names)
        self.call = [function]  # in a list, so that torch takes nothing of it for a layer

    def answer(self, images: Tensor) -> Any:
        return self.call[0](images)


class Onnx(BlackBox):
    """Takes one image input, with its channels first or last, of any fixed or free batch size."""

    def __init__(self, path: Path, names: list[str] | None) -> None:
        if not find_spec("onnxruntime"):
            raise InputError(
                f"{path} is an ONNX file, and onnxruntime, which runs those, has no build for a Python after "
                "3.14. Install leakgauge under Python 3.14, or audit the PyTorch weights."
            )
        import onnx

        super().__init__(names)
        try:
            model = onnx.load(path)  # with any weights in files beside it
            _give_logits(model.graph)
            self.content: bytes = model.SerializeToString()
            inputs = self.session.get_inputs()
        except Exception as error:  # a damaged file fails in many ways
            raise InputError(f"{path} cannot be read as ONNX: {first_line(error)}") from error
        if len(inputs) != 1 or len(inputs[0].shape) != 4:
            found = ", ".join(f"{each.name} {each.shape}" for each in inputs)
            raise InputError(f"{path} must take one batch of images, and takes {found or 'nothing'}.")
        shape = [side if isinstance(side, int) and side > 0 else None for side in inputs[0].shape]
        self.channels_last = shape[1] not in (1, 3) and shape[3] in (1, 3)
        if self.channels_last:
            self.batch, height, width, channels = shape
        else:
            self.batch, channels, height, width = shape
        self.channels = channels or 3
        self.metadata = {entry.key.lower(): entry.value for entry in model.metadata_props}
        self.own_names = _names_in(self.metadata)
        self.names = names or self.own_names
        self.size: Size | None = (height, width) if height and width else None
        self.input_type: np.dtype[Any] = np.dtype(INPUT_TYPES.get(inputs[0].type, np.float32))

    @cached_property
    def session(self) -> Any:
        import onnxruntime

        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads, settings.log_severity_level = torch.get_num_threads(), 4
        settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
        return onnxruntime.InferenceSession(self.content, settings, providers=["CPUExecutionProvider"])

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "session"}

    def answer(self, images: Tensor) -> Any:
        pixels = (images.movedim(1, -1) if self.channels_last else images).numpy()
        pixels = np.ascontiguousarray(
            pixels.round() if self.input_type == np.uint8 else pixels, self.input_type
        )
        outputs = [each.name for each in self.session.get_outputs() if each.type.startswith("tensor")]
        name, batch, answers = self.session.get_inputs()[0].name, self.batch or len(pixels), []
        for start in range(0, len(pixels), batch):
            filled = np.resize(pixels[start : start + batch], (batch, *pixels.shape[1:]))
            answers.append([part.reshape(batch, -1) for part in self.session.run(outputs, {name: filled})])
        joined = (np.concatenate(parts)[: len(pixels)] for parts in zip(*answers, strict=True))
        return dict(zip(outputs, joined, strict=True))


def _give_logits(graph: Any) -> None:
    """Removes a final softmax or single sigmoid, whose rounding of confident answers would hide a leak.

    A sigmoid on several outputs stays, as the sign of a multi-label model.
    """
    shapes = {
        output.name: [side.dim_value for side in output.type.tensor_type.shape.dim] for output in graph.output
    }
    for node in graph.node:
        if node.op_type not in ("Softmax", "Sigmoid") or not (shape := shapes.get(node.output[0])):
            continue
        has_one_score = all(side == 1 for side in shape[1:])
        is_last = not any(node.output[0] in other.input for other in graph.node)
        if is_last and len(shape) <= 2 and has_one_score == (node.op_type == "Sigmoid"):
            node.op_type = "Identity"
            node.ClearField("attribute")


def _names_in(metadata: dict[str, str]) -> list[str] | None:
    """Exporters write the class names as JSON, as a Python literal, or with commas between them."""
    if not (text := next((metadata[key] for key in NAME_KEYS if key in metadata), "").strip()):
        return None
    check_limit("The list of class names", len(text), "characters", 100 * MAX_OUTPUTS)
    if text[0] not in "[{":
        return split_names(text)
    try:
        return names_from_json(json.loads(json.dumps(ast.literal_eval(text))), "its metadata")
    except ValueError, SyntaxError, TypeError, RecursionError, MemoryError:  # --labels can still name them
        return None
