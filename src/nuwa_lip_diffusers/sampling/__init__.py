"""Drawing the hole's tokens: exactly those of one-by-one sampling, in far fewer decoder passes."""

from .draft import Draft, Settings, draw_noise
from .graphs import Graphs, graphs_for, release_graphs
from .loop import settle

__all__ = ["Draft", "Graphs", "Settings", "draw_noise", "graphs_for", "release_graphs", "settle"]
