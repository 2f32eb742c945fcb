"""Features go to their places, however many slabs that takes."""

import numpy as np
import pytest

from fmridecode.flow import readers
from fmridecode.storage.voxel_files import _transpose


@pytest.mark.parametrize("values_at_once", [6, 50, 2**19])
def test_it_is_plain_indexing(monkeypatch, values_at_once):
    monkeypatch.setattr(readers, "_VALUES_IN_SLAB", values_at_once)
    random = np.random.default_rng(0)
    places = random.permutation(np.arange(-39, 21).clip(0)).reshape(3, 4, 5)
    stored = random.integers(-3000, 3000, (20, 3), np.int16)
    out = np.full((3, 4, 5, 3), np.nan, np.float32)
    readers.Scatter(places, 3)(stored, out)
    assert np.array_equal(out, np.vstack([[0, 0, 0], stored / 1024])[places])


def test_long_rows_are_transposed_in_blocks():
    rows = np.random.default_rng(0).integers(0, 3000, (8, 70_001), np.int16)
    _transpose(rows, out := np.zeros((70_001, 8), np.int16))
    assert np.array_equal(out, rows.T)
