"""The separable filter against scipy's."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter, gaussian_filter1d

from fmridecode.spaces.separable import SeparableFilter


@pytest.mark.parametrize("box", [np.s_[:, :, :], np.s_[9:28, :1, 2:15]], ids=["whole", "cropped"])
def test_it_gives_scipys_values_volume_after_volume(box):
    shape, sigmas = (31, 5, 26), (0.6, 1.0, 2.0)
    matrices = [
        gaussian_filter1d(np.eye(size), sigma, axis=0)[span]
        for size, sigma, span in zip(shape, sigmas, box, strict=True)
    ]
    smooth = SeparableFilter(matrices)
    for volume in np.random.default_rng(0).standard_normal((2, *shape), np.float32):
        assert np.allclose(smooth(volume), gaussian_filter(volume, sigmas)[box].ravel(), atol=1e-6)
