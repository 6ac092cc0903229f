"""Whole tensors from the shards that FSDP keeps, and back. Without FSDP these change nothing."""

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor, distribute_tensor


def whole(tensor: Tensor) -> Tensor:
    """Every process must call this together."""
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def shard_like(tensor: Tensor, like: Tensor) -> Tensor:
    """This process's part of a `tensor` that all processes hold."""
    tensor = tensor.to(like.device)
    if isinstance(like, DTensor):
        return distribute_tensor(tensor, like.device_mesh, like.placements, src_data_rank=None)
    return tensor


def sum_over_processes(tensor: Tensor) -> Tensor:
    """In place."""
    if torch.distributed.is_initialized():
        torch.distributed.all_reduce(tensor)
    return tensor


def unwrapped_name(name: str) -> str:
    """A weight's name without the private part that FSDP's activation checkpointing puts into it."""
    return name.replace("_checkpoint_wrapped_module.", "")
