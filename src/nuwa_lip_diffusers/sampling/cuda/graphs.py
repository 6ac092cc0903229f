"""Replaying the models as CUDA graphs, which spares the host hundreds of kernel launches a pass.

A graph is bound to memory addresses. So each shape of draft keeps one resident copy, whose memory later drafts of
that shape move into, and all graphs are dropped when a model's weights move.
"""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import nn

from ...models import MPS2SModel, SlotInputs
from ..draft import Draft
from .capture import Pool, cloned, copy_into, run_and_capture, shapes_in, tensors_in
from .replay_check import ReplayCheck, kernels_suit

MAX_RESIDENT_SAMPLES = 16  # beyond this, the least recently used shapes give their memory back
MAX_STAGES = 8  # graphs of encoders and decoders; for each window size 3, or 4 if guidance is switched


@dataclass
class Replayer:
    resident: Draft
    inputs: SlotInputs | None  # for our kernels, if they are used
    replays: dict[int, Callable[[], None]] = field(default_factory=dict)  # by width

    def advance(self, model: MPS2SModel, width: int, passes: int) -> None:
        """Queue `passes` passes over the resident."""
        if width not in self.replays:
            step = partial(self.resident.advance, model, width)
            if self.inputs is not None:
                from . import fused  # needs Triton

                step = partial(fused.advance, model, self.resident, self.inputs, width)
            self.replays[width] = run_and_capture(step, self.resident.tokens.device)
            passes -= 1
        for _ in range(passes):
            self.replays[width]()


@dataclass
class Stage:
    """One call of a model, with the memory of its inputs and its result."""

    inputs: tuple[object, ...]
    result: object = None
    replay: Callable[[], None] | None = None


@dataclass
class Graphs:
    """All that is recorded for one transformer and its DF-VQGAN."""

    checks: dict[int, ReplayCheck]  # by each model's id
    fused: bool  # whether passes run on our kernels
    replayers: dict[Hashable, Replayer] = field(default_factory=dict)  # most recently used last
    stages: dict[Hashable, Stage] = field(default_factory=dict)
    pool: Pool | None = None

    @contextmanager
    def replayer(self, model: MPS2SModel, draft: Draft) -> Iterator[Replayer]:
        """`draft` keeps its values and moves into the memory of its shape's resident."""
        inputs = None
        if self.fused:
            inputs = model(draft.cell_mask.repeat_interleave(draft.texts, dim=0), draft.context, stage="slot_inputs")
        shape = draft.top_k, *shapes_in(draft)
        replayer = self.replayers.pop(shape, None)  # taken out, since a callback may call the pipeline again
        if replayer is None:
            replayer = Replayer(replace(draft), inputs)
        else:
            copy_into((replayer.resident, replayer.inputs), (draft, inputs))
            vars(draft).update(vars(replayer.resident))
        room = MAX_RESIDENT_SAMPLES - len(draft.tokens)
        while self.replayers and sum(len(kept.resident.tokens) for kept in self.replayers.values()) > room:
            del self.replayers[next(iter(self.replayers))]
        yield replayer
        self.replayers[shape] = replayer

    def run(self, model: nn.Module, *inputs: object, **options: Hashable) -> Any:
        """`model(*inputs, **options)`. A call on one image is bound by the host, so it is replayed once it recurs."""
        first, key = next(tensors_in(inputs)), (id(model), *options.items(), *shapes_in(inputs))
        stage = self.stages.get(key)
        if stage is None:
            if self.checks[id(model)].unmodified and len(first) == 1 and len(self.stages) < MAX_STAGES:
                self.stages[key] = Stage(cloned(inputs))
            return model(*inputs, **options)
        copy_into(stage.inputs, inputs)
        if stage.replay is None:
            self.pool = self.pool or torch.cuda.graph_pool_handle()

            def step() -> None:
                stage.result = model(*stage.inputs, **options)

            stage.replay = run_and_capture(step, first.device, self.pool)
        stage.replay()
        return cloned(stage.result)  # the pool's next graph may write over it


_graphs: WeakKeyDictionary[MPS2SModel, Graphs] = WeakKeyDictionary()


def graphs_for(transformer: MPS2SModel, vqvae: nn.Module, fused_kernels: bool) -> Graphs | None:
    """The graphs of these models as they are now, if graphs apply to them."""
    device = next(transformer.parameters()).device
    checks = {id(model): ReplayCheck.of(model) for model in (transformer, vqvae)} if can_replay(device) else {}
    if not checks or checks[id(transformer)].hooked:
        release_graphs(transformer)
        return None
    fused = fused_kernels and checks[id(transformer)].unmodified and kernels_suit(transformer)
    graphs = _graphs.get(transformer)
    if graphs is None or (graphs.checks, graphs.fused) != (checks, fused):
        graphs = _graphs[transformer] = Graphs(checks, fused)
    return graphs


def can_replay(device: torch.device) -> bool:
    return device.type == "cuda"


def release_graphs(transformer: MPS2SModel) -> None:
    """Give back the device memory that its graphs hold."""
    if transformer in _graphs:
        del _graphs[transformer]
