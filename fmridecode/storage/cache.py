"""The cache folder: its entries, their locks and its size limit."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import platformdirs
from filelock import FileLock, Timeout

from fmridecode._runtime.files import PARTIAL_PREFIX, atomic, writing
from fmridecode._runtime.inventory import Inventory
from fmridecode._runtime.privacy import OWNER_ONLY
from fmridecode.config.settings import CacheSettings
from fmridecode.errors import FeedError, InputError

DEFAULT_LIMIT_GB = 100.0
_LOCK_WAIT_S = 1800
_MADE_HERE = ("simulated", "images")
_ENTRY = "[0-9a-f]" * 40 + ".run"


@dataclass(frozen=True)
class Cache:
    root: Path
    limit_bytes: int

    @classmethod
    def of(cls, settings: CacheSettings) -> Cache:
        root = settings.cache or os.environ.get("FMRIDECODE_CACHE")
        limit = settings.cache_limit_gb or os.environ.get("FMRIDECODE_CACHE_LIMIT_GB")
        try:
            limit_bytes = int(float(limit or DEFAULT_LIMIT_GB) * 1e9)
        except (ValueError, OverflowError):
            raise InputError(f"FMRIDECODE_CACHE_LIMIT_GB is '{limit}'. Set a number.") from None
        return cls(Path(root or platformdirs.user_cache_dir("fmridecode")).absolute(), limit_bytes)

    def path(self, key: str) -> Path:
        return self.root / "runs" / f"{key}.run"

    def folder(self, kind: str) -> Path:
        """Where simulated studies, or images that were given in memory, are kept."""
        return self.root / f"{kind}.fmridecode"

    def receipt(self, digest: str) -> Path:
        """An empty file, which says that we wrote a single output with this digest."""
        return self.folder("receipts") / digest

    def create(self) -> None:
        """A cache that we create is private. In any other, each entry follows its images."""
        self.root.mkdir(mode=OWNER_ONLY, parents=True, exist_ok=True)

    def kept(self, content: bytes, ending: str) -> Path:
        """An image or a table that was given in memory, as a private file named by its digest."""
        path = self.folder("images") / (_name_of(content) + ending)
        with self.locked(path.stem):
            if not path.exists():
                with atomic(path) as scratch:
                    scratch.touch(mode=0o600)
                    scratch.write_bytes(content)
        return path

    @contextmanager
    def locked(self, key: str) -> Iterator[None]:
        """Hold a key's lock. The system releases it if this process is killed."""
        lock = self._lock(key)
        with writing(self.root):
            self.create()
            try:
                lock.acquire(timeout=_LOCK_WAIT_S)
            except Timeout:
                raise FeedError(
                    f"Another job has held {lock.lock_file} for {_LOCK_WAIT_S // 60} minutes. "
                    "End that job, or use another --cache."
                ) from None
        try:
            yield
        finally:
            lock.release()

    def entries(self) -> list[tuple[Path, int]]:
        """Each entry and its size, the least recently used first."""
        dated = []
        for path in self.root.glob(f"runs/{_ENTRY}"):
            with suppress(OSError):
                status = path.stat()
                dated.append((status.st_mtime, path, status.st_size))
        return [(path, size) for _, path, size in sorted(dated)]

    def other_bytes(self) -> int:
        paths = (path for kind in _MADE_HERE for path in self.folder(kind).rglob("*"))
        return sum(path.stat().st_size for path in paths if path.is_file())

    def make_room(self, n_bytes: int, keep: Collection[Path] = ()) -> None:
        """Remove what killed jobs left, then the oldest entries until `n_bytes` more would fit."""
        for scratch in self.root.glob(f"runs/{PARTIAL_PREFIX}*-{_ENTRY}"):
            with suppress(OSError), self._lock(scratch.stem.rpartition("-")[2]).acquire(timeout=0):
                scratch.unlink()
        entries = self.entries()
        excess = sum(size for _, size in entries) + n_bytes - self.limit_bytes
        for path, size in entries:
            if excess > 0 and path not in keep:
                with suppress(OSError):
                    path.unlink()
                    excess -= size

    def clear(self) -> None:
        """Remove only what fmridecode wrote, since the folder may hold the user's files too."""
        Cache(self.root, 0).make_room(0)
        with writing(self.root):
            for study in self.folder("simulated").glob("*"):
                if (inventory := Inventory(study, "simulation")).checksums:
                    inventory.delete_untouched()
                    inventory.path.unlink()
                    with suppress(OSError):
                        study.rmdir()
            for path in self.folder("images").glob("*"):
                if path.is_file() and path.name.startswith(_name_of(path.read_bytes())):
                    path.unlink()

    def _lock(self, key: str) -> FileLock:
        return FileLock(self.root / "locks" / f"{key}.lock")


def _name_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
