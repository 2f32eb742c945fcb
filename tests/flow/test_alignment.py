"""Each sample has the right volumes and the right label."""

import math

import numpy as np
import pytest

import fmridecode as fd
from tests.support.studies import RAW, SHAPE, bids_run, coded

EVENTS = [[(4, 13, "b"), (31, 12, "a")], [(9, 12, "a"), (40, 17, "c")]]


@pytest.mark.parametrize("cnn", ["2d", "3d"])
@pytest.mark.parametrize("block", [1, 2, 5])
@pytest.mark.parametrize("delay", [0, 3, 6])
def test_volumes_and_labels(cnn, block, delay):
    expected_x, expected_y = [], []
    for run, events in enumerate(EVENTS):
        bids_run("d", run=run + 1, data=coded(run), events=events)
        for onset, duration, name in events:
            low, high = math.ceil((onset + delay) / 2), math.ceil((onset + duration + delay) / 2)
            for first in range(low, high - block + 1, block):
                cube = coded(run)[..., first : first + block]
                parts = [cube] if cnn == "3d" else [cube[:, :, z] for z in range(SHAPE[2])]
                expected_x += parts
                expected_y += ["abc".index(name)] * len(parts)
    with fd.open_study("d", hrf_delay=delay, block=block, **RAW).flow(
        7, shuffle=True, cnn=cnn
    ) as flow:
        x, y = map(np.concatenate, zip(*flow, strict=True))
        order = flow.order(0)
    assert np.array_equal(x, np.array(expected_x)[order])
    assert np.array_equal(y, np.eye(3)[expected_y][order])


def test_every_voxel_is_in_its_place_and_empty_slices_are_no_samples():
    data = np.random.default_rng(0).uniform(500, 900, (4, 5, 4, 40)).astype(np.float32)
    data[0, 0], data[:, :, 1], data[2, 3, 2] = 0, 0, 0
    bids_run("d", data=data, events=[(4, 4, "a")])
    study = fd.open_study("d", hrf_delay=0, block=2, **RAW)
    with study.flow() as blocks, study.flow(cnn="2d") as slices:
        assert np.array_equal(next(iter(blocks))[0][0], data[..., 2:4])
        assert np.array_equal(next(iter(slices))[0], np.moveaxis(data[:, :, [0, 2, 3], 2:4], 2, 0))
