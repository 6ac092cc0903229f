import numpy as np
import pytest
from PIL import Image
from scipy import ndimage


@pytest.fixture
def rgb():
    """A textured picture, uint8 (48, 64, 3)."""
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(48, 64, 3)), (1, 1, 0))
    return (128 + 150 * noise).clip(0, 255).astype(np.uint8)


@pytest.fixture
def picture(rgb):
    return Image.fromarray(rgb)


@pytest.fixture
def hole():
    """Not symmetric in any way, so that a turned or mirrored copy differs."""
    hole = np.zeros((48, 64), bool)
    hole[9:30, 11:27] = hole[22:30, 27:43] = True
    return hole
