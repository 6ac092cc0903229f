"""One optimizer step, on one process or many, and the state that it changes."""

import copy
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from pathlib import Path

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs, DistributedType
from torch import Tensor

from ..sampling.cuda.hardware import triton_runs_on
from .batched import lerp_all_
from .optimizers import build_optimizers
from .samples import Batch
from .sharding import shard_like, sum_over_processes, unwrapped_name, whole
from .task import TrainingTask

MAX_GRADIENT_NORM = 1.0


def new_accelerator(
    mixed_precision: str | None = None, tracker: str | None = None, logs: Path | None = None
) -> Accelerator:
    """The precision is the one given, or that of `accelerate launch`, or bf16 where a CUDA GPU has it.

    fp16 is never chosen unasked: it gives NaN on some of the cards that lack bf16.
    """
    if mixed_precision is None and "ACCELERATE_MIXED_PRECISION" not in os.environ and torch.cuda.is_available():
        mixed_precision = "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "no"
    accelerator = Accelerator(
        mixed_precision=mixed_precision,
        cpu=not torch.accelerator.is_available(),
        kwargs_handlers=[DistributedDataParallelKwargs(gradient_as_bucket_view=True)],
        log_with=tracker,
        project_dir=logs,
    )
    if tracker and not accelerator.log_with:
        raise ValueError(f"the tracker {tracker} is not installed; install it, or pass --tracker none")
    kind = accelerator.distributed_type
    if not (kind == DistributedType.NO or kind.value.startswith("MULTI_") or accelerator.is_fsdp2):
        raise ValueError("training runs on one device, with DDP, or with FSDP version 2 (--fsdp_version 2)")
    return accelerator


class Trainer:
    def __init__(
        self, task: TrainingTask, accelerator: Accelerator, checkpointing: bool = False, compiled: bool = False
    ) -> None:
        if compiled and accelerator.device.type == "cuda" and not triton_runs_on(accelerator.device):
            raise ValueError("compiling needs Triton, a C compiler and a GPU from Volta on: leave out --compile")
        every = task.recipe.full_size_every
        if accelerator.is_fsdp2 and task.recipe.batch_size * task.recipe.accumulation % every:  # or they would hang
            raise ValueError(
                f"FSDP needs equal passes everywhere: make batch size x accumulation a multiple of {every}"
            )
        self.task, self.recipe, self.accelerator = task, task.recipe, accelerator
        self.network = copy.deepcopy(task.network).train()
        task.network.eval()
        task.prepare(self.network, accelerator.device, checkpointing, compiled)
        self.wrapped = accelerator.prepare(self.network)
        self.weights = {
            unwrapped_name(name): weight for name, weight in self.network.named_parameters() if weight.requires_grad
        }
        self.averages = {name: weight.detach().clone() for name, weight in self.weights.items()}
        self.optimizers = build_optimizers(self.weights, self.recipe)
        self.scaler = accelerator.scaler or torch.amp.GradScaler(enabled=False)
        self.steps_done = 0

    def step(self, *batches: Batch) -> dict[str, Tensor]:
        """Learn from this process's part of a step. Returns the whole step's losses, without waiting for the device."""
        # Dropout then needs no stored state.
        torch.manual_seed(hash((self.recipe.seed, self.steps_done, self.accelerator.process_index)))
        metrics = self._backward(*(batch.to(self.accelerator.device) for batch in batches))
        for optimizer in self.optimizers:
            self.scaler.unscale_(optimizer)
        norm = self._clip()
        # In float16 an overflow is routine, and skips the step. `scaler.step` would decide for each optimizer alone.
        overflowed = self.scaler.is_enabled() and not norm.isfinite()
        if not self.scaler.is_enabled():
            metrics["gradient_norm"] = norm
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = self.recipe.rate(self.steps_done) * group.get("rate_factor", 1)
            if not overflowed:
                optimizer.step()
            optimizer.zero_grad()
        self.scaler.update()
        self.task.finish_step(self.network, self.steps_done)
        self.steps_done += 1
        with torch.no_grad():
            decay = min(self.recipe.ema_decay, self.steps_done / (self.steps_done + 9))  # soon forgets the start
            lerp_all_(list(self.averages.values()), list(self.weights.values()), 1 - decay)
        return metrics

    def state(self) -> dict[str, Tensor]:
        """All that steps change, whole and on the CPU. Every process must call this; only the main one gets it."""
        gathered = ((name, whole(tensor.detach())) for name, tensor in self._named_state())
        keep = self.accelerator.is_main_process
        return {
            name: tensor.to("cpu", memory_format=torch.contiguous_format, copy=True)
            for name, tensor in gathered
            if keep
        }

    @torch.no_grad()
    def load_state(self, state: Mapping[str, Tensor], steps_done: int) -> None:
        self.steps_done = steps_done
        for name, tensor in self._named_model_state():
            tensor.copy_(shard_like(state[name], tensor))
        owners = {
            weight: optimizer
            for optimizer in self.optimizers
            for group in optimizer.param_groups
            for weight in group["params"]
        }
        for key in state:
            section, name, *entry = key.split("/")
            if section == "optimizer":
                weight, value = self.weights[name], state[key]
                value = shard_like(value, weight) if value.ndim else value.to(weight.device)
                owners[weight].state[weight][entry[0]] = value.clone()

    def _backward(self, *batches: Batch) -> dict[str, Tensor]:
        """Passes are weighted by their units, so the gradient is that of one large batch."""
        units = sum_over_processes(torch.stack([self.task.units(batch) for batch in batches]).sum()).clamp(min=1)
        sums: dict[str, Tensor] = defaultdict(lambda: torch.zeros((), device=units.device))
        passes = [part for batch in batches for part in batch.split(self.recipe.batch_size)]
        for part in passes:
            # FSDP would have to hold whole gradients to put off the exchange.
            put_off = part is not passes[-1] and not self.accelerator.is_fsdp2
            with self.accelerator.no_sync(self.wrapped) if put_off else nullcontext():
                with self.accelerator.autocast():
                    losses = self.task.losses(self.wrapped, part, self.steps_done / self.recipe.max_steps)
                self.scaler.scale(losses.pop("objective") * self.accelerator.num_processes / units).backward()
            for name, loss in losses.items():
                sums[name] += loss.detach()
        return dict(zip(sums, sum_over_processes(torch.stack(list(sums.values()))) / units, strict=True))

    def _clip(self) -> Tensor:
        """The critic's gradient is clipped by itself. Returns the norm of them all."""
        sides = defaultdict(list)
        for name, weight in self.weights.items():
            sides[name.startswith("critic.")].append(weight)
        norms = [whole(torch.nn.utils.clip_grad_norm_(weights, MAX_GRADIENT_NORM)) for weights in sides.values()]
        return torch.stack(norms).norm()

    def _named_model_state(self) -> Iterator[tuple[str, Tensor]]:
        for section, tensors in ("weights", self.weights), ("averages", self.averages):
            yield from ((f"{section}/{name}", tensor) for name, tensor in tensors.items())
        stored = self.task.network.state_dict().keys()
        yield from ((f"buffers/{name}", buffer) for name, buffer in self.network.named_buffers() if name in stored)

    def _named_state(self) -> Iterator[tuple[str, Tensor]]:
        yield from self._named_model_state()
        for name, weight in self.weights.items():
            for optimizer in self.optimizers:
                for entry, tensor in optimizer.state.get(weight, {}).items():
                    yield f"optimizer/{name}/{entry}", tensor
