"""Finds the files of a vision-language model: its base, and any LoRA adapter."""

from dataclasses import dataclass, replace
from typing import Any

from leakgauge.errors import InputError, first_few, first_line
from leakgauge.models.checkpoints import read_checkpoint
from leakgauge.models.source import Source, locate

# An adapter's other settings name modules to import, or ways to start that would change the base weights.
LORA_SETTINGS = {
    "r",
    "lora_alpha",
    "rank_pattern",
    "alpha_pattern",
    "use_rslora",
    "use_dora",
    "fan_in_fan_out",
}
LORA_SETTINGS |= {"target_modules", "exclude_modules", "layers_to_transform", "layers_pattern"}
LORA_SETTINGS |= {"modules_to_save", "bias", "lora_bias"}


@dataclass(frozen=True)
class VLMWeights:
    base: Source
    adapter: Source | None = None
    tiles: bool = False

    @property
    def processor(self) -> Source:
        """An adapter that was saved with its processor may have changed it."""
        if self.adapter and any(self.adapter.folder().glob("*processor_config.json")):
            return self.adapter
        return self.base


@dataclass(frozen=True)
class VLMTarget:
    weights: VLMWeights
    before: VLMWeights | None = None  # the model before a fine-tuning that left no adapter


def find_vlm(model: str, base: str | None, tiles: bool) -> VLMTarget:
    source = locate(model, newest=True)
    if not source.is_adapter:
        return VLMTarget(_whole(source, tiles), _whole(locate(base), tiles) if base else None)
    settings = source.config()
    if settings.get("peft_type") != "LORA":
        raise InputError(
            f"{model} is not a LoRA adapter. Merge it into its base, and pass that base as --base."
        )
    try:
        named = locate(base or str(settings.get("base_model_name_or_path")))
    except InputError as error:
        raise InputError(f"The base of {model}: {error}" + " Name it with --base." * (not base)) from None
    return VLMTarget(replace(_whole(named, tiles), adapter=source))


def _whole(source: Source, tiles: bool) -> VLMWeights:
    if "vision_config" not in source.config():
        raise InputError(f"{source.name} is not a vision-language model. For a classifier, pass --data.")
    return VLMWeights(source, None, tiles)


def attach_adapter(model: Any, adapter: Source) -> Any:
    """Changes the model in place, and gives peft's handle on it. No code that the adapter names is run."""
    import peft

    settings = {key: value for key, value in adapter.config().items() if key in LORA_SETTINGS}
    try:
        adapted = peft.get_peft_model(model, peft.LoraConfig(**settings))
        report = peft.set_peft_model_state_dict(adapted, read_checkpoint(adapter.weights_file())[0])
    except (KeyError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"The adapter {adapter.name} does not fit its base: {first_line(error)}") from error
    # An adapter that loads in part would look like a model that has learned little.
    if odd := report.unexpected_keys + [key for key in report.missing_keys if "lora_" in key]:
        raise InputError(
            f"The adapter {adapter.name} does not fit its base: {first_few(odd, 2)}. Check --base."
        )
    return adapted
