"""The simulator's noise has the distribution that it is meant to have."""

import nibabel as nib
import numpy as np
import pytest
from scipy import stats

import fmridecode as fd
from fmridecode.simulation.anatomy import anatomy
from fmridecode.simulation.noise import Noise


@pytest.fixture(scope="module")
def noise():
    """A hundred volumes at 4 mm, as (time, z, y, x) with NaN outside the brain."""
    head = anatomy(4.0, "las")
    values = np.zeros((100, head.brain.sum()), np.float32)
    source = Noise(head, np.random.default_rng(0))
    for few in np.split(values, 25):
        source.add_to(few)
    cubes = np.full((100, len(head.brain)), np.nan, np.float32)
    cubes[:, head.brain] = values
    return cubes.reshape(100, *head.grid.shape[::-1])


def test_it_is_normal(noise):
    values = noise[np.isfinite(noise)][::31]
    assert stats.kstest(values / np.hypot(10, 10), "norm").statistic < 0.01


@pytest.mark.parametrize("axis", range(4), ids=["time", "z", "y", "x"])
def test_half_of_its_variance_is_smooth(noise, axis):
    """White noise under a Gaussian of sigma s correlates exp(-d² / 4s²) at a distance d."""
    values = np.moveaxis(noise, axis, 0)
    expected = np.exp(-(4**2) / (4 * 3.5**2)) if axis else 0.6
    assert np.nanmean(values[1:] * values[:-1]) / 200 == pytest.approx(expected / 2, abs=0.01)


def test_the_air_varies_and_takes_little_room():
    folder = fd.simulate("study", subjects=1, resolution=8, task="emotion")
    path = next(folder.rglob("*_LR.nii.gz"))
    values = np.asarray(nib.load(path).dataobj)
    assert 0.8 < values[0, 0, 0].std() < 1.3 and values[0, 0, 0].mean() == pytest.approx(20, abs=1)
    assert abs(np.corrcoef(values[0, 0, 0], values[0, 1, 0])[0, 1]) < 0.3
    assert path.stat().st_size < 0.4 * values.nbytes
