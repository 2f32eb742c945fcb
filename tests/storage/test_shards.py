"""Threads share an open shard, and the last one closes it."""

import weakref
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest

import fmridecode as fd
from fmridecode.storage import shards

ROWS = np.arange(12, dtype=np.float16).reshape(3, 4)


class Watched:
    """A shard that notes whether its transaction is still alive when it is closed."""

    def __init__(self, shard):
        self.shard, self.alive_at_close = shard, None

    def begin(self, **options):
        transaction = self.shard.begin(**options)
        self.transaction = weakref.ref(transaction)
        return transaction

    def close(self):
        self.alive_at_close = self.transaction() is not None
        self.shard.close()


@pytest.mark.parametrize("is_damaged", [False, True])
def test_no_transaction_outlives_its_hold_on_the_shard(tmp_path, monkeypatch, is_damaged):
    """Otherwise another thread can close the shard as it is freed, which crashes lmdb 1.5."""
    path = tmp_path / "shard"
    (seal,) = shards.write_shard(path, [(7, ROWS)])
    file = SimpleNamespace(path=str(path), dtype="float16", n_columns=4, run=7, seal=seal)
    watched = Watched(shards._open(file.path))
    monkeypatch.setattr(shards, "_open", lambda _: watched)
    with pytest.raises(fd.InputError, match="volume 3 of run 7") if is_damaged else nullcontext():
        rows = shards.read_rows(file, range(1, 4 if is_damaged else 3), slice(1, 3))
        assert rows.tolist() == [[5, 6], [9, 10]]
    assert watched.alive_at_close is False
