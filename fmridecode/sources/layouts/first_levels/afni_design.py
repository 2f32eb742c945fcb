"""What 3dDeconvolve was asked to fit: from its `.xmat.1D`, or else from a bucket's history."""

from __future__ import annotations

import html
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from fmridecode._runtime.text import read_text
from fmridecode.errors import InputError
from fmridecode.limits import MAX_VOLUMES
from fmridecode.sources.folders import contents

_ATTRIBUTE = re.compile(r'(?m)^#\s*(\w+)\s*=\s*"(.*)"\s*$')
_STIMULUS = re.compile(r"""-(stim_times\w*) +(\d+) +(?:'[^']*'|\S+) +['"]?([^\s'"]+)""")
_NAMED = r"""-{} +(\d+) +['"]?([^\s'"]+)"""
# A regressor with so much of its weight in one run is of that run.
_OF_ONE_RUN = 0.9


@dataclass
class Design:
    """A column is named as in the bucket, such as `face#0`, and a stimulus without the number."""

    # Each stimulus's option, such as `stim_times_IM`, and its response model.
    models: dict[str, tuple[str, str]] = field(default_factory=dict)
    baseline: set[str] = field(default_factory=set)
    contrasts: set[str] = field(default_factory=set)
    empty: set[str] = field(default_factory=set)
    # The run of each column that lies in one, from 1.
    runs: dict[str, int] = field(default_factory=dict)
    n_runs: int | None = None


def design_of(bucket: Path, history: str, columns: Collection[str]) -> Design:
    """`columns` are those that the bucket has maps of, by which its own matrix is known."""
    design = _of_command(history.replace("\\n", " ").replace("\\'", "'"))
    named = set(re.findall(r"-(?:x1D|matrix) +(?:\S*/)?(\S+)", history))
    matrices = [path for path in contents(bucket.parent)[1] if path.name.endswith(".xmat.1D")]
    # afni_proc.py also writes X.nocensor and X.stim, which lack rows or columns.
    matrices.sort(key=lambda p: (p.name not in named, -_likeness(p.name, bucket.name), len(p.name)))
    for path in matrices:
        text = read_text(path)
        header = {key: html.unescape(value) for key, value in _ATTRIBUTE.findall(text)}
        if set(columns) & set(_names(header, "ColumnLabels")):
            try:
                return _of_matrix(header, text, design)
            except (ValueError, IndexError, KeyError) as error:
                raise InputError(f"{path} is damaged ({error!r}). Copy it again.") from None
    return design


def _likeness(first: str, second: str) -> int:
    return len(set(re.split(r"[\W_]+", first)) & set(re.split(r"[\W_]+", second)))


def _of_command(command: str) -> Design:
    names = dict(re.findall(_NAMED.format("stim_label"), command))
    return Design(
        models={
            names.get(number, f"Stim#{number}"): (option, model)
            for option, number, model in _STIMULUS.findall(command)
        },
        baseline={names.get(n, f"Stim#{n}") for n in re.findall(r"-stim_base +(\d+)", command)}
        | set(re.findall(r"""-ortvec +\S+ +['"]?([^\s'"]+)""", command)),
        contrasts={name for _, name in re.findall(_NAMED.format("glt_label"), command)},
    )


def _of_matrix(header: dict[str, str], text: str, of_history: Design) -> Design:
    labels, design = _names(header, "ColumnLabels"), _of_command(header.get("CommandLine", ""))
    design.models = of_history.models | design.models
    for key, name in header.items():
        if key.startswith("BasisName_"):
            option, model = (header.get(key.replace("Name", k), "") for k in ("Option", "Formula"))
            design.models[name] = option.lstrip("-"), model
    # Group -1 is the drift, 0 the rest of the baseline, and each stimulus has a number of its own.
    groups = _numbers(header.get("ColumnGroups", ""))
    in_baseline = {n.rpartition("#")[0] for n, g in zip(labels, groups, strict=False) if g <= 0}
    design.baseline |= of_history.baseline | in_baseline
    design.contrasts |= of_history.contrasts | set(_names(header, "GltLabels"))
    rows = [line.split() for line in text.splitlines() if line.strip() and "#" not in line]
    if not rows or "RunStart" not in header:
        return design
    weights, starts = np.abs(np.array(rows, float)), _numbers(header["RunStart"])
    volumes = _numbers(header.get("GoodList", "")) or range(len(rows))
    run_of_row = np.searchsorted(starts, volumes, "right")
    design.n_runs = len(starts)
    for label, column in zip(labels, weights.T, strict=True):
        shares = np.bincount(run_of_row, column)
        if not shares.any():
            design.empty.add(label)
        elif shares.max() >= _OF_ONE_RUN * shares.sum():
            design.runs[label] = int(shares.argmax())
    return design


def _names(header: dict[str, str], key: str) -> list[str]:
    return [name.strip() for name in header.get(key, "").split(";") if name.strip()]


def _numbers(text: str) -> list[int]:
    """AFNI's short lists, in which `3@0` is three zeros and `0..4` a range."""
    numbers: list[int] = []
    for item in filter(None, text.split(",")):
        count, _, value = item.rpartition("@")
        first, _, last = value.partition("..")
        own = range(int(first), int(last or first) + 1)
        if len(numbers) + len(own) * int(count or 1) > MAX_VOLUMES:
            raise ValueError(f"a list is over the limit of {MAX_VOLUMES:,} volumes")
        numbers += list(own) * int(count or 1)
    return numbers
