"""Batches that suit the device's memory, and halve when it runs out."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray

from leakgauge.data.images import Size
from leakgauge.progress import batches

GPU_BYTES = 8 * 2**30  # a GPU takes a CPU's batch for each of these


def batch_on(device: torch.device, on_cpu: int) -> int:
    """The batch size for a device. It follows total memory, not free memory, so that results repeat."""
    if device.type != "cuda":
        return on_cpu
    return on_cpu * max(1, torch.cuda.get_device_properties(device).total_memory // GPU_BYTES)


def images_in_a_pass(size: Size, device: torch.device) -> int:
    """How many images of this size go in one forward pass that keeps no gradient."""
    return batch_on(device, max(1, min(256, 2**20 // (size[0] * size[1]))))


class HalvingBatch:
    """Calls some work with a batch size, which it halves for good whenever the GPU runs out of memory."""

    def __init__(self, size: int) -> None:
        self.size = size

    def __call__[T](self, work: Callable[[int], T]) -> T:
        while True:
            try:
                return work(self.size)
            except torch.OutOfMemoryError:
                if self.size == 1:
                    raise
            self.size //= 2  # out here, the error no longer holds the failed batch's tensors

    def over(self, rows: torch.Tensor, work: Callable[[torch.Tensor], torch.Tensor]) -> torch.Tensor:
        """Applies `work` to the rows in batches, and joins the results."""
        return self(lambda size: torch.cat([work(part) for part in rows.split(size)]))


def in_batches[T](count: int, size: int, description: str, work: Callable[[slice], T]) -> list[T]:
    """Calls `work` on consecutive slices that cover `count` rows, under a progress bar."""
    halving, results, done = HalvingBatch(min(size, count)), [], 0

    def next_batch(rows: int) -> T:
        return work(slice(done, min(done + rows, count)))

    for planned in batches(count, size, description):
        while done < min(planned.stop, count):
            results.append(halving(next_batch))
            done += halving.size
    return results


def embed_in_batches(
    count: int, size: int, description: str, embed: Callable[[slice], torch.Tensor]
) -> NDArray[np.float32]:
    """Joins the embeddings of all the batches, and scales each to unit length."""
    embeddings = torch.cat(in_batches(count, size, description, embed)).float()
    return torch.nn.functional.normalize(embeddings).cpu().numpy()
