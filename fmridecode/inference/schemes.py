"""`Scheme`: drawing permutations of the labels, and counting how many there are.

A permutation has two steps, and a design may need either or both. First, whole leaves exchange
their labels, as in multi-level block permutation (Winkler et al., 2015). Then each mirrored unit
has its classes renamed, or the sign of its centred values flipped.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import gammaln

from fmridecode.inference.exchangeability import first_of_each, numbered
from fmridecode.records import Array

# In a column of units: the sample takes no part in that step.
NONE = -1
_MOST_DRAWN = 2**22
# More distinct permutations than this are as good as infinitely many.
MOST_COUNTED = 10**9


@dataclass(frozen=True, eq=False)
class Labellings:
    """Class numbers or continuous values, of shape (samples, labellings).

    A sample is weighted as the class `weighted_as`, which it had before any renaming. Otherwise,
    renaming uneven classes would even them out, and the null would be too narrow.
    """

    values: Array
    weighted_as: Array

    @classmethod
    def of(cls, labels: Array) -> Labellings:
        return cls(labels[:, None], labels[:, None])

    def __len__(self) -> int:
        return int(self.values.shape[1])

    def take(self, rows: Array) -> Labellings:
        return Labellings(self.values[rows], self.weighted_as[rows])

    def weights(self, n_classes: int) -> Array:
        """Sample weights that add up to 1 in each labelling, and are equal for every class."""
        cells = self.weighted_as + n_classes * np.arange(len(self))
        counts = np.bincount(cells.ravel(), minlength=n_classes * len(self))
        n_present = np.count_nonzero(counts.reshape(-1, n_classes), axis=1)
        return np.asarray(1 / (counts[cells] * n_present), np.float32)


@dataclass(frozen=True, eq=False)
class Scheme:
    """`moves` has a row for each sample, with these columns.

    `label` is its true label, and `carried` the part of it that its `leaf` gives away. Leaves are
    shuffled within their `block`, and blocks of equal size are swapped within their `stratum`.
    Blocks that are `in_line` follow each other in time, and change places whatever their sizes.
    The samples of one `mirror` are renamed or flipped together. Classes are renamed among those of
    their `cell`, and a continuous label's `deviation` is the part that changes sign.
    """

    name: str
    null: str
    moves: pd.DataFrame
    is_continuous: bool
    # Why there is no permutation to draw, should there be none.
    why_no_test: str
    # What is exchanged although it is in both training and test, if anything is: "sessions", say.
    recognisable: str | None = None

    def take(self, rows: Array) -> Scheme:
        """The scheme of these samples alone, among which the labels then stay."""
        return replace(self, moves=self.moves.iloc[rows])

    @property
    def truth(self) -> Labellings:
        return Labellings.of(self.moves["label"].to_numpy())

    def draw(self, numbers: range, seed: int) -> Labellings:
        """The true labels, and then the permutations with these numbers in the seed's sequence."""
        exchange, mirror, labels = self._exchange, self._mirror, self.truth.values
        random, width = np.random.default_rng([seed, 20]), exchange.n_keys + mirror.n_keys
        random.bit_generator.advance(numbers.start * width)  # type: ignore[attr-defined]
        keys = random.random((len(numbers), width))
        moved = exchange.applied(labels, keys[:, : exchange.n_keys])
        mirrored = mirror.applied(moved, keys[:, exchange.n_keys :])
        return Labellings(np.hstack([labels, mirrored]), np.hstack([labels, moved]))

    def batches(self, numbers: range, seed: int, size: int) -> Iterator[Labellings]:
        """As `draw`, about `size` at a time. Only the first batch begins with the true labels."""
        size = max(1, min(size, _MOST_DRAWN // len(self.moves)))
        size = math.ceil(len(numbers) / math.ceil(len(numbers) / size)) if numbers else 1
        for start in range(0, max(len(numbers), 1), size):
            drawn, skip = self.draw(numbers[start : start + size], seed), int(start > 0)
            yield Labellings(drawn.values[:, skip:], drawn.weighted_as[:, skip:])

    def count(self, retrained: bool) -> int:
        """How many permutations can give different scores, at most. No p is below one over this.

        A retrained decoder scores the same if the classes swap names throughout.
        """
        log_count = self._exchange.log_count + self._mirror.log_count
        log_count -= self._log_symmetries if retrained else 0
        return min(max(1, round(math.exp(min(log_count, 50)))), MOST_COUNTED)

    @cached_property
    def is_balanced(self) -> bool:
        """Whether the labels that a sample may be given are on average those of any other.

        If not, knowing a sample's run or site alone scores above chance.
        """
        moves = self.moves
        groups = moves["stratum"].where(moves["leaf"] != NONE, NONE - 1 - moves["mirror"])
        if self.is_continuous:
            received = moves["carried"].groupby(groups).transform("mean") - moves["carried"]
            expected = moves["label"] - moves["deviation"] + received * (moves["leaf"] != NONE)
            return bool(np.ptp(expected) <= 1e-6 * np.ptp(moves["label"]))
        groups, labels = numbered(groups.to_numpy()), moves["label"].to_numpy()
        cells = numbered(groups, labels)
        in_cell, in_group, in_class = (np.bincount(own)[own] for own in (cells, groups, labels))
        return bool((in_cell * len(moves) == in_group * in_class).all())

    @cached_property
    def _exchange(self) -> _Exchange:
        return _Exchange(self.moves, self.is_continuous)

    @cached_property
    def _mirror(self) -> _Flips | _Renaming:
        return (_Flips if self.is_continuous else _Renaming)(self.moves)

    @cached_property
    def _log_symmetries(self) -> float:
        """The log of the number of permutations that only rename classes, or negate values."""
        if self.is_continuous:
            return math.log(2) if self._mirror.log_count and not self._exchange.log_count else 0.0
        leaf, stratum, cell, label = _columns(self.moves, slice(None), "leaf stratum cell label")
        places = np.where(leaf == NONE, NONE - cell, stratum)
        first = first_of_each(numbered(leaf, cell, label))
        # Classes can swap names if the same places hold as many of each.
        held = defaultdict(list)
        for name, place in zip(label[first].tolist(), places[first].tolist(), strict=True):
            held[name].append(place)
        alike = Counter(tuple(sorted(own)) for own in held.values())
        return _log_factorials(list(alike.values()))


class _Exchange:
    """Shuffles leaves within blocks, and swaps blocks of equal size within strata."""

    def __init__(self, moves: pd.DataFrame, is_continuous: bool) -> None:
        self._rows, self._is_continuous = np.flatnonzero(moves["leaf"] != NONE), is_continuous
        leaf, block, stratum, carried = _columns(moves, self._rows, "leaf block stratum carried")
        _, first, leaf = np.unique(leaf, return_index=True, return_inverse=True)
        block = numbered(stratum[first], block[first])
        # Blocks of one kind can be swapped. They, and the leaves of each, are put side by side.
        is_in_line = moves["in_line"].to_numpy()[self._rows][first]
        kind = numbered(stratum[first], np.where(is_in_line, 0, np.bincount(block)[block]))
        order = np.lexsort((block, kind))
        self._leaf, self._carried = np.argsort(order)[leaf], carried[first][order]
        self._block = numbered(block[order])
        self._kind = kind[order][first_of_each(self._block)]
        self.n_keys = len(self._block) + len(self._kind)

    def applied(self, labels: Array, keys: Array) -> Array:
        """A column of labels for each row of random keys, which lie between 0 and 1."""
        of_blocks, of_leaves = np.split(keys, [len(self._kind)], axis=1)
        places = np.argsort(np.argsort(self._kind + of_blocks, axis=1), axis=1)
        received = self._carried[np.argsort(places[:, self._block] + of_leaves, axis=1)].T
        moved = np.repeat(labels, len(keys), axis=1)
        if self._is_continuous:
            moved[self._rows] += (received - self._carried[:, None])[self._leaf]
        else:
            moved[self._rows] = received[self._leaf]
        return moved

    @cached_property
    def log_count(self) -> float:
        """The multinomial coefficients of each block's labels, and of each kind's blocks."""
        held: list[list[float]] = [[] for _ in self._kind]
        for block, label in zip(self._block.tolist(), self._carried.tolist(), strict=True):
            held[block].append(label)
        blocks = [(kind, *sorted(own)) for kind, own in zip(self._kind.tolist(), held, strict=True)]
        sizes = [*map(len, held), *np.bincount(self._kind)]
        repeats = [n for own in held for n in Counter(own).values()] + [*Counter(blocks).values()]
        return max(0.0, round(_log_factorials(sizes) - _log_factorials(repeats), 9))


class _Renaming:
    """Permutes the names of the classes, once for each mirrored unit."""

    def __init__(self, moves: pd.DataFrame) -> None:
        self._rows = np.flatnonzero(moves["mirror"] != NONE)
        mirror, cell, label = _columns(moves, self._rows, "mirror cell label")
        # An entry is one class in one cell. Those of a cell are side by side.
        entries = cell * (label.max(initial=0) + 1) + label
        _, first, self._entry = np.unique(entries, return_index=True, return_inverse=True)
        self._label, self._cell = label[first], numbered(cell[first])
        # The cells of a unit share their keys, so that all of them are renamed alike.
        self._key = numbered(mirror[first], self._label)
        self.n_keys = len(set(self._key))
        most = np.zeros(mirror.max(initial=0) + 1, int)
        np.maximum.at(most, mirror[first], np.bincount(self._cell)[self._cell])
        self.log_count = _log_factorials(most.tolist())

    def applied(self, labels: Array, keys: Array) -> Array:
        renamed = labels.copy()
        names = self._label[np.argsort(self._cell + keys[:, self._key], axis=1)].T
        renamed[self._rows] = names[self._entry]
        return renamed


class _Flips:
    """Flips the sign of the deviations, once for each mirrored unit."""

    def __init__(self, moves: pd.DataFrame) -> None:
        self._rows = np.flatnonzero((moves["mirror"] != NONE) & (moves["deviation"] != 0))
        own = moves.iloc[self._rows]
        self._unit, units = own["mirror"].factorize()
        self._deviation = own["deviation"].to_numpy()[:, None]
        self.n_keys, self.log_count = len(units), len(units) * math.log(2)

    def applied(self, labels: Array, keys: Array) -> Array:
        flipped = labels.copy()
        flipped[self._rows] -= 2 * self._deviation * (keys.T < 0.5)[self._unit]
        return flipped


def _columns(moves: pd.DataFrame, rows: Array | slice, names: str) -> list[Array]:
    return [moves[name].to_numpy()[rows] for name in names.split()]


def _log_factorials(numbers: list[int]) -> float:
    return float(gammaln(np.array(numbers, float) + 1).sum())
