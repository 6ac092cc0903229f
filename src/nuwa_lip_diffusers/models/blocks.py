"""The transformer block of MP-S2S and its parts."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .cache import LayerCache
from .linear import Linear

HEAD_DIM = 64


def split_heads(hidden: Tensor) -> Tensor:
    """(rows, length, heads * 64) to (rows, heads, length, 64)."""
    return hidden.unflatten(-1, (-1, HEAD_DIM)).transpose(1, 2)


def attend(query: Tensor, keys_values: Tensor, bias: Tensor | None, causal: bool = False) -> Tensor:
    """Attend from `query` (rows, heads, length, 64) to `keys_values` (rows, 2 * heads, keys, 64); merge the heads."""
    key, value = keys_values.chunk(2, dim=1)
    return F.scaled_dot_product_attention(query, key, value, bias, is_causal=causal).transpose(1, 2).flatten(2)


class Branch(nn.Module):
    """A pre-norm residual branch whose output is scaled by a learned vector."""

    def __init__(self, dim: int, inner_dim: int, dropout: float) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(dim)
        self.to_out = Linear(inner_dim, dim)
        self.scale = nn.Parameter(torch.full((dim,), 0.1))
        self.dropout = dropout

    def merge(self, hidden: Tensor, inner: Tensor) -> Tensor:
        change = self.to_out(inner)
        return torch.addcmul(hidden, F.dropout(change, self.dropout) if self.training else change, self.scale)


class SelfAttention(Branch):
    def __init__(self, dim: int, dropout: float, causal: bool) -> None:
        super().__init__(dim, dim, dropout)
        self.to_qkv = Linear(dim, 3 * dim, bias=False)
        self.heads = dim // HEAD_DIM
        self.causal = causal

    def forward(self, hidden: Tensor, bias: Tensor | None, cache: LayerCache | None) -> Tensor:
        """A `bias` must hide the future itself: cached keys do not line up with the queries."""
        query, keys_values = split_heads(self.to_qkv(self.norm(hidden))).split([self.heads, 2 * self.heads], dim=1)
        if cache is not None:
            keys_values = cache.extend(keys_values)
        return self.merge(hidden, attend(query, keys_values, bias, causal=self.causal and bias is None))


class CrossAttention(Branch):
    def __init__(self, dim: int, dropout: float) -> None:
        super().__init__(dim, dim, dropout)
        self.to_q = Linear(dim, dim, bias=False)

    def forward(self, hidden: Tensor, keys_values: Tensor, bias: Tensor | None) -> Tensor:
        # Rows of one image become one long row of queries, so its keys are stored and read once.
        query = self.to_q(self.norm(hidden)).reshape(len(keys_values), -1, hidden.shape[-1])
        return self.merge(hidden, attend(split_heads(query), keys_values, bias).reshape_as(hidden))


class FeedForward(Branch):
    def __init__(self, dim: int, inner_dim: int, dropout: float) -> None:
        super().__init__(dim, inner_dim, dropout)
        self.to_inner = Linear(dim, 2 * inner_dim)

    def forward(self, hidden: Tensor) -> Tensor:
        value, gate = self.to_inner(self.norm(hidden)).chunk(2, dim=-1)
        return self.merge(hidden, value * F.gelu(gate))


class EncoderBlock(nn.Module):
    def __init__(self, dim: int, inner_dim: int, dropout: float) -> None:
        super().__init__()
        self.self_attention = SelfAttention(dim, dropout, causal=False)
        self.feed_forward = FeedForward(dim, inner_dim, dropout)

    def forward(self, hidden: Tensor) -> Tensor:
        return self.feed_forward(self.self_attention(hidden, None, None))


class DecoderBlock(nn.Module):
    def __init__(self, dim: int, inner_dim: int, dropout: float) -> None:
        super().__init__()
        self.self_attention = SelfAttention(dim, dropout, causal=True)
        self.cross_attention = CrossAttention(dim, dropout)
        self.feed_forward = FeedForward(dim, inner_dim, dropout)

    def forward(
        self, hidden: Tensor, bias: Tensor | None, cache: LayerCache | None, memory: Tensor, memory_bias: Tensor | None
    ) -> Tensor:
        hidden = self.self_attention(hidden, bias, cache)
        return self.feed_forward(self.cross_attention(hidden, memory, memory_bias))
