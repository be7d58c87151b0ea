"""Zero-shot text classification: how well each class name fits each caption."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import AutoConfig, AutoModel, AutoModelForSequenceClassification, AutoTokenizer

from leakgauge.models.batching import batch_on, embed_in_batches, in_batches
from leakgauge.models.checkpoints.source import Source
from leakgauge.models.device import fast_dtype

HYPOTHESIS = "This is a photo of a {}."


def _tokens(tokenizer: Any, texts: Sequence[Any], device: torch.device) -> dict[str, torch.Tensor]:
    return dict(tokenizer(list(texts), padding=True, truncation=True, return_tensors="pt").to(device))


class Embedder:
    """Embeds a text as the mean of a text model's last hidden states, scaled to unit length."""

    def __init__(self, source: Source, device: torch.device) -> None:
        self.model = source.load_weights(AutoModel, dtype=torch.float32).to(device)
        self.tokenizer = source.load(AutoTokenizer)

    @torch.no_grad()
    def embed(self, texts: Sequence[str]) -> NDArray[np.float32]:
        def read(rows: slice) -> torch.Tensor:
            tokens = _tokens(self.tokenizer, texts[rows], self.model.device)
            return (self.model(**tokens).last_hidden_state * tokens["attention_mask"][..., None]).sum(1)

        return embed_in_batches(len(texts), batch_on(self.model.device, 128), "Embedding texts", read)


class TextJudge:
    """Entailment (Yin et al. 2019) with an NLI model, and similarity of mean embeddings with any other."""

    def __init__(self, source: Source, device: torch.device) -> None:
        labels = source.load(AutoConfig).label2id or {}
        self.entailment = next((i for name, i in labels.items() if name.lower().startswith("entail")), None)
        self.same_meaning = 0.7 if self.entailment is None else 2.0  # the score from which two names agree
        if self.entailment is None:
            self.embed = Embedder(source, device).embed
        else:
            kind = AutoModelForSequenceClassification
            self.model = source.load_weights(kind, dtype=fast_dtype(device)).to(device)
            self.tokenizer = source.load(AutoTokenizer)

    @torch.no_grad()
    def score(self, texts: Sequence[str], names: Sequence[str]) -> NDArray[np.float32]:
        """How well each name fits each text, as (texts, names). Higher is better."""
        distinct = sorted(set(texts))  # captions repeat a lot
        places = {text: place for place, text in enumerate(distinct)}
        if self.entailment is None:
            scores = self.embed(distinct) @ self.embed(names).T
        else:
            pairs = [(text, HYPOTHESIS.format(name)) for text in distinct for name in names]

            def read(rows: slice) -> torch.Tensor:
                return self.model(**_tokens(self.tokenizer, pairs[rows], self.model.device)).logits

            batch = batch_on(self.model.device, 64)
            logits = torch.cat(in_batches(len(pairs), batch, "Classifying captions", read))
            scores = logits[:, self.entailment].float().cpu().numpy().reshape(len(distinct), len(names))
        return scores[[places[text] for text in texts]]
