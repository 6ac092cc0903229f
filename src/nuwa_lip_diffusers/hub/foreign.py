"""Filling our models from a state dict that uses other names, with every key accounted for."""

import re
from collections.abc import Callable, Mapping, Sequence
from itertools import count
from typing import NamedTuple, TypeVar

import torch
from accelerate import init_empty_weights
from torch import Tensor, nn

from ..models.base import require_same_weights

Model = TypeVar("Model", bound=nn.Module)


class Origin(NamedTuple):
    """Where one of our weights comes from: `keys`, each passed through `adapt`, joined along the first axis."""

    keys: Sequence[str]
    adapt: Callable[[Tensor], Tensor] = lambda tensor: tensor


def rename(name: str, rules: Mapping[str, str]) -> str:
    """Apply each regular expression of `rules` in turn."""
    for pattern, replacement in rules.items():
        name = re.sub(pattern, replacement, name)
    return name


class ForeignWeights:
    def __init__(self, tensors: Mapping[str, Tensor], source: str, dtype: torch.dtype = torch.float32) -> None:
        self.tensors, self.source, self.dtype = tensors, source, dtype
        self.wanted: set[str] = set()

    def shape(self, key: str) -> torch.Size:
        require_same_weights(self.source, {key} - self.tensors.keys(), [])
        return self.tensors[key].shape

    def has(self, prefix: str) -> bool:
        return any(key.startswith(prefix) for key in self.tensors)

    def count(self, prefix: str) -> int:
        """How many of `prefix.0.`, `prefix.1.`, ... there are."""
        return next(index for index in count() if not self.has(f"{prefix}.{index}."))

    def build(self, make: Callable[[], Model], locate: Callable[[str], Origin]) -> Model:
        """Make a model and give it its weights. Missing ones are reported by `finish`, all at once."""
        with init_empty_weights():
            model = make()
        state = {}
        for name, target in model.state_dict().items():
            origin = locate(name)
            self.wanted.update(origin.keys)
            if all(key in self.tensors for key in origin.keys):
                part = target.chunk(len(origin.keys))[0] if target.ndim else target
                parts = [self._fit(key, origin.adapt, part).flatten() for key in origin.keys]
                state[name] = torch.cat(parts).view(target.shape)
        model.load_state_dict(state, strict=False, assign=True)
        return model.eval()

    def finish(self, ignored: tuple[str, ...] = ()) -> None:
        """Raise if a wanted key was missing, or if one is left whose prefix is not `ignored`."""
        unknown = [key for key in self.tensors.keys() - self.wanted if not key.startswith(ignored)]
        require_same_weights(self.source, self.wanted - self.tensors.keys(), unknown)

    def _fit(self, key: str, adapt: Callable[[Tensor], Tensor], like: Tensor) -> Tensor:
        tensor = adapt(self.tensors[key]).to(self.dtype)
        if tensor.squeeze().shape != like.squeeze().shape:
            shape = tuple(self.tensors[key].shape)
            raise ValueError(f"{self.source}: the shape {shape} of {key} does not fit the other weights.")
        if not tensor.is_meta and not tensor.isfinite().all():
            raise ValueError(f"{self.source}: {key} is not finite in {self.dtype}.")
        return tensor
