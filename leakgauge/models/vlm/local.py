"""A Hugging Face vision-language model, with or without a LoRA adapter."""

import inspect
import weakref
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from PIL import Image
from torch import Tensor
from transformers import AutoModelForImageTextToText, AutoProcessor

from leakgauge.errors import InputError
from leakgauge.models.checkpoints.adapters import attach_adapter
from leakgauge.models.device import fast_dtype
from leakgauge.models.vlm import MAX_TOKENS
from leakgauge.models.vlm.encoder import CachedEncoder
from leakgauge.models.vlm.weights import VLMWeights

MAX_BATCH = 20
LOGITS_AT_ONCE = 2**28
PROJECTORS = ("connector", "multi_modal_projector", "language_projection", "merger")
Tokens = list[int]


class Prediction(NamedTuple):
    """What the model expects at each position of one image's text."""

    logits: Tensor  # (positions, vocabulary)
    tokens: Tensor  # (positions,): the token that really comes next
    slices: dict[str, Tensor]  # the positions of the image (img), instruction (inst) and description (desp)


class VLM:
    def __init__(
        self,
        weights: VLMWeights,
        device: torch.device,
        frozen_encoder: bool = True,
        with_adapter: bool = True,
    ) -> None:
        self.model = weights.base.load_weights(AutoModelForImageTextToText, dtype=fast_dtype(device))
        self.processor = weights.processor.load(AutoProcessor)
        if not weights.tiles:
            use_one_tile(self.processor)
        self.image_token = getattr(self.model.config, "image_token_id", None)
        if self.image_token is None or not hasattr(self.model, "get_image_features"):
            raise InputError(
                f"{weights.base.name} does not feed images to a language model as tokens, so its scores "
                "cannot be read. Serve it, and audit it with --endpoint."
            )
        self.adapted, self.base_is_intact = None, True
        if weights.adapter and with_adapter:
            originals = list(self.model.parameters())
            sums = _checksums(originals)
            self.adapted = attach_adapter(self.model, weights.adapter)
            # PiSSA, OLoRA and trained biases or embeddings change the base itself.
            kept = set(self.model.parameters())
            self.base_is_intact = kept.issuperset(originals) and _checksums(originals) == sums
        self.adapter_on = self.adapted is not None
        self.model.to(device).eval().requires_grad_(False)
        if frozen_encoder:
            encoder = self.model.get_encoder("image")
            touched = any(".default" in key for key in encoder.state_dict())  # peft's name for an adapter
            own = weakref.proxy(self)
            self.encoder = CachedEncoder(encoder, lambda: touched and own.adapter_on)

        probes = [self.inputs([Image.new("RGB", size)], "?") for size in ((300, 300), (900, 500))]
        lengths = {probe["input_ids"].shape[1] for probe in probes}
        room = LOGITS_AT_ONCE // ((max(lengths) + MAX_TOKENS) * len(self.processor.tokenizer))
        # Prompts of unequal length would need padding, which shifts positions in some families.
        self.tokens_vary = len(lengths) > 1
        self.batch = 1 if self.tokens_vary else max(1, min(MAX_BATCH, room))

    @contextmanager
    def without_adapter(self) -> Iterator[VLM]:
        assert self.adapted and self.base_is_intact
        self.adapter_on = False
        try:
            with self.adapted.disable_adapter():
                yield self
        finally:
            self.adapter_on = True

    def inputs(self, images: Sequence[Image.Image], prompt: str) -> Any:
        chat = self.processor.chat_template is not None
        text = chat_text(self.processor, prompt) if chat else prompt
        # A template that writes the opening token must not get a second one.
        first = self.processor.tokenizer.bos_token
        opens = bool(first and text.startswith(first))
        inputs = self.processor(
            images=[[image] if chat else image for image in images],
            text=[text] * len(images),
            add_special_tokens=not opens,
            return_tensors="pt",
        )
        inputs.pop("labels", None)
        return inputs.to(self.model.device, self.model.dtype)

    def answer_tokens(self, prompt: str, answer: str) -> Tokens:
        """An answer as training would have tokenised it, with the token that ends it."""
        tokenizer = self.processor.tokenizer
        if self.processor.chat_template is not None:
            asked = chat_text(self.processor, prompt)
            whole = chat_text(self.processor, prompt, answer).rstrip()
        else:
            asked, whole = prompt, f"{prompt} {answer}{tokenizer.eos_token or ''}"
        start, tokens = tokenizer([asked, whole], add_special_tokens=False)["input_ids"]
        shared = next((n for n, (a, b) in enumerate(zip(start, tokens, strict=False)) if a != b), len(start))
        return tokens[shared:]

    @property
    def _has_text_encoder(self) -> bool:
        return self.model.config.get_text_config().is_encoder_decoder

    @torch.no_grad()
    def describe(self, inputs: Any) -> list[Tokens]:
        """Greedy answers, each up to and including the token that ends it."""
        written = self.model.generate(**inputs, max_new_tokens=MAX_TOKENS, do_sample=False, num_beams=1)
        writer = getattr(self.model, "language_model", self.model)
        ends = getattr(writer, "generation_config", self.model.generation_config).eos_token_id
        ends = ends if isinstance(ends, list) else [ends]
        start = 1 if self._has_text_encoder else inputs["input_ids"].shape[1]  # of the answer
        rows = written[:, start:].tolist()
        return [row[: next((n + 1 for n, token in enumerate(row) if token in ends), None)] for row in rows]

    def text(self, answers: list[Tokens]) -> list[str]:
        return [text.strip() for text in self.processor.batch_decode(answers, skip_special_tokens=True)]

    def predict(self, inputs: Any, answers: list[Tokens], answer_only: bool = False) -> list[Prediction]:
        """One forward pass over each image, the prompt and a given answer."""
        prompts, device = inputs["input_ids"], self.model.device
        padded = torch.nn.utils.rnn.pad_sequence([torch.tensor(a) for a in answers], True).to(device)
        if self._has_text_encoder:  # only the answer is predicted
            logits, following = self.model(**inputs, labels=padded).logits, padded
        else:
            # Each token mask gets ones or zeros for the answer. Only PaliGemma gives answers the type 1.
            answer_type = int(self.model.config.model_type == "paligemma")
            fills = {"attention_mask": 1, "token_type_ids": answer_type}
            longer = {
                key: torch.cat([value, torch.full_like(padded, fills.get(key, 0))], 1)
                for key, value in inputs.items()
                if key == "attention_mask" or key.endswith("token_type_ids")
            }
            longer["input_ids"] = torch.cat([prompts, padded], 1)
            keep = padded.shape[1] + 1 if answer_only else 0
            logits = self.model(**{**inputs, **longer}, use_cache=False, logits_to_keep=keep).logits[:, :-1]
            following = longer["input_ids"][:, -logits.shape[1] :]
        start, predictions = logits.shape[1] - padded.shape[1], []
        for row, answer in enumerate(answers):
            slices = {"desp": torch.arange(start, start + len(answer))}
            if start and not answer_only:
                image = (prompts[row] == self.image_token).nonzero().flatten().cpu()
                slices |= {"img": image, "inst": torch.arange(int(image[-1]), start)}
            end = start + len(answer)
            predictions.append(Prediction(logits[row, :end], following[row, :end], slices))
        return predictions

    @torch.no_grad()
    def embed(self, inputs: Any) -> dict[str, list[Tensor]]:
        """Each image's (patches, width) embeddings from the `encoder` alone, and after the `projector`."""
        takes = inspect.signature(self.model.get_image_features).parameters
        projected = self.model.get_image_features(
            **{key: value for key, value in inputs.items() if key in takes}, return_dict=True
        ).pooler_output
        count, encoded = len(inputs["input_ids"]), self.encoder.last.last_hidden_state
        if encoded.ndim == 3 and _is_square(encoded.shape[1] - 1):
            encoded = encoded[:, 1:]  # the class token is no patch
        parts = {"encoder": encoded, "projector": torch.cat([part.flatten(0, -2) for part in projected])}
        return {name: list(part.reshape(count, -1, part.shape[-1]).float()) for name, part in parts.items()}

    def projector_names(self) -> list[str]:
        """The modules between the vision encoder and the language model."""
        return [name for name, _ in self.model.named_modules() if name.rpartition(".")[2] in PROJECTORS]

    def projector_layer(self) -> torch.nn.Linear | None:
        """The projector's first linear layer, as it acts at the moment."""
        names = self.projector_names()
        module = self.model.get_submodule(names[0]) if names else torch.nn.Identity()
        if copies := getattr(module, "modules_to_save", None):  # peft keeps a trained copy and the original
            module = next(iter(copies.values())) if self.adapter_on else module.original_module
        return next((layer for layer in module.modules() if isinstance(layer, torch.nn.Linear)), None)

    def projector_inputs(self, inputs: Any) -> list[Tensor]:
        """Each image's (tokens, width) inputs to the `projector_layer`."""
        seen, layer = [], self.projector_layer()
        assert layer
        with layer.register_forward_pre_hook(lambda _, given: seen.append(given[0].flatten(0, -2))):
            self.embed(inputs)
        return list(torch.cat(seen).chunk(len(inputs["input_ids"])))


def _checksums(weights: list[torch.nn.Parameter]) -> list[int]:
    return [zlib.crc32(each.detach().flatten().view(torch.uint8).numpy().data) for each in weights]


def chat_text(processor: Any, prompt: str, answer: str | None = None) -> str:
    turns = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": prompt}]}]
    if answer is not None:
        turns.append({"role": "assistant", "content": [{"type": "text", "text": answer}]})
    return processor.apply_chat_template(turns, add_generation_prompt=answer is None)


def use_one_tile(processor: Any) -> None:
    """Read each image whole, at the encoder's own size. SmolVLM would otherwise encode 17 tiles of it."""
    if hasattr(images := processor.image_processor, "do_image_splitting"):
        images.do_image_splitting = False
        images.size = getattr(images, "max_image_size", images.size)


def _is_square(count: int) -> bool:
    return round(count**0.5) ** 2 == count
