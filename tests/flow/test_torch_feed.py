"""The dataset for PyTorch: in worker processes that need no torch, then in its `DataLoader`."""

import multiprocessing
import sys
from contextlib import contextmanager

import numpy as np
import pytest

import fmridecode as fd
from tests.support.processes import ROOT, succeed
from tests.support.studies import RAW, SHAPE, bids_run, coded_study, decoded
from tests.support.workers import fetch_batches

# Events at 10, 30 and 50 s last five volumes of 2 s, and give two blocks of 2 each.
EXPECTED = [
    (run, first, label)
    for run in range(4)
    for first, label in [(5, 0), (7, 0), (15, 1), (17, 1), (25, 0), (27, 0)]
]
NOISY = {"shuffle": True, "seed": 3, "augment": fd.Augment(noise=0.01)}


@pytest.fixture
def study():
    return fd.open_study(coded_study("d"), hrf_delay=0, block=2, **RAW)


def identities(items):
    found = [(decoded(np.moveaxis(np.asarray(x) + 0.5, 0, -1)), y) for x, y in items]
    return [(run, volumes[0], int(y.argmax())) for (run, volumes), y in found]


def values(items):
    return np.stack([x for x, _ in items])


@contextmanager
def worker(method, *datasets):
    """As a `DataLoader`'s: it gets the datasets as it starts, and then lists of indices."""
    context = multiprocessing.get_context(method)
    ours, theirs = context.Pipe()
    process = context.Process(target=fetch_batches, args=(datasets, theirs), daemon=True)
    process.start()
    theirs.close()

    def fetch(dataset):
        ours.send((datasets.index(dataset), range(len(dataset))))
        return ours.recv()

    try:
        yield fetch
    finally:
        process.kill()
        process.join()


def test_items_are_the_studys_windows_with_time_first(study):
    dataset = study.flow().torch_dataset()
    assert identities(dataset) == EXPECTED
    assert dataset[0][0].shape == (2, *SHAPE)
    assert len(study.flow(cnn="2d").torch_dataset()) == len(EXPECTED) * SHAPE[2]
    with pytest.raises(fd.InputError, match="from 0"):
        dataset.set_epoch(-1)


def test_each_pass_of_an_epoch_is_augmented_anew_as_in_the_flow(study):
    flow = study.flow(batch_size=4, repeat=2, augment=fd.Augment(noise=0.01))
    dataset = flow.torch_dataset()
    dataset.set_epoch(1)
    backwards = range(len(dataset))[::-1]
    items = values(dataset.__getitems__(backwards))[::-1]
    assert not np.array_equal(*np.split(items, 2))
    of_flow = np.concatenate([flow.batch(index, 1)[0] for index in range(len(flow))])
    assert np.array_equal(np.moveaxis(items, 1, -1), of_flow)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_worker_gives_each_sample_once_and_follows_the_epoch(study, method):
    def loader(run, windows):  # local, so pickle alone could not send it
        return [run.cleaned()[..., window.volumes] for window in windows]

    for subject in "12":
        bids_run("b", subject)
    betas = fd.open_study("b", samples="lsa", standardize_within="subject")
    flows = [study.flow(**NOISY), study.flow(loader=loader, **NOISY), betas.flow(**NOISY)]
    datasets = [flow.torch_dataset() for flow in flows]
    with worker(method, *datasets) as fetch:
        for flow, dataset in zip(flows, datasets, strict=True):
            for epoch in (0, 1):
                dataset.set_epoch(epoch)
                with flow:
                    expected = np.moveaxis(flow.batch(0, epoch)[0], -1, 1)
                assert np.array_equal(values(fetch(dataset)), expected)
        assert sorted(identities(fetch(datasets[0]))) == EXPECTED


def test_a_loader_that_cannot_be_sent(study):
    with open("held", "w") as held:
        flow = study.flow(loader=lambda run, windows: [[held.fileno()]] * len(windows))
        with pytest.raises(fd.InputError, match="num_workers=0"):
            worker("spawn", flow.torch_dataset()).__enter__()


@pytest.mark.torch
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_data_loader(study, method):
    data = pytest.importorskip("torch.utils.data")
    dataset = study.flow(augment=NOISY["augment"]).torch_dataset()
    workers = {"num_workers": 2, "persistent_workers": True, "multiprocessing_context": method}
    batches, epochs = data.DataLoader(dataset, batch_size=5, shuffle=True, **workers), []
    for epoch in (0, 1, 0):
        dataset.set_epoch(epoch)
        items = [item for x, y in batches for item in zip(x.numpy(), y.numpy(), strict=True)]
        found = identities(items)
        assert sorted(found) == EXPECTED
        epochs.append(values(items)[[found.index(each) for each in EXPECTED]])
    assert np.array_equal(epochs[0], epochs[2])
    assert all((a != b).any() for a, b in zip(epochs[0], epochs[1], strict=True))


@pytest.mark.torch
def test_the_example(simulated):
    pytest.importorskip("torch")
    said = succeed(sys.executable, ROOT / "pipelines/pytorch.py", simulated)
    assert float(said.split()[1]) > 0.4 and "simulated" in said  # chance is 0.2
