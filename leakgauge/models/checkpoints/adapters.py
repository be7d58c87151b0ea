"""Loads a peft adapter onto its base model as peft would, and refuses what cannot be honoured."""

import dataclasses
from pathlib import Path
from typing import Any

from torch import nn

from leakgauge.errors import InputError, first_few, first_line
from leakgauge.models.checkpoints.reading import read_checkpoint
from leakgauge.models.checkpoints.source import Source, locate
from leakgauge.models.checkpoints.state_dicts import Weights
from leakgauge.models.device import seeded

# The methods whose files, with the base, hold the whole model.
METHODS = ("LORA", "ADALORA", "LOHA", "LOKR", "IA3", "OFT", "HRA", "VERA", "FOURIERFT", "LN_TUNING")
# These describe the adapter or its training, and do not change the model. Two of them name code to import.
NOTES = {"auto_mapping", "megatron_core", "peft_version", "base_model_name_or_path", "revision", "task_type"}
NOTES |= {"eva_config", "runtime_config"}
# These need other packages, other adapters, or data that the file does not hold.
UNSUPPORTED = {
    "megatron_config",
    "loftq_config",
    "corda_config",
    "lora_ga_config",
    "astra_config",
    "arrow_config",
}
UNSUPPORTED |= {"alora_invocation_tokens", "layer_replication", "use_qalora"}
# PiSSA and OLoRA also change the base's weights, in a way that can be repeated.
REPEATABLE_STARTS = ("True", "False", "gaussian", "orthogonal", "eva", "pissa", "olora")


def find_base(adapter: Source, given: str | None) -> Source:
    """Finds an adapter's base. `given` is --base. A folder may be relative to here or to the adapter."""
    settings = adapter.config()
    name = given or settings.get("base_model_name_or_path")
    if not isinstance(name, str) or not name:
        raise InputError(f"The adapter {adapter.name} does not name its base. Name it with --base.")
    if not given and not Path(name).exists():
        if adapter.local and (adapter.local.parent / name).is_dir():
            name = str(adapter.local.parent / name)
        elif settings.get("revision"):
            name = f"{name}@{settings['revision']}"
    try:
        return locate(name)
    except InputError as error:
        hint = "" if given else " Name it with --base."
        raise InputError(f"The base of {adapter.name}: {error}{hint}") from None


def adapter_config(adapter: Source) -> Any:
    import peft

    settings = {key: value for key, value in adapter.config().items() if key not in NOTES}
    merge = "Merge it into its base with peft's merge_and_unload(), and audit the merged model."
    if (method := settings.pop("peft_type", None)) not in METHODS:
        known_methods = ", ".join(METHODS)
        raise InputError(
            f"{adapter.name} is a {method} adapter, and leakgauge loads {known_methods}. {merge}"
        )
    kind = peft.PEFT_TYPE_TO_CONFIG_MAPPING[method]
    known = {field.name for field in dataclasses.fields(kind)} - UNSUPPORTED
    refused = [key for key, value in settings.items() if key not in known and value]
    start = str(settings.get("init_lora_weights", True))
    if start.partition("_niter_")[0] not in REPEATABLE_STARTS:
        refused.append(f"init_lora_weights={start}")
    if refused:
        problem = f"sets {first_few(refused)}, which leakgauge cannot honour."
        raise InputError(f"The adapter {adapter.name} {problem} {merge}")
    if start == "eva":  # it only chose where training began
        settings["init_lora_weights"] = True
    try:
        return kind(**{key: value for key, value in settings.items() if key in known})
    except (TypeError, ValueError) as error:
        raise InputError(f"The adapter {adapter.name} has bad settings: {first_line(error)}") from error


def processor_source(base: Source, adapter: Source | None) -> Source:
    """Where the image processor comes from. An adapter that was saved with one may have changed it."""
    return adapter if adapter and any(adapter.folder().glob("*processor_config.json")) else base


def adapter_weights(adapter: Source) -> Weights:
    return read_checkpoint(adapter.weights_file()).weights


def attach_adapter(model: nn.Module, adapter: Source) -> Any:
    """Changes the model in place, and gives peft's handle on it."""
    import peft

    config, misfit = adapter_config(adapter), f"The adapter {adapter.name} does not fit its base"
    try:
        with seeded(0):
            adapted = peft.get_peft_model(model, config)
        trained = {name for name, value in adapted.named_parameters() if value.requires_grad}
        report = peft.set_peft_model_state_dict(adapted, adapter_weights(adapter))
    except (KeyError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"{misfit}: {first_line(error)}") from error
    # With bias="all", peft saves the bias of a layer that it keeps whole a second time.
    unexpected = [key for key in report.unexpected_keys if not key.endswith(".modules_to_save.bias")]
    missing = [key for key in report.missing_keys if key in trained and ".default" in key]
    # An adapter that loads in part would look like a model that has learned little.
    if odd := unexpected + missing:
        raise InputError(f"{misfit}: {first_few(odd, 2)}. Check --base.")
    return adapted
