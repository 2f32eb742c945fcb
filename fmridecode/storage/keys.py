"""CURVE keys, which encrypt a feed and admit only the clients that hold them."""

from __future__ import annotations

import ipaddress
import os
import re
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import platformdirs
import zmq

from fmridecode._runtime.files import writing
from fmridecode._runtime.text import read_text, reading
from fmridecode.errors import InputError

_FILES = {"server": "server.key", "client": "client.key"}
_ADDRESS = re.compile(r"tcp://(\[[0-9a-fA-F:]+\]|[\w.*-]+):(\d{1,5})")


@dataclass(frozen=True)
class Keys:
    """One end's key pair, and the public key of the other end."""

    public: bytes
    secret: bytes = field(repr=False)
    peer: bytes
    path: Path


@reading()
def make_keys(folder: Path) -> None:
    """Write one file for the servers and one for the trainers, readable by their owner alone."""
    if any((folder / name).exists() for name in _FILES.values()):
        raise InputError(f"{folder} already holds keys. Choose another folder, or remove them.")
    server, client = zmq.curve_keypair(), zmq.curve_keypair()
    with writing(folder):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for end, own, peer in (("server", server, client), ("client", client, server)):
            descriptor = os.open(folder / _FILES[end], os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
            with os.fdopen(descriptor, "wb") as stream:
                stream.write(b"\n".join([*own, peer[0], b""]))


@reading()
def keys_for(given: Path | None, end: str) -> Keys:
    """The given keys, or else the user's own, which their first server makes."""
    if given is not None:
        return read_keys(given, end)
    own = platformdirs.user_config_path("fmridecode") / "keys"
    if end == "server" and not own.exists():
        _make_once(own)
    if not own.exists():
        raise InputError(
            f"A server answers only those who hold its keys, and you have none in {own}. Start "
            "`fmridecode serve` as this user, or give --keys the folder with its client.key."
        )
    return read_keys(own, end)


def _make_once(folder: Path) -> None:
    """Of servers that start together, the first to rename its pair wins, and all then use that."""
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            make_keys(Path(scratch, "keys"))
            os.rename(Path(scratch, "keys"), folder)
    except OSError as error:
        if not folder.exists():
            raise InputError(
                f"Cannot keep your keys in {folder}: {error.strerror}. Make them elsewhere with "
                "`fmridecode keys DIR`, and give --keys DIR at both ends."
            ) from None


def read_keys(folder: Path, end: str) -> Keys:
    path = folder / _FILES[end] if folder.is_dir() else folder
    words = [word.encode() for word in read_text(path).split()]
    try:
        if len(words) == 3 and len(words[2]) == 40 and zmq.curve_public(words[1]) == words[0]:
            zmq.curve_public(words[2])  # raises unless it is a well-formed key
            return Keys(words[0], words[1], words[2], path)
    except (ValueError, zmq.ZMQError):
        pass
    raise InputError(f"{path} is not a key file. Make new keys with `fmridecode keys DIR`.")


def check_address(address: str, keys: Path | None) -> None:
    """Brain images are personal data, so they leave this machine only with keys that are named."""
    match = _ADDRESS.fullmatch(address)
    if match is None or int(match[2]) > 65535:
        raise InputError(f"'{address}' is not an address. Write it as tcp://HOST:PORT.")
    if keys is None and not _is_loopback(match[1].strip("[]")):
        raise InputError(
            f"{address} is not a loopback address, and brain images are personal data. "
            "Make CURVE keys with `fmridecode keys DIR`, and give --keys DIR at both ends."
        )


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
