"""Ways to repeat a pure step: by calling it, or by replaying a CUDA graph of it."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any, NamedTuple

import torch
from cachetools import LRUCache
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from lookhere_services.hardware import Hardware

# (state, given) to (next state, outputs). All four are nested tuples of tensors and Nones.
PureStep = Callable[[Any, Any], tuple[Any, Any]]
Advance = Callable[[], Any]  # takes one step, and gives its outputs
Runner = Callable[[PureStep, Any, Any], AbstractContextManager[Advance]]

_SHARE_OF_MEMORY = 8  # idle graphs hold one part in so many


def runner_for(hardware: Hardware) -> Runner | None:
    if hardware.steps == "graphs":
        memory = torch.cuda.get_device_properties(hardware.device).total_memory
        return Graphs(hardware.device, memory // _SHARE_OF_MEMORY)
    return called if hardware.steps == "fixed" else None


@contextmanager
def called(step: PureStep, state: Any, given: Any) -> Iterator[Advance]:
    def advance() -> Any:
        nonlocal state
        state, outputs = step(state, given)
        return outputs

    yield advance


class _Graph(NamedTuple):
    inputs: list[Tensor]  # where it reads the state and what is given
    replay: Advance  # its outputs are always the same tensors


class Graphs:
    """A graph for each step and set of shapes. Those not in use keep up to `room` bytes."""

    def __init__(self, device: torch.device, room: int) -> None:
        self._device = device
        self._idle: LRUCache[object, _Graph] = LRUCache(
            room, lambda graph: sum(each.nbytes for each in graph.inputs)
        )

    @contextmanager
    def __call__(self, step: PureStep, state: Any, given: Any) -> Iterator[Advance]:
        leaves = tree_leaves((state, given))
        key = step, tuple(None if each is None else (each.shape, each.dtype) for each in leaves)
        # Taken out while in use, since a more urgent batch may run between two steps.
        if graph := self._idle.pop(key, None):
            _copy(leaves, graph.inputs)
        else:
            graph = self._new(step, *tree_map_only(Tensor, torch.clone, (state, given)))
        yield lambda: tree_map_only(Tensor, torch.clone, graph.replay())
        with suppress(ValueError):  # it is larger than all the room
            self._idle[key] = graph

    def _new(self, step: PureStep, state: Any, given: Any) -> _Graph:
        def in_place() -> Any:
            after, outputs = step(state, given)
            _copy(after, state)
            return outputs

        return _Graph(_tensors((state, given)), self.capture(lambda: step(state, given), in_place))

    def capture(self, warm_up: Advance, work: Advance) -> Advance:
        """Record `work` without running it."""
        with torch.cuda.device(self._device):
            graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                warm_up()  # libraries and lazy tables may not set themselves up in a capture
            # Streams are reused, and cuBLAS keeps a workspace for each. Dropping a graph frees its
            # stream's, so each graph must make one in its own pool and share it with no other.
            torch._C._cuda_clearCublasWorkspaces()
            # Other threads go on using the GPU, as to copy features for Redis.
            with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
                outputs = work()
            torch._C._cuda_clearCublasWorkspaces()

        def replay() -> Any:
            graph.replay()
            return outputs

        return replay


def _tensors(tree: Any) -> list[Tensor]:
    return [each for each in tree_leaves(tree) if each is not None]


def _copy(sources: Any, targets: Any) -> None:
    for source, target in zip(_tensors(sources), _tensors(targets), strict=True):
        target.copy_(source)
