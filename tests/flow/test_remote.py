import json
import os
import pickle
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import zmq

import fmridecode as fd
from fmridecode.storage import wire
from fmridecode.storage.client import Client, LostError
from fmridecode.storage.keys import keys_for, read_keys
from tests.support.processes import ROOT, serving
from tests.support.studies import bids_run, noise, samples


@pytest.fixture
def local():
    for subject in "1234":
        bids_run("d", subject)
    return samples(fd.open_study("d"), shuffle=True)


def read_and_kill(flow, victim, found):
    for index, (x, _) in enumerate(flow):
        found.append(x)
        if index == 2:
            victim.kill()
            victim.wait()


@pytest.mark.slow
def test_the_other_server_takes_over(local):
    found = []
    with (
        serving("--data", "d") as (victim, a),
        serving("--data", "d") as (_, b),
        fd.open_study([a, b]).flow(2, True) as flow,
    ):
        read_and_kill(flow, victim, found)
    assert np.array_equal(np.concatenate(found), local)


@pytest.mark.slow
def test_losing_the_only_server_is_an_error_and_so_is_another_study_in_its_place(local):
    with serving("--data", "d") as (victim, address), fd.open_study(address).flow(2) as flow:
        with pytest.raises(fd.FeedError, match=address):
            read_and_kill(flow, victim, [])
        with (
            serving("--data", "d", "--seed", 1, port=address.rpartition(":")[2]),
            pytest.raises(fd.FeedError, match="another study"),
        ):
            list(flow)


@pytest.mark.slow
def test_both_ends_must_mean_one_study_and_split(local, cli):
    with (
        serving("--data", "d", "--seed", 1) as (_, a),
        serving("--data", "d", "--seed", 2) as (_, b),
    ):
        assert cli("train", "--from", a, "--seed", 2).refused("--seed", a)
        assert cli("train", "--from", a, "--block", 2).refused("--block")
        assert cli("train", "--from", a, "--from", b).refused(b, "another study or split")
        assert fd.open_study(a).split()[2].subjects == fd.open_study("d").split(seed=1)[2].subjects
    assert cli("speed", "--from", a).refused(a, "serve")


def test_without_the_key_there_is_no_data(local, cli, monkeypatch):
    # As on Windows, the server can have no event loop that watches sockets.
    Path("sitecustomize.py").write_text("import asyncio\nasyncio.new_event_loop = None\n")
    monkeypatch.setenv("PYTHONPATH", f"{Path.cwd()}{os.pathsep}{ROOT}")
    assert cli("keys", "k").status == cli("keys", "other").status == 0
    assert cli("keys", "k").refused("already")
    assert Path("k/client.key").stat().st_mode & 0o077 == 0
    right, other = read_keys(Path("k"), "client"), read_keys(Path("other"), "client")
    with serving("--data", "d", "--keys", "k") as (_, address):
        for keys in (None, other, replace(other, peer=right.peer)):
            with closing(Client(keys)) as client, pytest.raises(LostError):
                client.ask(address, {"ask": "description"})
        assert np.array_equal(samples(fd.open_study(address, keys="k"), shuffle=True), local)


def test_any_address_but_loopback_needs_keys(local, cli):
    assert cli("serve", "--data", "d", "--bind", "tcp://0.0.0.0:0").refused(
        "fmridecode keys", "personal data"
    )
    assert cli("speed", "--from", "localhost").refused("tcp://HOST:PORT")


class Touch:
    def __reduce__(self):
        return Path.touch, (Path("unpickled").absolute(),)


def test_bad_frames_are_refused_and_the_server_goes_on(local):
    with serving("--data", "d") as (_, address), zmq.Context() as context:
        keys = keys_for(None, "client")
        with closing(Client(keys)) as client:
            good = {
                "ask": "voxels",
                "token": client.ask(address, {"ask": "description"})[0]["token"],
            }
        spans = (
            [9, 0, 1, 0, 1],
            [0, 39, 2, 0, 1],
            [0, -1, 1, 0, 1],
            [0, 0, 1, 0, 2**40],
            [0, 0, 1],
        )
        lying = json.dumps({"protocol": wire.PROTOCOL, **good, "dtype": "|O", "size": 1}).encode()
        messages = [
            [b""],
            [b"[" * 4000],
            [pickle.dumps(Touch())],
            [b"{}"] * 3,
            [lying, bytes(8)],
            wire.encode({"ask": "voxels"}),
        ]
        with context.socket(zmq.DEALER) as socket:
            socket.linger, socket.rcvtimeo = 0, 30_000
            socket.curve_secretkey, socket.curve_publickey = keys.secret, keys.public
            socket.curve_serverkey = keys.peer
            socket.connect(address)
            for frames in messages + [wire.encode(good, np.array(span)) for span in spans]:
                socket.send_multipart(frames)
                header, array = wire.decode(socket.recv_multipart())
                assert ("error" in header, array.size) == (True, 0)
        with closing(Client(keys)) as client, pytest.raises(LostError):
            client.ask(address, good, np.zeros(wire.MAX_REQUEST_BYTES, np.int64))
        assert np.array_equal(samples(fd.open_study(address), shuffle=True), local)
    assert not Path("unpickled").exists()


def test_a_large_answer_comes_in_frames_that_each_show_the_server_alive():
    """On a slow link, one frame that took longer than the heartbeats allow would end the feed."""
    bids_run("wide", data=noise(0, shape=(30, 30, 10)))
    with (
        serving("--data", "wide") as (_, address),
        mock.patch.object(wire, "decode", wraps=wire.decode) as decode,
    ):
        remote = fd.open_study(address).arrays()[0]
    sizes = [len(frame) for call in decode.call_args_list for frame in call.args[0]]
    assert max(sizes) == wire.FRAME_BYTES < sum(sizes) / 4
    assert np.array_equal(remote, fd.open_study("wide").arrays()[0])


def test_speed_measures_and_draws_a_remote_flow(simulated, cli):
    with serving("--data", simulated) as (_, address):
        outcome = cli("speed", "--from", address, "--seconds", 0, "--show", "b.png")
    assert "simulated samples/s" in outcome.out
    assert Path("b.png").read_bytes().startswith(b"\x89PNG")


def test_a_store_can_be_cut_anew_but_not_cleaned_anew(local, cli):
    cli("export", "store", "--data", "d")
    assert np.array_equal(
        samples(fd.open_study("store", block=3)), samples(fd.open_study("d", block=3))
    )
    assert cli("inspect", "--data", "store", "--smooth", 4).refused("--smooth", "store.json")
    assert cli("export", "store", "--data", "d").refused("--overwrite")


@pytest.mark.parametrize("how", ["truncated", "flipped"])
def test_a_damaged_store(local, cli, how):
    cli("export", "store", "--data", "d")
    shard = Path("store/shard-0000.lmdb")
    content = bytearray(shard.read_bytes())
    content[content.index(b"000000/000008") + 20] ^= 1
    shard.write_bytes(content[: len(content) // 2] if how == "truncated" else content)
    with pytest.raises(fd.FmridecodeError, match=r"shard-0000\.lmdb is damaged"):
        list(fd.open_study("store").flow())
