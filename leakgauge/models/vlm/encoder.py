"""Makes a vision encoder remember its answers, so that an image is encoded once however often it is read."""

import inspect
import weakref
from collections.abc import Callable, MutableMapping
from typing import Any

import torch
from torch import nn
from torch.utils import _pytree as pytree

from leakgauge.digests import digest_of
from leakgauge.models.checkpoints.reading import weights_digest

# Its keys include the weights' hash, so models with one encoder share entries. Callers clear it when done.
SEEN: MutableMapping[str, Any] = {}


class CachedEncoder:
    """Replaces a frozen encoder's `forward` with one that caches each image's output in `SEEN`."""

    def __init__(self, encoder: nn.Module, is_adapted: Callable[[], bool] = lambda: False) -> None:
        """`is_adapted` tells whether an adapter changes the encoder at the moment."""
        # Holding the encoder's own method would make a cycle, which keeps an unloaded model in memory.
        forward = encoder.forward
        self.encode: Any = weakref.WeakMethod(forward) if inspect.ismethod(forward) else lambda: forward
        self.weights, self.is_adapted = weights_digest(encoder), is_adapted
        self.last: Any = None
        encoder.forward = self

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        leaves, shape = pytree.tree_flatten((args, kwargs))
        pixels = next(filter(torch.is_tensor, leaves))
        # Some families join all the patches of a batch in one list, which cannot be taken apart.
        count = len(pixels) if pixels.ndim == 4 else 1
        answers = []
        for row in range(count):
            own = [
                leaf[row : row + 1] if count > 1 and torch.is_tensor(leaf) and len(leaf) == count else leaf
                for leaf in leaves
            ]
            content = [leaf.float().cpu().numpy() for leaf in own if torch.is_tensor(leaf)]
            key = digest_of(
                self.weights, self.is_adapted(), content, bool(kwargs.get("output_hidden_states"))
            )
            if key not in SEEN:
                own_args, own_kwargs = pytree.tree_unflatten(own, shape)
                with torch.no_grad():
                    SEEN[key] = self.encode()(*own_args, **own_kwargs)
            answers.append(SEEN[key])
        self.last = pytree.tree_map(lambda *parts: None if parts[0] is None else torch.cat(parts), *answers)
        return self.last
