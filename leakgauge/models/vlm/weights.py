"""Finds the files of a vision-language model: its base, and any LoRA adapter."""

from dataclasses import dataclass, replace

from leakgauge.errors import InputError
from leakgauge.models.checkpoints.adapters import adapter_config, find_base, processor_source
from leakgauge.models.checkpoints.source import Source, locate


@dataclass(frozen=True)
class VLMWeights:
    base: Source
    adapter: Source | None = None
    tiles: bool = False

    @property
    def processor(self) -> Source:
        return processor_source(self.base, self.adapter)


@dataclass(frozen=True)
class VLMTarget:
    weights: VLMWeights
    before: VLMWeights | None = None  # the model before a fine-tuning that left no adapter


def find_vlm(model: str, base: str | None, tiles: bool) -> VLMTarget:
    source = locate(model, newest=True)
    if not source.is_adapter:
        return VLMTarget(_full_model(source, tiles), _full_model(locate(base), tiles) if base else None)
    adapter_config(source)  # refuses a setting before any weights are downloaded
    return VLMTarget(replace(_full_model(find_base(source, base), tiles), adapter=source))


def _full_model(source: Source, tiles: bool) -> VLMWeights:
    if "vision_config" not in source.config():
        raise InputError(f"{source.name} is not a vision-language model. For a classifier, pass --data.")
    return VLMWeights(source, None, tiles)
