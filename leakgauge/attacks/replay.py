"""Repeats a step as a CUDA graph, which spares the host from launching each of its kernels."""

import warnings
from collections.abc import Callable

import torch


class GraphedStep:
    """`step` must work in place on the same tensors each time. If it waits for the GPU, it runs ungraphed."""

    def __init__(self, step: Callable[[], None]) -> None:
        self.step, self.calls = step, 0
        self.graph: torch.cuda.CUDAGraph | None = None

    def __call__(self) -> None:
        self.calls += 1
        if self.graph:
            self.graph.replay()
        elif self.calls != 2:  # the first call lets the libraries make their plans
            self.step()
        elif self._runs_without_waiting():
            self._record()

    def _runs_without_waiting(self) -> bool:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                self.step()
            finally:
                torch.cuda.set_sync_debug_mode("default")
        return not any("called a synchronizing" in str(warning.message) for warning in caught)

    def _record(self) -> None:
        # Not `torch.cuda.graph`, which would empty the allocator's cache for every batch.
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            graph.capture_begin()
            try:
                self.step()
            finally:  # after running out of memory, a smaller batch must be able to run
                graph.capture_end()
        torch.cuda.current_stream().wait_stream(stream)
        self.graph = graph
