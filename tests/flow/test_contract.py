"""One suite that every kind of flow passes, with real processes and sockets."""

import itertools
import shutil
from contextlib import ExitStack

import nibabel as nib
import numpy as np
import pytest

import fmridecode as fd
from fmridecode.storage.keys import make_keys
from fmridecode.study.export import export
from tests.support.processes import serving
from tests.support.studies import RAW, coded_study, decoded

FLAGS = ["--hrf-delay", 0, "--block", 2, "--no-detrend", "--no-standardize"]
# Events at 10, 30 and 50 s last five volumes of 2 s, and give two blocks of 2 each.
EXPECTED = [
    (run, first, label)
    for run in range(4)
    for first, label in [(5, 0), (7, 0), (15, 1), (17, 1), (25, 0), (27, 0)]
]


def from_disk(run, windows):
    data = nib.load(run.bold).get_fdata()
    return [data[..., w.first_volume : w.first_volume + w.n_volumes] for w in windows]


KINDS = {
    "prefetched": ("images", {"prefetch": 3}),
    "in process": ("images", {"prefetch": 0}),
    "cached": ("images", {"cache": True}),
    "held": ("images", {"hold": True}),
    "held from a server": ("server", {"hold": True}),
    "slices": ("images", {"cnn": "2d"}),
    "custom": ("images", {"loader": from_disk}),
    "custom from a store": (
        "store",
        {"loader": lambda run, ws: [run.cleaned()[..., w.volumes] for w in ws]},
    ),
    "store": ("store", {}),
    "server": ("server", {}),
    "two servers with keys": ("servers", {}),
}


@pytest.fixture(scope="module")
def studies(tmp_path_factory):
    root = tmp_path_factory.mktemp("flows")
    data, options = coded_study(root / "data"), {"hrf_delay": 0, "block": 2, **RAW}
    export(
        fd.open_study(coded_study(root / "gone"), cache=root / "c", **options),
        root / "store",
        20_000,
    )
    shutil.rmtree(root / "gone")
    shutil.rmtree(root / "c")
    assert len(list(root.glob("store/*.lmdb"))) == 2
    make_keys(root / "keys")
    with ExitStack() as stack:
        keyed = ["--keys", root / "keys"]
        addresses = [
            stack.enter_context(serving("--data", data, *FLAGS, *more))[1]
            for more in ([], keyed, keyed)
        ]
        yield {
            "images": fd.open_study(data, **options),
            "store": fd.open_study(root / "store"),
            "server": fd.open_study(addresses[0]),
            "servers": fd.open_study(addresses[1:], keys=root / "keys"),
        }


@pytest.fixture(params=KINDS)
def flow_of(request, studies):
    source, options = KINDS[request.param]
    with ExitStack() as stack:
        yield lambda **more: stack.enter_context(
            studies[source].flow(**{"batch_size": 5, "shuffle": True, **options, **more})
        )


def seen(batches):
    found = []
    for x, y in batches:
        assert (x.dtype, y.dtype, y.sum(axis=1).tolist()) == (np.float32, np.float32, [1] * len(x))
        for sample, target in zip(x, y, strict=True):
            run, (first, second) = decoded(sample)
            assert second == first + 1
            found.append((run, first, int(target.argmax()), round(float(sample.flat[0]) % 1 * 10)))
    return found


def whole(flow):
    return [(*window, z) for window in EXPECTED for z in range(flow.samples_per_window)]


def test_each_sample_once_and_len_exact(flow_of):
    flow = flow_of()
    batches = list(flow)
    assert sorted(seen(batches)) == whole(flow)
    assert len(batches) == len(flow)
    assert {x.shape for x, _ in batches[:-1]} == {(5, *flow.sample_shape)}


def test_unshuffled_is_the_studys_order(flow_of):
    flow = flow_of(shuffle=False)
    assert seen(flow) == seen(flow) == whole(flow)


def test_the_seed_alone_fixes_the_order(flow_of):
    one, four, other = flow_of(threads=1, seed=3), flow_of(threads=4, seed=3), flow_of(seed=4)
    epochs = [seen(one), seen(one)]
    assert epochs == [seen(four), seen(four)]
    assert epochs[0] != epochs[1]
    assert epochs[0] != seen(other)
    assert len({run for run, *_ in epochs[0][:8]}) > 1


def test_the_dataset_for_pytorch_has_the_flows_samples(flow_of):
    flow = flow_of()
    items = [(np.moveaxis(x, 0, -1)[None], y[None]) for x, y in flow.torch_dataset()]
    assert seen(items) == seen(flow)


def test_a_study_smaller_than_a_batch(flow_of):
    flow = flow_of(batch_size=1000)
    assert len(flow) == 1
    assert sorted(seen(flow)) == whole(flow)


def test_an_abandoned_pass_then_a_whole_one(flow_of):
    flow = flow_of()
    abandoned = iter(flow)
    next(abandoned)
    assert sorted(seen(flow)) == whole(flow)


def test_two_flows_at_once(flow_of):
    a, b = flow_of(seed=1), flow_of(seed=2)
    for batches in zip(*zip(a, b, strict=True), strict=True):
        assert sorted(seen(batches)) == whole(a)


def test_the_generator_runs_epoch_after_epoch(flow_of):
    flow, twin = flow_of(), flow_of()
    assert seen(itertools.islice(flow.generator(), 2 * len(flow))) == seen(twin) + seen(twin)


def test_shards_are_disjoint_and_complete(flow_of):
    shards = [flow_of(shard=(rank, 5)) for rank in range(5)]
    assert sorted(sample for shard in shards for sample in seen(shard)) == whole(shards[0])
