"""Captioned photos and seeded masks, for training and for evaluation. No models, no torch."""

from .examples import Example, PhotoDataset
from .masks import box_mask, free_form_mask
from .regions import Region
from .sources import open_dataset

__all__ = ["Example", "PhotoDataset", "Region", "box_mask", "free_form_mask", "open_dataset"]
