"""Figures along a run's time axis."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from fmridecode.records import Event, Run
from fmridecode.report.style import GREY, class_legend, line, literal, panels, patch
from fmridecode.study.study import Study

_MOST_RUNS = 40
_NO_CLASS, _UNKNOWN = "#e3e3e3", "#777777"


def runs_figure(study: Study) -> Figure:
    """Each run's events, windows and motion. A long study is shown by evenly spaced runs."""
    picks = np.unique(np.linspace(0, len(study.runs) - 1, _MOST_RUNS).astype(int))
    figure, rows = panels(11, 1.2 + 1.05 * len(picks), rows=len(picks), sharex=True)
    for axes, index in zip(rows, picks, strict=True):
        _draw_run(axes, study.runs[index], study)
    rows[-1].set_xlabel("Time (s). Grey shading is outside the scan; × marks a censored volume.")
    rule = study.plan.rule
    shown = f"{len(picks)} of {len(study.runs)} {'simulated ' if study.simulated else ''}runs"
    figure.suptitle(f"{shown}, delay {rule.delay_s:g} s, block {rule.block}", x=0.01, ha="left")
    handles = [Patch(**patch(index)) for index in range(len(study.classes))]
    class_legend(figure, handles, study.classes)
    return figure


def decoding_figure(
    table: pd.DataFrame,
    states: Sequence[str],
    delay_s: float,
    detected: Sequence[Event],
    true: Sequence[Event],
    title: str,
) -> Figure:
    """The `states` are the classes, and last the name of none of them."""
    *classes, unknown = states
    figure, (curves, bars) = panels(11, 4.2, rows=2, sharex=True, height_ratios=(3, 1))
    time = table["time"] - delay_s
    handles = [
        curves.plot(time, table[f"p_{name}"], **line(k))[0] for k, name in enumerate(classes)
    ]
    handles.append(curves.fill_between(time, table["unknown"], color=_NO_CLASS, linewidth=0))
    curves.set(ylabel="Probability", ylim=(0, 1.02))
    curves.set_title(literal(title, 100), loc="left")
    lanes = {"True": true, "Detected": detected} if true else {"Detected": detected}
    for height, events in enumerate(lanes.values()):
        _bars(bars, events, classes, height)
    spans = [(e.onset_s, e.duration_s) for e in detected if e.condition == unknown]
    bars.broken_barh(spans, (len(lanes) - 1, 0.8), color=_UNKNOWN)
    bars.set_yticks(np.arange(len(lanes)) + 0.4, list(lanes))
    bars.set_xlabel(f"Time (s), with the delay of {delay_s:g} s taken out")
    class_legend(figure, [*handles, Patch(color=_UNKNOWN)], [*classes, "no class", unknown])
    return figure


def _bars(axes: Any, events: Sequence[Event], classes: Sequence[str], height: float) -> None:
    for index, name in enumerate(classes):
        spans = [(e.onset_s, max(e.duration_s, 0.5)) for e in events if e.condition == name]
        axes.broken_barh(spans, (height, 0.8), **patch(index))


def _draw_run(axes: Any, run: Run, study: Study) -> None:
    times = run.timing.start_s + np.arange(run.n_volumes + 1) * run.tr
    events = study.plan.events[run.name]
    windows = [
        Event(times[w.first_volume], w.n_volumes * run.tr, w.condition)
        for w in study.windows
        if w.run == run.name
    ]
    _bars(axes, events, study.classes, 2)
    _bars(axes, windows, study.classes, 1)
    axes.axvspan(
        times[-1], max(times[-1] + run.tr, *(e.end_s for e in events)), color="#dddddd", zorder=0
    )
    motion = "No motion"
    if (displacement := run.confounds.displacement_mm) is not None:
        top = max(float(displacement.max()), 0.5)
        axes.plot(times[:-1], 0.85 * displacement / top, color=GREY, linewidth=0.8)
        motion = f"Motion, to {top:.1f} mm"
    censored = sorted(run.confounds.censored)
    axes.plot(times[censored], np.full(len(censored), 0.85), "kx", markersize=4)
    axes.set_yticks((0.4, 1.4, 2.4), (motion, "Windows", "Events"), size=8)
    axes.set_ylim(-0.05, 2.9)
    axes.set_title(f"{literal(run.name, 100)}, TR {run.tr:g} s", loc="left", size=9, pad=2)
