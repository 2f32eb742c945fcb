"""AUC and forced choice, which rank decision values and so ignore a subject's offset.

Decision values have the shape (decoders, samples, classes, labellings), and class numbers the shape
(samples, labellings). Decision values with one labelling serve for all.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pandas as pd

from fmridecode.records import Array

_ROC_STEPS = 100


def aucs(decisions: Array, classes: Array, groups: Array) -> Array:
    """(decoders, groups, labellings): each group's mean AUC of a class against the rest.

    It is Mann and Whitney's U over the number of pairs. A group with one class has NaN.
    """
    scores = np.empty((len(decisions), groups.max() + 1, classes.shape[1]))
    values, names = _contrasted(decisions)
    for own, rows in _of_equal_size(groups):
        is_class = classes[rows][:, :, None] == names[:, None]
        count = is_class.sum(axis=1)
        wins = (ranks(values[:, rows], axis=2) * is_class).sum(axis=2) - count * (count - 1) / 2
        pairs = count * (rows.shape[1] - count)
        scores[:, own] = defined_mean(wins / np.where(pairs, pairs, np.nan), axis=2)
    return scores


def forced_choices(decisions: Array, classes: Array, groups: Array) -> Array:
    """As `aucs`: 1 if the mean decision value is higher for the right one of two classes.

    A tie counts as a half.
    """
    scores = np.empty((len(decisions), groups.max() + 1, classes.shape[1]))
    values = _contrasted(decisions)[0][:, :, 0]
    for own, rows in _of_equal_size(groups):
        centred = classes[rows] - classes[rows].mean(axis=1, keepdims=True)
        # Counted from one of the values, equal ones give exactly 0.
        lead = ((values[:, rows] - values[:, rows[:, :1]]) * centred).sum(axis=2)
        scores[:, own] = np.where(centred.any(axis=1), (1 + np.sign(lead)) / 2, np.nan)
    return scores


def auc_influence(decisions: Array, classes: Array, groups: Array) -> Array:
    """What each sample adds to its group's AUC, from its placement value (DeLong et al., 1988).

    Here `decisions` is (samples, classes), and `classes` is (samples,).
    """
    influence = np.zeros(len(classes))
    values, names = _contrasted(decisions[None, :, :, None])
    for _, rows in _of_equal_size(groups):
        is_class, size = classes[rows][:, :, None] == names, rows.shape[1]
        count = is_class.sum(axis=1, keepdims=True)
        overall = ranks(values[0, :, :, 0][rows], axis=1)
        among_own = ranks(overall + size * is_class, axis=1) - (size - count) * is_class
        wins = np.where(is_class, overall - among_own, count - (overall - among_own))
        pairs = np.where(count % size, count * (size - count), np.nan)
        auc = (wins * is_class).sum(axis=1, keepdims=True) / pairs
        shares = wins / pairs - auc / np.maximum(np.where(is_class, count, size - count), 1)
        influence[rows] = np.nan_to_num(defined_mean(shares, axis=2))
    return influence


def mean_roc(values: Array, is_class: Array, groups: Array) -> pd.DataFrame:
    """The vertical average of the groups' ROC curves. Its area is their mean AUC."""
    edges = np.linspace(0, 1, _ROC_STEPS + 1)
    # On both sides of each edge, so that a curve's vertical steps stay vertical.
    rates, curves = np.clip(np.add.outer(edges, [-1e-9, 1e-9]).ravel(), 0, 1), []
    for _, own in pd.DataFrame({"value": -values, "hit": is_class}).groupby(groups):
        if 0 < own["hit"].sum() < len(own):
            ties = own.groupby("value")["hit"].agg(["sum", "size"]).cumsum()
            hits, alarms = np.r_[0, ties["sum"]], np.r_[0, ties["size"] - ties["sum"]]
            curves.append(np.interp(rates, alarms / alarms[-1], hits / hits[-1]))
    heights = np.r_[0, np.mean(curves, axis=0)[1:]] if curves else np.nan
    return pd.DataFrame({"false_positive_rate": rates.round(6), "true_positive_rate": heights})


def ranks(values: Array, axis: int) -> Array:
    """Midranks from 0: SciPy's `rankdata` less 1, without the slow import of `scipy.stats`."""
    values = np.ascontiguousarray(np.moveaxis(values, axis, -1))
    order, places = np.argsort(values), np.arange(values.shape[-1], dtype=float)
    ordered, ranked = np.take_along_axis(values, order, -1), np.empty(values.shape)
    if (is_tied := ordered[..., 1:] == ordered[..., :-1]).any():
        edge = np.zeros_like(is_tied[..., :1])
        first = np.where(np.concatenate([edge, is_tied], -1), 0, places)
        last = np.where(np.concatenate([is_tied, edge], -1), np.inf, places)[..., ::-1]
        places = (np.maximum.accumulate(first, -1) + np.minimum.accumulate(last, -1)[..., ::-1]) / 2
    np.put_along_axis(ranked, order, places, -1)
    return np.moveaxis(ranked, -1, axis)


def defined_mean(values: Array, axis: int) -> Array:
    """`nanmean`, without its warning where there is nothing to average."""
    count = np.isfinite(values).sum(axis=axis)
    return np.asarray(np.nansum(values, axis=axis) / np.where(count, count, np.nan))


def _contrasted(decisions: Array) -> tuple[Array, Array]:
    """Each class's lead over the others, and the classes' numbers. Of two, only the second's."""
    if decisions.shape[2] == 2:
        return decisions[:, :, 1:] - decisions[:, :, :1], np.array([1])
    return decisions - decisions.mean(axis=2, keepdims=True), np.arange(decisions.shape[2])


def _of_equal_size(groups: Array) -> Iterator[tuple[Array, Array]]:
    """Some groups' numbers, and their rows as (groups, size), so that they are ranked at once."""
    order, sizes = np.argsort(groups, kind="stable"), np.bincount(groups)
    starts = np.cumsum(sizes) - sizes
    for size in np.unique(sizes):
        own = np.flatnonzero(sizes == size)
        yield own, order[starts[own, None] + np.arange(size)]
