"""Answering requests for voxels over ZMQ, from a pool of loader threads.

The client asks for each batch by name, and the server keeps no state. So a slow client makes
nothing pile up, and after a crash the client only has to ask again.
"""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import zmq
from zmq.utils import z85

from fmridecode.errors import FmridecodeError, InputError
from fmridecode.records import Array
from fmridecode.storage import wire
from fmridecode.storage.keys import Keys
from fmridecode.storage.voxels import MissingRunError, Voxels, span_sizes

_REPLIES = "inproc://replies"
_GATE = "inproc://zeromq.zap.01"


@dataclass(frozen=True)
class Offer:
    """What a server gives out. A client must name `token` to get any voxel."""

    voxels: Voxels
    token: str
    n_volumes: Array
    n_columns: int
    description: bytes = b""


def serve(
    offer: Offer,
    address: str,
    threads: int,
    on_ready: Callable[[str], None],
    keys: Keys | None = None,
) -> None:
    """Answer until the process is interrupted or ended."""
    with ExitStack() as stack:
        context = stack.enter_context(zmq.Context())
        context.linger = 0
        gate = stack.enter_context(context.socket(zmq.REP))
        front = stack.enter_context(context.socket(zmq.ROUTER))
        front.maxmsgsize, front.sndhwm, front.rcvhwm = wire.MAX_REQUEST_BYTES, 4, 4
        front.ipv6 = "[" in address
        if keys is not None:
            gate.bind(_GATE)
            front.curve_secretkey, front.curve_publickey = keys.secret, keys.public
            front.curve_server = True
        try:
            front.bind(address.replace("//localhost:", "//127.0.0.1:"))
        except zmq.ZMQError as error:
            raise InputError(
                f"Cannot listen on {address}: {error}. Choose another --bind."
            ) from None
        replies = stack.enter_context(context.socket(zmq.PULL))
        replies.bind(_REPLIES)
        jobs: queue.SimpleQueue[list[Any] | None] = queue.SimpleQueue()
        is_remote = keys is not None  # only the prefetch process, on this machine, has no keys
        for _ in range(threads):
            threading.Thread(
                target=_work, args=(offer, context, jobs, is_remote), daemon=True
            ).start()
            stack.callback(jobs.put, None)
        on_ready(front.getsockopt_string(zmq.LAST_ENDPOINT))
        busy = 0
        poller = zmq.Poller()
        poller.register(replies, zmq.POLLIN)
        poller.register(gate, zmq.POLLIN)
        while True:
            poller.register(front, zmq.POLLIN if busy < 2 * threads else 0)
            ready = dict(poller.poll(200))
            if keys is not None and gate in ready:
                _admit_only(keys.peer, gate)
            if replies in ready:
                front.send_multipart(replies.recv_multipart(copy=False), copy=False)
                busy -= 1
            if front in ready:
                jobs.put(front.recv_multipart())
                busy += 1


def _admit_only(key: bytes, gate: zmq.Socket[bytes]) -> None:
    """Answer ZMQ's question whether a client may connect (ZAP, RFC 27).

    pyzmq's authenticator needs an event loop that Windows does not give it.
    """
    version, number, _domain, _address, _identity, *credentials = gate.recv_multipart()
    status = b"200" if credentials == [b"CURVE", z85.decode(key)] else b"400"
    gate.send_multipart([version, number, status, b"", b"", b""])


def _work(
    offer: Offer, context: Any, jobs: queue.SimpleQueue[list[Any] | None], is_remote: bool
) -> None:
    with suppress(zmq.ZMQError), context.socket(zmq.PUSH) as replies:
        replies.connect(_REPLIES)
        while (frames := jobs.get()) is not None:
            answer = _answer(offer, frames[1:])
            answer = wire.in_small_frames(answer) if is_remote else answer
            replies.send_multipart([frames[0], *answer], copy=False)


def _answer(offer: Offer, frames: list[bytes]) -> list[Any]:
    try:
        header, array = wire.decode(frames)
        if header.get("ask") == "description" and offer.description:
            return wire.encode({"token": offer.token}, np.frombuffer(offer.description, np.uint8))
        if header.get("ask") != "voxels":
            raise wire.FrameError("no such request")
        if header.get("token") != offer.token:
            return wire.encode({"error": "it serves another study or split than this job uses"})
        return wire.encode({}, offer.voxels.read(_checked(array, offer)))
    except MissingRunError as missing:
        return wire.encode({"missing": missing.args[0]})
    except (wire.FrameError, FmridecodeError) as error:
        return wire.encode({"error": str(error)[:500]})
    except Exception as error:  # whatever one request does, the others must be answered
        return wire.encode({"error": repr(error)[:500]})


def _checked(array: Array, offer: Offer) -> Array:
    if array.dtype != np.int64 or array.size == 0 or array.size % 5:
        raise wire.FrameError("a request is rows of five 64-bit integers")
    spans = array.reshape(-1, 5)
    run, first, count, low, high = spans.T
    if (
        spans.min() < 0
        or spans.max() >= 2**31
        or run.max() >= len(offer.n_volumes)
        or ((count < 1) | (first + count > offer.n_volumes[run])).any()
        or ((low >= high) | (high > offer.n_columns)).any()
    ):
        raise wire.FrameError("the request reaches outside the study")
    if 4 * span_sizes(spans).sum(dtype=float) > wire.MAX_REPLY_BYTES:
        raise wire.FrameError("the request is too large")
    return spans
