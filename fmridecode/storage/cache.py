"""The cache folder: its entries, their locks and its size limit."""

from __future__ import annotations

import errno
import fnmatch
import hashlib
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import platformdirs
from filelock import FileLock, Timeout

from fmridecode._runtime.files import PARTIAL_PREFIX, atomic, writing
from fmridecode._runtime.inventory import Inventory
from fmridecode._runtime.locks import require_locks
from fmridecode._runtime.privacy import OWNER_ONLY, restrict
from fmridecode._runtime.text import reading, require_utf8
from fmridecode.config.settings import CacheSettings
from fmridecode.errors import FeedError, InputError
from fmridecode.records import Array
from fmridecode.sources.folders import contents
from fmridecode.storage.entries import PAGE_BYTES, Entry, seal_of, sound_entry, write_entry

DEFAULT_LIMIT_GB = 100.0
_LOCK_WAIT_S = 1800
_MADE_HERE = ("simulated", "images")
_ENTRY = "[0-9a-f]" * 40 + ".run"
_READ_ONLY = (errno.EACCES, errno.EPERM, errno.EROFS)
# Each listing leaves this share of the limit free, and the process fills it before it lists again.
_SPARE_SHARE = 0.01
_spare_bytes: dict[Cache, float] = {}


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
        root = Path(root or platformdirs.user_cache_dir("fmridecode")).absolute()
        require_utf8(root)
        with reading():
            (root / "runs").exists()  # raises if the user may not enter the cache
        return cls(root, limit_bytes)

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
            if not os.path.exists(path):
                with atomic(path) as scratch:
                    scratch.touch(mode=0o600)
                    scratch.write_bytes(content)
        return path

    def ensure(
        self, path: Path, make: Callable[[], tuple[Entry, Array]], sources: Collection[Path]
    ) -> Entry:
        """The entry at `path`, which is made from the `sources` unless a sound one is there."""
        if (entry := sound_entry(path)) is None:
            with self.locked(path.stem):
                if (entry := sound_entry(path)) is None:
                    entry, values = make()
                    with atomic(path, sources) as scratch:
                        write_entry(scratch, entry, values, seal_of(path))
        restrict(path, sources)  # it may be older than their permissions
        with suppress(OSError):
            os.utime(path)  # marks it as recently used
        return entry

    @contextmanager
    def locked(self, key: str) -> Iterator[None]:
        """Hold a key's lock. The system releases it if this process is killed.

        A user who may not write the lock goes without, and can still read what the cache holds.
        """
        with ExitStack() as held:
            with writing(self.root):
                try:
                    held.enter_context(self._lock(key).acquire(timeout=_LOCK_WAIT_S))
                except Timeout as error:
                    raise FeedError(
                        f"Another job has held {error.lock_file} for {_LOCK_WAIT_S // 60} minutes. "
                        "End that job, or use another --cache."
                    ) from None
                except OSError as error:
                    if error.errno not in _READ_ONLY:
                        raise
            yield

    def entries(self) -> list[tuple[Path, int]]:
        """Each entry and its size, the least recently used first."""
        return self._by_age(self._names())

    @reading()
    def other_bytes(self) -> int:
        paths = (path for kind in _MADE_HERE for path in self.folder(kind).rglob("*"))
        return sum(path.stat().st_size for path in paths if path.is_file())

    def make_room(self, sizes: Mapping[Path, int], keep: Callable[[], Collection[Path]]) -> None:
        """Remove the oldest entries, but none to `keep`, until those of these sizes would fit."""
        needed = sum(PAGE_BYTES + size for path, size in sizes.items() if not os.path.exists(path))
        spare = _spare_bytes.get(self, -1) - needed
        if spare < 0:
            spare = _SPARE_SHARE * self.limit_bytes
            self._shrink_to(self.limit_bytes - needed - spare, keep())
        _spare_bytes[self] = spare

    def clear(self) -> None:
        """Remove only what fmridecode wrote, since the folder may hold the user's files too."""
        if stuck := self._shrink_to(0):
            raise InputError(
                f"Cannot remove {stuck[0].filename}: {stuck[0].strerror}. Ask its owner to clear "
                "this cache, or give --cache one of your own."
            )
        with writing(self.root):
            for study in contents(self.folder("simulated"))[0]:
                if (inventory := Inventory(study, "simulation")).checksums:
                    inventory.delete_untouched()
                    inventory.path.unlink()
                    with suppress(OSError):
                        study.rmdir()
            for path in contents(self.folder("images"))[1]:
                if path.is_file() and path.name.startswith(_name_of(path.read_bytes())):
                    path.unlink()

    def _shrink_to(self, n_bytes: float, keep: Collection[Path] = ()) -> list[OSError]:
        """Remove what killed jobs left, then the oldest entries. Returns why any had to stay."""
        names, failures = self._names(), []
        for name in fnmatch.filter(names, f"{PARTIAL_PREFIX}*-{_ENTRY}"):
            with suppress(OSError), self._lock(Path(name).stem[-40:]).acquire(timeout=0):
                (self.root / "runs" / name).unlink()
        entries = self._by_age(names)
        excess = sum(size for _, size in entries) - n_bytes
        for path, size in entries:
            if excess > 0 and path not in keep:
                try:
                    path.unlink(missing_ok=True)
                    excess -= size
                except OSError as error:
                    failures.append(error)
        return failures

    def _names(self) -> list[str]:
        with reading():
            return os.listdir(runs) if (runs := self.root / "runs").is_dir() else []

    def _by_age(self, names: list[str]) -> list[tuple[Path, int]]:
        dated = []
        for name in fnmatch.filter(names, _ENTRY):
            with suppress(OSError):  # another job has just removed it
                status = (path := self.root / "runs" / name).stat()
                dated.append((status.st_mtime, path, status.st_size))
        return [(path, size) for _, path, size in sorted(dated)]

    def _lock(self, key: str) -> FileLock:
        self.create()
        (locks := self.root / "locks").mkdir(exist_ok=True)
        require_locks(locks)
        return FileLock(locks / f"{key}.lock")


def is_made_here(path: Path) -> bool:
    """Whether the file is of a simulated study, or was given in memory, and lies in a cache."""
    return any(f"{kind}.fmridecode" in path.parts for kind in _MADE_HERE)


def key_of(recipe: object, more: bytes = b"") -> str:
    """An entry's name: a digest of all that it is made from."""
    return hashlib.sha256(repr(recipe).encode() + more).hexdigest()[:40]


def _name_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
