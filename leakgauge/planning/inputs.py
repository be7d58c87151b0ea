"""What every audit starts with: its places checked, and its inputs brought from buckets to this machine."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from leakgauge.addresses import is_bucket
from leakgauge.config import AuditOptions, CommonOptions
from leakgauge.errors import InputError, Problems
from leakgauge.models.checkpoints.adapters import find_base
from leakgauge.models.checkpoints.files import CONFIGS, MAX_GRAPH_BYTES, SHARD, external_data, shard_names
from leakgauge.models.checkpoints.loading import Live, check_exists
from leakgauge.models.checkpoints.source import Source, locate
from leakgauge.models.device import choose_device
from leakgauge.planning.data_and_arch import PythonObjects
from leakgauge.planning.overlaps import INPUTS
from leakgauge.result import AuditResult
from leakgauge.store import open_place, split_address
from leakgauge.store.history import read_result
from leakgauge.store.local import local_path


@dataclass(frozen=True)
class AuditInputs:
    given: AuditOptions
    options: AuditOptions  # the same, with a local path for each input in a bucket
    live: Live | None  # a module or function from Python, in place of `options.model`
    objects: PythonObjects
    device: torch.device
    baseline: AuditResult | None
    checkpoint: Path | None  # where the target is one file
    config: dict[str, Any]  # the config.json of a model folder or hub model, or of an adapter's base


def gather_inputs(
    given: AuditOptions, model: Live | Path | None, objects: PythonObjects, problems: Problems
) -> AuditInputs:
    """`model` stands in for the option of that name."""
    at_hand, live = (model, None) if isinstance(model, Path) else (None, model)
    problems.attempt(open_place(given.out).check_writable)
    if given.trust_model_code and is_bucket(given.model):
        raise InputError(
            "Code never runs from a bucket. Copy the model here, and check it, for --trust-model-code."
        )
    for section in given.fail_on or {}:
        if section != "overall" and given.leaves_out(section):
            problems.add(f"--fail-on names {section}, which --only {given.only} leaves out.")
    local = with_local_copies(given, problems, at_hand)
    baseline = problems.attempt(read_result, given.baseline, given.store) if given.baseline else None
    device = problems.attempt(choose_device, given.device) or torch.device("cpu")
    file = Path(local.model).expanduser() if local.model and not local.endpoint else None
    checkpoint = file if file and _is_whole_model(file) else None
    # A model that cannot be read is reported by the kind that tries to load it.
    config = Problems().attempt(_read_config, local.model, local.base) if file and local.model else None
    return AuditInputs(given, local, live, objects, device, baseline, checkpoint, config or {})


def _read_config(model: str, base: str | None) -> dict[str, Any]:
    """It reads no weights, which `locate` would hash in a folder."""
    check_exists(model)
    if not (path := Path(model).expanduser()).exists():
        source = locate(model)
    elif config_name := next((name for name in CONFIGS if (path / name).is_file()), None):
        source = Source(path.name, "", path, config_name)
    else:
        return {}
    return (find_base(source, base) if source.is_adapter else source).config()


def _is_whole_model(file: Path) -> bool:
    if not file.is_file() or SHARD.search(file.name) or file.suffix == ".json":
        return False
    return (
        file.suffix.lower() != ".onnx"
        or file.stat().st_size > MAX_GRAPH_BYTES
        or not external_data(file.read_bytes())
    )


def _fetch_model(address: str) -> Path:
    """With the other shards, or the weights that an ONNX file keeps beside it."""
    path = local_path(address)
    if path.is_dir():
        return path
    others = external_data(path.read_bytes()) if path.suffix.lower() == ".onnx" else shard_names(path.name)
    if path.name.endswith(".index.json"):
        start = path.name.partition(".")[0]
        others = [
            entry.name for entry in split_address(address)[0].entries() if entry.name.startswith(f"{start}-")
        ]
    return local_path(address, [name for name in others if name != path.name])


def with_local_copies[Options: CommonOptions](
    options: Options, problems: Problems, model: Path | None = None
) -> Options:
    """The same options, with a local path for each input in a bucket. `model` is at hand already."""
    local = {"model": str(model)} if model else {}
    wanted = {
        name: value for name, value in options if name in INPUTS and name not in local and is_bucket(value)
    }
    paths = {
        name: problems.attempt(_fetch_model if name == "model" else local_path, address)
        for name, address in wanted.items()
    }
    problems.attempt(open_place(options.store).check_writable)
    if not all(paths.values()):
        raise problems.error()
    return options.model_copy(update=local | {name: str(path) for name, path in paths.items()})
