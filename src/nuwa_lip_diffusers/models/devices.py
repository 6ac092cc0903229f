"""Where a model can run."""

import torch


def best_device() -> torch.device:
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


def usable_device(device: str | torch.device) -> torch.device:
    """With its index; a ValueError if this machine has no such device."""
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError) as error:  # the latter is how torch reports a build without CUDA
        raise ValueError(f"cannot use the device {device}: {error}") from None
