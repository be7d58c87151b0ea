"""Describes images in words, with SmolVLM, BLIP, BLIP-2, InstructBLIP or another chat model."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor

from leakgauge.data.images import Pictures, pick
from leakgauge.models.batching import batch_on, in_batches
from leakgauge.models.checkpoints.source import Source
from leakgauge.models.device import fast_dtype
from leakgauge.models.judges.coarse_encoder import CoarseEncoder, is_smolvlm
from leakgauge.models.vlm.encoder import SEEN, CachedEncoder
from leakgauge.models.vlm.local import chat_text, use_one_tile

REQUEST = "Write a short caption."
OPENING = "A photo of a"  # begun for it, a small model names the subject rather than rambling
CONTINUE_TEXT = ("blip", "blip-2")  # these take no request
MAX_TOKENS = 16
NOT_SCORED = -100  # the label of a token that transformers leaves out of the loss


class Captioner:
    def __init__(self, source: Source, device: torch.device) -> None:
        self.model = source.load_weights(AutoModelForImageTextToText, dtype=fast_dtype(device)).to(device)
        self.processor = source.load(AutoProcessor)
        self.chats = self.processor.chat_template is not None
        use_one_tile(self.processor)  # tiles would only be enlarged from a small image
        if is_smolvlm(self.model.config):
            CoarseEncoder(self.model.get_encoder("image"))

    @torch.no_grad()
    def caption(self, pictures: Pictures, prompt: str | None = None) -> list[str]:
        text = self._text(prompt)

        def write(rows: slice) -> list[str]:
            images = list(pick(pictures, rows))
            inputs = self._inputs(images, [text] * len(images))
            asked = self.processor.batch_decode(inputs["input_ids"], skip_special_tokens=True)
            tokens = self.model.generate(**inputs, max_new_tokens=MAX_TOKENS, do_sample=False, num_beams=1)
            # Some families repeat the prompt before their answer, and some do not.
            texts = self.processor.batch_decode(tokens, skip_special_tokens=True)
            return [whole.removeprefix(start).strip() for whole, start in zip(texts, asked, strict=True)]

        parts = in_batches(len(pictures), batch_on(self.model.device, 20), "Captioning", write)
        return [caption for part in parts for caption in part]

    def tune(
        self, pictures: Pictures, names: Sequence[str], prompt: str | None, epochs: int, seed: int
    ) -> Any:
        """Teaches the language model to write "A photo of a <name>." for each picture."""
        from leakgauge.models.training.lora import train_lora

        text, tokenizer = self._text(prompt), self.processor.tokenizer
        start = "" if text.endswith(OPENING) else f" {OPENING}"
        asked = self._inputs([pictures[0]], [text])["input_ids"][0]
        is_seq2seq = self.model.config.get_text_config().is_encoder_decoder

        def loss(rows: list[int]) -> torch.Tensor:
            answers = [f"{start} {names[row]}." for row in rows]
            if is_seq2seq:  # the decoder reads the answer on its own
                inputs = self._inputs(pick(pictures, rows), [text] * len(rows))
                written = tokenizer(answers, padding=True, return_tensors="pt")
            else:
                texts = [text + answer + (tokenizer.eos_token or "") for answer in answers]
                inputs = written = self._inputs(pick(pictures, rows), texts)
            labels = written["input_ids"].masked_fill(written["attention_mask"] == 0, NOT_SCORED)
            if not is_seq2seq:
                labels[:, : len(asked)].masked_fill_(labels[:, : len(asked)] == asked, NOT_SCORED)
            return self.model(**inputs, labels=labels.to(self.model.device)).loss

        CachedEncoder(self.model.get_encoder("image"))
        writer = getattr(self.model, "text_decoder", None) or self.model.get_decoder()
        try:
            return list(train_lora(self.model, [writer], loss, len(pictures), epochs, seed))[-1]
        finally:
            SEEN.clear()

    def _text(self, prompt: str | None) -> str:
        asked = prompt or (OPENING if self.model.config.model_type in CONTINUE_TEXT else REQUEST)
        if not self.chats:
            return asked
        text = chat_text(self.processor, asked)
        return text if prompt else f"{text} {OPENING}"

    def _inputs(self, images: Iterable[Image.Image], texts: list[str]) -> Any:
        nested = [[image] if self.chats else image for image in images]
        self.processor.tokenizer.padding_side = "right"  # only training has texts of unequal length
        inputs = self.processor(images=nested, text=texts, padding="longest", return_tensors="pt")
        return inputs.to(self.model.device, self.model.dtype)
