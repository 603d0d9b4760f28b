import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from retigrade.photos.field import find_field
from retigrade.photos.prepare import prepare
from retigrade.photos.read import open_picture

Y, X = np.indices((300, 400)) + 0.5


@given(
    st.integers(180, 220), st.integers(80, 170), st.integers(80, 140), st.floats(0.75, 1), st.sampled_from([0, 12, 255])
)
def test_finds_an_ellipse_with_flat_sides(centre, across, down, kept, level):
    inside = (np.hypot((X - centre) / across, (Y - 150) / down) < 1) & (abs(Y - 150) < kept * down)
    field = find_field(np.where(inside[..., None], np.uint8([150, 70, 30]), np.uint8(level)))
    assert field.box == pytest.approx((centre - across, 150 - kept * down, centre + across, 150 + kept * down), abs=2)
    assert field.ellipse == pytest.approx((centre - across, 150 - down, centre + across, 150 + down), abs=3)


def test_a_shadow_at_the_edge_stays_in_the_field():
    lit = (np.hypot(X - 200, Y - 150) < 140) & (np.hypot(X - 290, Y - 60) > 50)
    assert find_field(lit[..., None] * np.uint8([150, 70, 30])).ellipse == pytest.approx((60, 10, 340, 290), abs=2)


def test_all_outside_the_field_is_blanked():
    photo = np.where(np.hypot(X - 200, Y - 150)[..., None] < 140, np.uint8([150, 70, 30]), np.uint8(255))
    colours = np.unique(prepare(open_picture(photo), 128).pixels.reshape(-1, 3), axis=0)
    assert colours[0].tolist() == [0, 0, 0]
    assert np.abs(colours[1:].astype(int) - [150, 70, 30]).max() < 40


@pytest.mark.parametrize("level", [0, 128, 255])
@pytest.mark.parametrize("shape", [(300, 400), (1, 1), (2, 5000)])
def test_a_blank_frame_has_no_field(level, shape):
    assert prepare(open_picture(np.full((*shape, 3), level, np.uint8)), 64) is None
