"""Detail at the photo's own resolution: the model gives the layout, and the photo's own patches give the texture.

The surroundings of a hole are halved until the hole is at most 80 pixels thick. There, each patch of the hole finds its
best match among all known patches (`matching`), and the hole is rebuilt from the matches' slopes (`layout`). On each
finer level the matches are refined, and add just that level's band of frequencies (`synthesis`). Since neither step
copies a patch's own colour, none shows as a block. `trust` says where the model's shapes stay instead.

Images are float32 (C, H, W) with white at 1, and masks bool (H, W). Nothing here is random.
"""

from .stage import add_detail

__all__ = ["add_detail"]
