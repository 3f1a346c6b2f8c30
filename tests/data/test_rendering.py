import numpy as np
from scipy.ndimage import convolve

from salnet.data import render_stack
from tests.scenes import generate_scene


def test_one_plane_is_blurred_by_a_disc_in_linear_light():
    pixels = generate_scene()[0]
    sharp, soft = render_stack(pixels, np.ones((48, 72)), 2, blur=3 / 72)
    disc = (4 - np.hypot(*np.mgrid[-4:5, -4:5])).clip(0, 1)[..., None]
    expected = convolve((pixels / 255) ** 2.2, disc / disc.sum(), mode="nearest") ** (1 / 2.2) * 255
    assert np.abs(sharp.astype(int) - pixels).max() <= 1
    assert np.abs(soft - expected).max() <= 1


def test_near_things_hide_far_ones():
    near = np.broadcast_to(np.arange(64) < 32, (64, 64))
    pixels = np.where(near[..., None], np.uint8([200, 0, 0]), np.uint8([0, 200, 0]))
    far_in_focus, near_in_focus = render_stack(pixels, near, np.int64(2), blur=0.1).astype(int)
    assert np.abs(near_in_focus - pixels).max() <= 2  # the blurred ground does not cross the edge
    assert far_in_focus[32, 34, 0] > 50  # but a blurred foreground does
    assert np.abs(far_in_focus[:, 42:] - pixels[:, 42:]).max() <= 2
