"""Drawing the hole's tokens: exactly those of one-by-one sampling, in far fewer decoder passes."""

from .draft import Draft, Settings, draw_noise
from .graphs import release_graphs
from .loop import settle

__all__ = ["Draft", "Settings", "draw_noise", "release_graphs", "settle"]
