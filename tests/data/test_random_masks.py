import numpy as np
import pytest

from nuwa_lip_diffusers.data.masks import SHAPES, box_mask, free_form_mask


@pytest.mark.parametrize("draw", [box_mask, free_form_mask])
@pytest.mark.parametrize("size", [(256, 256), (96, 300)])
@pytest.mark.parametrize("area", [0.02, 0.146, 0.315, 0.483, 0.9, 0.97, 1])
def test_the_area_is_met(draw, size, area):
    for seed in range(3):
        assert draw(np.random.default_rng(seed), size, area).mean() == pytest.approx(area, abs=0.01)


@pytest.mark.parametrize("name", SHAPES)
@pytest.mark.parametrize("size", [(1, 1), (3, 50), (64, 48)])
def test_every_shape_is_seeded_and_fits_any_frame(name, size):
    first, second = (SHAPES[name](np.random.default_rng(1), size, 0.3) for _ in range(2))
    assert first.dtype == bool and first.shape == size
    assert np.array_equal(first, second)


@pytest.mark.parametrize("draw", [box_mask, free_form_mask])
@pytest.mark.parametrize("area", [0, 31.5, float("nan")])
def test_an_area_is_a_share(draw, area):
    with pytest.raises(ValueError, match="share"):
        draw(np.random.default_rng(0), (8, 8), area)


def test_parts_are_boxes_of_a_tenth_to_three_tenths_that_add_up():
    rng = np.random.default_rng(0)
    alone = [SHAPES["parts"](rng, (64, 64), 0.01).mean() for _ in range(100)]
    assert (min(alone), max(alone)) == pytest.approx((0.1, 0.3), abs=0.015)
    assert np.mean([SHAPES["parts"](rng, (64, 64), 0.6).mean() for _ in range(100)]) == pytest.approx(0.6, abs=0.02)
