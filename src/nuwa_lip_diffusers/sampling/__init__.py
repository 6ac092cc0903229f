"""Drawing the hole's tokens: exactly those of one-by-one sampling, in far fewer decoder passes."""

from .cuda.graphs import Graphs, graphs_for, release_graphs
from .draft import Draft, SamplingOptions, draw_noise
from .loop import sample_tokens

__all__ = ["Draft", "Graphs", "SamplingOptions", "draw_noise", "graphs_for", "release_graphs", "sample_tokens"]
