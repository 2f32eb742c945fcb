"""Asking servers for voxels, and noticing within seconds when one has gone."""

from __future__ import annotations

import itertools
import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import zmq
from zmq.utils.monitor import recv_monitor_message

from fmridecode._runtime.progress import log
from fmridecode.errors import FeedError
from fmridecode.records import Array
from fmridecode.storage import wire
from fmridecode.storage.keys import Keys
from fmridecode.storage.voxels import MissingRunError, span_sizes

_CONNECT_S = 4.0
_SILENCE_MS = 8000
# For a server that is alive, but whose disk is stuck. A large answer gets longer.
_ANSWER_S = 600.0
_RETRY_AFTER_S = 60.0
_VALUES_PER_REQUEST = 2**22
_SPANS_PER_REQUEST = 1024
_REFUSED = (
    zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL
    | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
    | zmq.EVENT_HANDSHAKE_FAILED_AUTH
)


class LostError(FeedError):
    """The other end cannot be reached, or went away before it answered."""


class _Connection:
    """One socket, which one thread at a time uses for one request at a time."""

    def __init__(self, context: Any, address: str, keys: Keys | None) -> None:
        self._socket = socket = context.socket(zmq.DEALER)
        socket.maxmsgsize, socket.ipv6 = wire.MAX_REPLY_BYTES, "[" in address
        # ZMQ's own thread answers these, so silence means a dead peer and not a busy one.
        socket.heartbeat_ivl, socket.heartbeat_timeout = 1000, _SILENCE_MS
        if keys is not None:
            socket.curve_secretkey, socket.curve_publickey = keys.secret, keys.public
            socket.curve_serverkey = keys.peer
        events = zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED | _REFUSED
        self._monitor = socket.get_monitor_socket(events)
        self._poller = zmq.Poller()
        self._poller.register(socket, zmq.POLLIN)
        self._poller.register(self._monitor, zmq.POLLIN)
        self._address, self._connected = address, False

    def ask(self, frames: list[Any], closed: threading.Event, limit_s: float) -> list[Any]:
        if not self._connected:
            self._socket.connect(self._address)
        self._socket.send_multipart(frames, zmq.NOBLOCK)
        started = time.monotonic()
        while not closed.is_set():
            ready = dict(self._poller.poll(100))
            if self._monitor in ready:
                if recv_monitor_message(self._monitor)["event"] != zmq.EVENT_HANDSHAKE_SUCCEEDED:
                    raise LostError(
                        "it has gone"
                        if self._connected
                        else "it refused us; check --keys at both ends"
                    )
                self._connected = True
            elif self._socket in ready:
                self._connected = True
                return [frame.buffer for frame in self._socket.recv_multipart(copy=False)]
            elif time.monotonic() - started > (limit_s if self._connected else _CONNECT_S):
                raise LostError("it does not answer")
        raise FeedError("The flow was closed while it was being read.")

    def close(self) -> None:
        self._socket.disable_monitor()
        self._monitor.close()
        self._socket.close()


class Client:
    """Connections that threads share. Each request borrows one, or opens a new one."""

    def __init__(self, keys: Keys | None = None) -> None:
        self._keys = keys
        self._context = zmq.Context()
        self._context.linger = 0
        self._idle: dict[str, list[_Connection]] = defaultdict(list)
        self._state = threading.Condition()
        self._closed = threading.Event()
        self._borrowed = 0

    def ask(
        self, address: str, header: dict[str, Any], array: Array | None = None, n_bytes: int = 0
    ) -> tuple[dict[str, Any], Array]:
        with self._state:
            if self._closed.is_set():
                raise FeedError("The flow was closed while it was being read.")
            idle = self._idle[address]
            connection = idle.pop() if idle else _Connection(self._context, address, self._keys)
            self._borrowed += 1
        # The slowest link that the heartbeats allow carries one frame in each silence.
        answered, limit_s = False, _ANSWER_S + n_bytes / wire.FRAME_BYTES * _SILENCE_MS / 1000
        try:
            frames = connection.ask(wire.encode(header, array), self._closed, limit_s)
            reply, values = wire.decode(frames)
            answered = True
        except (wire.FrameError, zmq.ZMQError) as error:
            raise LostError(f"the exchange failed ({error})") from None
        finally:
            with self._state:
                if answered:
                    self._idle[address].append(connection)
                else:  # a late answer must never be taken for that of the next request
                    for broken in (connection, *self._idle.pop(address, [])):
                        broken.close()
                self._borrowed -= 1
                self._state.notify_all()
        if "error" in reply:
            raise FeedError(f"The feed at {address} refused a request: {reply['error']}.")
        return reply, values

    def voxels(self, address: str, token: str, spans: Array) -> Array:
        """Ask in parts, which keeps each request and each answer small."""
        step = max(1, min(_SPANS_PER_REQUEST, _VALUES_PER_REQUEST // int(span_sizes(spans).max())))
        parts = []
        for start in range(0, len(spans), step):
            asked = spans[start : start + step].astype("<i8")
            size = int(span_sizes(asked).sum())
            reply, values = self.ask(address, {"ask": "voxels", "token": token}, asked, 4 * size)
            if reply.get("missing") in asked[:, 0].tolist():
                raise MissingRunError(reply["missing"])
            if values.size != size or values.dtype.str not in ("<i2", "<f4"):
                raise LostError("its answer does not fit the request")
            parts.append(values)
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def close(self) -> None:
        self._closed.set()
        with self._state:
            if self._state.wait_for(lambda: not self._borrowed, timeout=5):
                for connection in itertools.chain(*self._idle.values()):
                    connection.close()
                self._idle.clear()
                self._context.term()


class Servers:
    """Voxels from several servers of one study. When one is lost, the others take its share."""

    def __init__(self, addresses: Sequence[str], token: str, keys: Keys) -> None:
        self._addresses, self._token = list(addresses), token
        self._client = Client(keys)
        self._turn = itertools.count()
        self._lost_at: dict[str, float] = {}

    def read(self, spans: Array) -> Array:
        turn, now = next(self._turn) % len(self._addresses), time.monotonic()
        order = self._addresses[turn:] + self._addresses[:turn]
        order.sort(key=lambda address: now - self._lost_at.get(address, -np.inf) < _RETRY_AFTER_S)
        failures = {}
        for address in [*order, order[0]]:  # the second try finds a server that was restarted
            try:
                values = self._client.voxels(address, self._token, spans)
            except LostError as error:
                failures[address] = f"{address}: {error}"
                if address not in self._lost_at and len(order) > 1:
                    log.warning("Lost the server at %s. The others take its share.", address)
                self._lost_at[address] = time.monotonic()
            else:
                self._lost_at.pop(address, None)
                return values
        raise FeedError(
            f"No server is left ({'; '.join(failures.values())}). "
            "Start `fmridecode serve` again, and continue with --resume."
        )

    def close(self) -> None:
        self._client.close()
