"""Describes images in words, with SmolVLM, BLIP, BLIP-2, InstructBLIP or another chat model."""

import torch
from transformers import AutoModelForImageTextToText, AutoProcessor

from leakgauge.data.images import Pictures, pick
from leakgauge.models.device import fast_dtype
from leakgauge.models.source import Source
from leakgauge.models.vlm.local import use_one_tile
from leakgauge.progress import batches

REQUEST = "Write a short caption."
OPENING = "A photo of a"  # begun for it, a small model names the subject rather than rambling
CONTINUE_TEXT = ("blip", "blip-2")  # these take no request
MAX_TOKENS = 16


class Captioner:
    def __init__(self, source: Source, device: torch.device) -> None:
        self.model = source.load_weights(AutoModelForImageTextToText, dtype=fast_dtype(device)).to(device)
        self.processor = source.load(AutoProcessor)
        self.processor.tokenizer.padding_side = "left"
        use_one_tile(self.processor)  # tiles would only be enlarged from a small image

    @torch.no_grad()
    def caption(self, pictures: Pictures, prompt: str | None = None) -> list[str]:
        opening = ""
        if prompt is None:
            prompt = OPENING if self.model.config.model_type in CONTINUE_TEXT else REQUEST
            opening = f" {OPENING}"
        chat = self.processor.chat_template is not None
        if chat:
            turn = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": prompt}]}
            prompt = self.processor.apply_chat_template([turn], add_generation_prompt=True) + opening
        captions = []
        for rows in batches(len(pictures), 10 if self.model.device.type == "cpu" else 50, "Captioning"):
            images = [[image] if chat else image for image in pick(pictures, rows)]
            inputs = self.processor(images=images, text=[prompt] * len(images), return_tensors="pt")
            inputs = inputs.to(self.model.device, self.model.dtype)
            asked = self.processor.batch_decode(inputs["input_ids"], skip_special_tokens=True)
            tokens = self.model.generate(**inputs, max_new_tokens=MAX_TOKENS, do_sample=False, num_beams=1)
            # Some families repeat the prompt before their answer, and some do not.
            texts = self.processor.batch_decode(tokens, skip_special_tokens=True)
            captions += [text.removeprefix(start).strip() for text, start in zip(texts, asked, strict=True)]
        return captions
