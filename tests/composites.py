"""Composites whose true alpha and colors are known, and the error measures of a cut-out."""

import numpy as np
from PIL import Image
from scipy.ndimage import distance_transform_cdt, gaussian_filter

from salnet import Prediction
from salnet.data import read_picture


def generate_disc_alpha(size, softness=2.0, lobes=0.0):
    """The alpha of a disc, whose edge fades over `softness` pixels and may be wavy."""
    y, x = np.mgrid[:size, :size].astype(np.float32) - size / 2
    radius = size * 0.3 * (1 + lobes * np.sin(9 * np.arctan2(y, x)))
    return ((radius - np.hypot(y, x)) / softness + 0.5).clip(0, 1)


def simulate_prediction(alpha, foreground, background, map_size=352, dilation=0.5):
    """The composite, with a map like a network's: small, soft, and `dilation` pixels too wide."""
    weight = alpha[..., None]
    pixels = (weight * foreground + (1 - weight) * background).round().astype(np.uint8)
    small = Image.fromarray(alpha.astype(np.float32)).resize((map_size, map_size), Image.BILINEAR)
    distance = (gaussian_filter(np.asarray(small), 2) - 0.5) * 5 + dilation
    return Prediction(read_picture(pixels), (1 / (1 + np.exp(-3 * distance))).astype(np.float32))


def compute_errors(rgba, alpha, foreground):
    """The summed errors of alpha, of the premultiplied color, and of the visible color."""
    rgba = np.asarray(rgba) / np.float32(255)
    premultiplied = rgba[..., :3] * rgba[..., 3:] - alpha[..., None] * foreground / 255
    fringe = np.abs(rgba[..., :3] - np.divide(foreground, 255)).mean(axis=2) * rgba[..., 3]
    return np.abs(rgba[..., 3] - alpha).sum(), np.abs(premultiplied).mean(2).sum(), fringe.sum()


def compute_edge_error(rgba, alpha):
    """The MAE of alpha within 12 pixels (city-block) of any true alpha in (0.02, 0.98)."""
    band = distance_transform_cdt((alpha <= 0.02) | (alpha >= 0.98), "taxicab") <= 12
    return np.abs(np.asarray(rgba)[..., 3] / 255 - alpha)[band].mean()


def cut_out_bilinearly(result):
    """The baseline: the upsampled map as alpha."""
    return np.dstack([result.picture.rgb, result.map()])
