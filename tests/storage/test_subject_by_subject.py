"""Preparing one subject costs nothing for the others, and a copy keeps nothing stale."""

import os
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import fmridecode as fd
from fmridecode.sources.images import series
from fmridecode.study import voxel_source
from tests.support.studies import bids_run, noise, write_patterns


def test_the_cache_is_listed_once_and_a_file_of_maps_is_read_once():
    source = fd.open_study(write_patterns("m", 6, 1, 2), cache="c").voxel_source
    Path("c/runs").mkdir(parents=True)
    with (
        mock.patch.object(os, "listdir", wraps=os.listdir) as listdir,
        mock.patch.object(series, "describe", wraps=series.describe) as describe,
        mock.patch.object(voxel_source, "seal_of", wraps=voxel_source.seal_of) as seal_of,
    ):
        for index in range(6):
            source.contents([index])
            source.connect().close()
    assert (listdir.call_count, describe.call_count, seal_of.call_count) == (1, 1, 6)
    assert not source._whole


def test_the_limit_holds_from_one_source_to_the_next():
    for subject in "12345":
        bids_run("d", subject)
        fd.open_study("d", subjects=subject, cache="c", cache_limit_gb=3e-5).prepare()
        assert 0 < sum(path.stat().st_size for path in Path("c/runs").iterdir()) <= 30_000


def test_a_copy_is_refused_however_late_it_is_asked_for():
    bids_run("d", "1", data=noise(0))
    bids_run("d", "2", data=noise(0), tr=2.5)
    source = fd.open_study("d").voxel_source
    source.contents([0])
    for _ in range(2):
        with pytest.raises(fd.InputError, match="same image"):
            source.contents([1])


def test_under_other_settings():
    events = [(4 + 5 * i, 1, "abb"[i % 3]) for i in range(12)]
    bids_run("d", events=events)
    study = fd.open_study("d", samples="lss", split="time", cache="c")
    study.prepare()
    source = study.voxel_source
    by_run = source.under(source.settings.replace(split="run"))
    assert by_run.entries == source.entries != {}
    assert by_run.of_samples.key(0) == fd.open_study(
        "d", samples="lss"
    ).voxel_source.of_samples.key(0)
    assert by_run.of_samples.key(0) != source.of_samples.key(0)
    moved = source.under(source.settings.replace(cache=Path("other").absolute()))
    moved.of_samples.contents([0])
    assert moved.space is source.space
    assert np.array_equal(*(sorted(os.listdir(f"{name}/runs")) for name in ("c", "other")))
