"""A vision-language model and its captioned images, as candidates for the attack on the weights' change."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from leakgauge.attacks.membership.weight_change.attack import Candidates, View
from leakgauge.data.images import Pictures
from leakgauge.models.checkpoints.state_dicts import Weights
from leakgauge.models.vlm.encoder import SEEN
from leakgauge.models.vlm.local import VLM, Tokens

VIEWS = (View(0.5),)
RECORDS_IN_A_BATCH = 5
MAX_ENCODED_BYTES = 2**30  # of the encoder's outputs, which are kept from one pass to the next


class Record(NamedTuple):
    """An image, and one answer that it may have been trained with."""

    image: int
    answer: Tokens


def records_of(
    vlm: VLM, pictures: Pictures, captions: Sequence[Sequence[str]] | None, instruction: str
) -> list[Record]:
    """One for each caption. Without captions, the model's own description stands in."""
    if captions:
        return [
            Record(image, vlm.answer_tokens(instruction, caption))
            for image, own in enumerate(captions)
            for caption in own
        ]
    records: list[Record] = []
    for images in torch.arange(len(pictures)).split(vlm.batch):
        answers = vlm.describe(vlm.inputs([pictures[image] for image in images.tolist()], instruction))
        records += map(Record, images.tolist(), answers, strict=True)
        _forget_newest()
    return records


def start_of_adapter(model: nn.Module) -> Weights:
    """LoRA's second factor starts at zero, and peft keeps the original of each layer that it trains whole."""
    weights, start = model.state_dict(), {}
    for key, value in weights.items():
        if ".lora_B." in key:
            start[key] = torch.zeros_like(value)
        elif (original := key.replace(".modules_to_save.default.", ".original_module.")) != key:
            start[key] = weights.get(original, value)
    return start


def vlm_candidates(
    vlm: VLM, start: Weights, pictures: Pictures, records: list[Record], instruction: str
) -> Candidates:
    image_of = torch.tensor([record.image for record in records])

    def log_likelihoods(rows: Tensor, _: View) -> Tensor:
        chosen = [records[row] for row in rows.tolist()]
        inputs = vlm.inputs([pictures[record.image] for record in chosen], instruction)
        found = []
        for prediction in vlm.predict(inputs, [record.answer for record in chosen], answer_only=True):
            answer = prediction.slices["desp"]
            logits, tokens = prediction.logits[answer].float(), prediction.tokens[answer]
            found.append(-nn.functional.cross_entropy(logits, tokens))
        _forget_newest()
        return torch.stack(found)

    def batches(rows: Tensor, seed: int) -> list[Tensor]:
        """An image's records stay together, so that it is encoded once."""
        places = torch.randperm(len(pictures), generator=torch.Generator().manual_seed(seed))
        ordered = rows[places[image_of[rows]].argsort(stable=True)]
        return list(ordered.split(min(vlm.batch, RECORDS_IN_A_BATCH)))

    one_class = np.zeros(len(records), int)
    return Candidates(vlm.model, start, one_class, log_likelihoods, batches, VIEWS, vlm.adapted is not None)


def _forget_newest() -> None:
    if SEEN:
        parts = pytree.tree_leaves(next(iter(SEEN.values())))
        room = MAX_ENCODED_BYTES // sum(part.nbytes for part in parts if torch.is_tensor(part))
        for key in list(SEEN)[room:-1]:
            del SEEN[key]
