"""`SharedSamples`: what each subject is aligned by, as rows that match between subjects."""

from __future__ import annotations

import hashlib
import threading
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from natsort import natsorted

from fmridecode._runtime.shelf import Fetch, Shelf
from fmridecode.records import UNLABELLED, Array
from fmridecode.samples.base import Samples

_MAPS_IN_MEMORY, _TEMPLATES_IN_MEMORY = 2**29, 2**27
# Past this, one fold's maps are dropped when the next fold's are needed.
_MOST_MAP_BYTES = 2**32
# Of the sum of squares. A mean that has more is the images' baseline, and no response.
_BASELINE_SHARE = 0.9
# Conditions, for whole ones to be held out.
_FEWEST_TO_HOLD_OUT = 9


@dataclass(frozen=True, eq=False)
class Response:
    """One subject's samples, with a row for each key and a root mean square of 1.

    A row that is not `present` is 0. The others are less `baseline`, and divided by `scale`.
    """

    values: Array
    present: Array
    baseline: Array
    scale: float

    @property
    def has_baseline(self) -> bool:
        mean = self.values.sum(axis=0) / self.present.sum()
        return bool(np.mean(mean**2) > _BASELINE_SHARE)

    @property
    def digest(self) -> str:
        """Tells whether this is a subject whom a common space was made of, under any name."""
        excerpt = self.values.ravel()[:: 1 + self.values.size // 2**16]
        return hashlib.sha256(excerpt.tobytes()).hexdigest()[:20]


class SharedSamples:
    """`samples` are single volumes or maps, and those with one of the `keys` match.

    `are_like_decoded` says that they are in the units of the samples that are decoded. It also
    keeps what a job's folds and baselines would otherwise each compute again.
    """

    def __init__(
        self,
        samples: Samples,
        keys: Sequence[str],
        are_like_decoded: bool = True,
        scratch: Path | None = None,
        threads: int = 1,
    ) -> None:
        self.samples, self.keys = samples, np.array(keys, object)
        self.are_like_decoded, self.threads, self._scratch = are_like_decoded, threads, scratch
        self.rows: dict[str, Array] = dict(samples.table.groupby("subject", sort=False).indices)
        # What was fitted, by the training subjects; and what holds for every fold.
        self.fitted: dict[Hashable, Any] = {}
        self.templates = Shelf(_TEMPLATES_IN_MEMORY, scratch)
        self._shelf, self._maps = Shelf(_MAPS_IN_MEMORY, scratch), dict[Hashable, list[Fetch]]()
        self._last_space, self._lock = "", threading.Lock()

    def of(self, samples: Samples) -> SharedSamples:
        """The same rows, with other features."""
        keys = self.keys.tolist()
        return SharedSamples(samples, keys, self.are_like_decoded, self._scratch, self.threads)

    def keys_of(self, subject: str) -> set[str]:
        return set(self.keys[self.rows[subject]]) if subject in self.rows else set()

    def conditions_of(self, keys: Sequence[str]) -> list[str]:
        """A film's volumes are all `UNLABELLED`."""
        conditions = dict(zip(self.keys, self.samples.table["condition"], strict=True))
        return [conditions.get(key, UNLABELLED) for key in keys]

    def common_keys(self, subjects: Sequence[str]) -> list[str]:
        """The keys that most of these subjects have, by condition and then in time."""
        counts = Counter(key for subject in subjects for key in self.keys_of(subject))
        return natsorted(key for key, count in counts.items() if 2 * count > len(subjects))

    def response(self, subject: str, keys: Sequence[str], centred: bool) -> Response:
        """Repeats of a key are averaged."""
        places = pd.Index(keys).get_indexer(self.keys[self.rows[subject]])
        own, places = self.samples.take(self.rows[subject][places >= 0]), places[places >= 0]
        values, order = np.zeros((len(keys), own.space.n_features), np.float32), iter(places)
        for row in (row for chunk in own.means() for row in chunk):
            values[next(order)] += row
        counts = np.bincount(places, minlength=len(keys))
        values /= np.maximum(counts, 1)[:, None]
        present, baseline = counts > 0, np.zeros(values.shape[1], np.float32)
        if centred:
            baseline = (values.sum(axis=0, dtype=float) / present.sum()).astype(np.float32)
            np.subtract(values, baseline, out=values, where=present[:, None])
        squares = np.einsum("nv,nv->n", values, values).sum(dtype=float)
        scale = float(np.sqrt(squares / (present.sum() * values.shape[1]))) or 1.0
        values /= scale
        return Response(values, present, baseline, scale)

    def kept_map(self, space: str, subject: str, make: Callable[[], list[Array]]) -> list[Array]:
        """The arrays of a subject's map into the common space with this digest."""
        with self._lock:
            if space != self._last_space and self._shelf.n_bytes > _MOST_MAP_BYTES:
                self._shelf, self._maps = Shelf(_MAPS_IN_MEMORY, self._scratch), {}
            self._last_space = space
            if (space, subject) not in self._maps:
                self._maps[space, subject] = list(map(self._shelf.put, make()))
            kept = self._maps[space, subject]
        return [fetch() for fetch in kept]


@dataclass(frozen=True, eq=False)
class Group:
    """A fold's training subjects, whose responses are read one at a time."""

    shared: SharedSamples
    subjects: Sequence[str]
    keys: Sequence[str]
    centred: bool

    def response(self, subject: str) -> Response:
        return self.shared.response(subject, self.keys, self.centred)

    def few(self, count: int) -> list[str]:
        """Evenly spaced subjects, so that tuning takes no longer in a larger study."""
        places = np.unique(np.linspace(0, len(self.subjects) - 1, count).round().astype(int))
        return [self.subjects[place] for place in places]

    def held_out_blocks(self, count: int) -> list[Array]:
        """Three masks of the first `count` rows, for tuning.

        They are of consecutive rows, since neighbours in time or by name resemble each other. Where
        the conditions are few, each is in every block: one alone would have nothing to tell apart.
        """
        conditions = pd.Series(self.shared.conditions_of(self.keys[:count])).factorize()[0]
        blocks = np.arange(count) * 3 // count
        if conditions.max() + 1 < _FEWEST_TO_HOLD_OUT:
            own = pd.Series(conditions).groupby(conditions)
            blocks = (own.cumcount() * 3 // own.transform("size") + conditions).to_numpy() % 3
        return [blocks == block for block in range(3) if np.count_nonzero(blocks == block) > 1]
