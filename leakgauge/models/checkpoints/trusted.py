"""Loads the models whose files are programs. This runs their code, so only --trust-model-code leads here."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from leakgauge.errors import InputError, first_line
from leakgauge.models.checkpoints.own_code import allow_imports_from_here
from leakgauge.models.checkpoints.state_dicts import WRAPPERS
from leakgauge.models.checkpoints.unpickling import is_exported_program


class _Exported(nn.Module):
    """An exported program has no training mode, and may take one batch size only."""

    def __init__(self, program: torch.export.ExportedProgram) -> None:
        super().__init__()
        self.inner = program.module()
        first = next(node for node in program.graph.nodes if node.name in program.graph_signature.user_inputs)
        batch = first.meta["val"].shape[0]
        self.batch = batch if isinstance(batch, int) else None

    def train(self, mode: bool = True) -> _Exported:
        return self

    def forward(self, images: Tensor) -> Any:
        batch = self.batch or max(2, len(images))
        filled = images[torch.arange(math.ceil(len(images) / batch) * batch) % len(images)]
        return torch.cat([self.inner(part) for part in filled.split(batch)])[: len(images)]


def run_model_file(path: Path) -> nn.Module:
    allow_imports_from_here()  # a pickle imports its classes
    is_export = is_exported_program(path)
    try:
        if is_export:
            return _Exported(torch.export.load(path))
        content = torch.load(path, "cpu", weights_only=False)
    except Exception as error:  # the user's code can raise anything
        raise InputError(f"{path} does not load: {first_line(error)}") from error
    if isinstance(content, Mapping):
        content = next((content[key] for key in WRAPPERS if isinstance(content.get(key), nn.Module)), None)
    if not isinstance(content, nn.Module):
        raise InputError(f"{path} holds no whole model. Save its state dict alone, and pass --arch.")
    return content
