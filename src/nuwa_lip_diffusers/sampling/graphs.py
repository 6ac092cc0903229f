"""Replaying the decoder pass as a CUDA graph, which spares the host hundreds of kernel launches a pass.

A graph is bound to memory addresses. So each shape of draft keeps one resident copy, whose memory later drafts of
that shape move into, and all graphs are dropped when the model's weights move.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, is_dataclass, replace
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from ..models import MPS2SModel
from .draft import Draft

MAX_RESIDENT_SAMPLES = 16  # beyond this, the least recently used shapes give their memory back


@dataclass
class Replayer:
    resident: Draft
    replays: dict[int, Callable[[], None]] = field(default_factory=dict)  # by width

    def advance(self, model: MPS2SModel, draft: Draft, width: int, passes: int) -> None:
        """Queue `passes` passes over `draft`, which `replayer_for` has moved into the resident's memory."""
        if width not in self.replays:
            self.replays[width] = run_and_capture(lambda: draft.advance(model, width), draft.tokens.device)
            passes -= 1
        for _ in range(passes):
            self.replays[width]()


# For each model: the state of its weights, and its replayers by shape, most recently used last.
_replayers: WeakKeyDictionary[MPS2SModel, tuple[list[Any], dict[tuple[Any, ...], Replayer]]] = WeakKeyDictionary()


def can_replay(model: MPS2SModel, draft: Draft) -> bool:
    """A replay runs no Python, so it would skip the hooks that fetch offloaded weights, and any of the user's."""
    return draft.tokens.is_cuda and not model.has_hooks()


def replayer_for(model: MPS2SModel, draft: Draft) -> Replayer | None:
    """The replayer for this model and shape, if graphs apply. `draft` keeps its values and moves into its memory."""
    if not can_replay(model, draft):
        release_graphs(model)
        return None
    state = _weights_state(model)
    if model not in _replayers or _replayers[model][0] != state:
        _replayers[model] = state, {}
    by_shape = _replayers[model][1]

    shape = (draft.top_k, *((tensor.shape, tensor.dtype) for tensor in _tensors(draft)))
    replayer = by_shape.pop(shape, None)
    if replayer is None:
        replayer = Replayer(replace(draft))
    else:
        torch._foreach_copy_(list(_tensors(replayer.resident)), list(_tensors(draft)))
        vars(draft).update(vars(replayer.resident))
    while by_shape and sum(len(r.resident.tokens) for r in (replayer, *by_shape.values())) > MAX_RESIDENT_SAMPLES:
        del by_shape[next(iter(by_shape))]
    by_shape[shape] = replayer
    return replayer


def release_graphs(model: MPS2SModel) -> None:
    """Give back the device memory that `model`'s graphs hold."""
    if model in _replayers:
        del _replayers[model]


def run_and_capture(step: Callable[[], None], device: torch.device) -> Callable[[], None]:
    """Run `step` once, which also warms up its kernels, then record it without running it."""
    with torch.cuda.device(device):
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            step()
        torch.cuda.current_stream().wait_stream(stream)
        # Autocast's cache would free weights that the graph reads; other threads may go on using the GPU.
        autocast = torch.autocast("cuda", enabled=torch.is_autocast_enabled("cuda"), cache_enabled=False)
        with autocast, torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            step()
    return graph.replay


def _weights_state(model: MPS2SModel) -> list[Any]:
    """What a graph bakes in: where the weights lie, what is compiled, and which LoRA adapters count how much."""
    return [
        torch.is_autocast_enabled("cuda"),
        torch.is_inference_mode_enabled(),
        *((weight.data_ptr(), weight.dtype) for weight in model.parameters()),
        *(module._compiled_call_impl is None for module in model.modules()),
        *(
            repr((layer.scaling, layer.active_adapters, layer.disable_adapters, layer.merged))
            for layer in model.modules()
            if hasattr(layer, "lora_A")
        ),
    ]


def _tensors(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list) or is_dataclass(value):
        for part in value if isinstance(value, list) else vars(value).values():
            yield from _tensors(part)
