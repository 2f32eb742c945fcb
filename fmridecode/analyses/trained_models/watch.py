"""`predict --watch`: a stream over the files that a scanner writes."""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from fmridecode._runtime.progress import log
from fmridecode.analyses.decoding.result import Result
from fmridecode.config.loading import load_settings
from fmridecode.config.panels import flag
from fmridecode.errors import InputError, listed
from fmridecode.sources.confounds.live import confounds_of_volume
from fmridecode.sources.confounds.regressors import STRATEGIES
from fmridecode.sources.images.arrivals import Arrivals
from fmridecode.sources.images.single_volume import Volume, read_one
from fmridecode.study.study_spaces import MOST_LACKING

_POLL_S, _WAIT_TRS = 0.02, 2
# A share of the features. Realignment loses less from one volume to the next.
_SUDDEN_LOSS = 0.05
_OF_STREAM = {"model", "own_data", "calibrate", "hyperalign_on"}
_OPTIONS = {"tr", "confounds", "motion_format", *_OF_STREAM}


@dataclass(frozen=True)
class Pace:
    """The options `--first`, `--wait` and `--idle`."""

    first: int | None = None
    wait_s: float | None = None
    idle_s: float | None = None


class Watcher:
    """Gives a record for every volume, in order. One that never comes keeps its place in time."""

    def __init__(
        self, result: Result, source: Path, pace: Pace, options: dict[str, Any], clock: Any = time
    ) -> None:
        if others := sorted(options.keys() - _OPTIONS):
            raise InputError(f"{listed(map(flag, others))} cannot apply to --watch. Drop it.")
        confounds = options.get("confounds", "none")
        given = load_settings(**{**options, "confounds": None})
        own = {name: options[name] for name in _OF_STREAM & options.keys()}
        self._stream = stream = result.stream(given.tr, **own)
        self._confounds = None if confounds == "none" else Path(confounds)
        if confounds in ("auto", *STRATEGIES) and self._confounds:
            raise InputError(
                "With --watch, --confounds is the file that gains a row with each volume."
            )
        if self._confounds and not self._confounds.exists():
            log.warning("%s does not exist yet, and each volume needs its row.", self._confounds)
        motion_format = given.motion_format or result.settings.motion_format
        self._settings = result.settings.replace(motion_format=motion_format)
        wait_s = _WAIT_TRS * stream.tr if pace.wait_s is None else pace.wait_s
        self._files = Arrivals(source, pace.first, wait_s)
        self._result, self._idle_s, self._clock = result, pace.idle_s, clock
        # The share of the features that had no value, in the last file read and in the last volume.
        self._lacking = self._usually_lacking = MOST_LACKING - _SUDDEN_LOSS

    def __iter__(self) -> Iterator[dict[str, Any]]:
        files = self._files
        while True:
            now_s = self._clock.monotonic()
            last_s = now_s if files.last_seen_s is None else files.last_seen_s
            is_idle = self._idle_s is not None and now_s - last_s > self._idle_s
            if isinstance(arrived := self._next(), tuple):
                answer = self._stream.push(*arrived)
                yield self._record("no window" if answer is None else "ok", answer)
            elif is_idle and files.is_empty:
                return
            elif files.is_overdue(now_s) or (is_idle and files.is_placed):
                log.warning("Volume %d is left out: %s", files.volume, arrived)
                self._stream.skip()
                yield self._record("missing", None)
            else:
                self._clock.sleep(_POLL_S)
                files.look(self._clock.monotonic())
                continue
            self._usually_lacking = min(self._lacking, MOST_LACKING - _SUDDEN_LOSS)
            files.advance()

    def _next(self) -> tuple[Volume, dict[str, float] | None] | str:
        """The next volume with its confounds; or why it is not ready."""
        if (path := self._files.due) is None:
            return "its file did not come in time."
        confounds = None
        if self._confounds is not None:
            confounds = confounds_of_volume(self._confounds, self._files.volume, self._settings)
            if confounds is None:
                return f"its row of {self._confounds} did not come in time."
        try:
            volume = read_one(path)
        except InputError as fault:  # which is how a half-written file shows
            return str(fault)
        # Unless it was given its full size first, and is filled with zeros.
        self._lacking = self._stream.lacking(volume)
        if self._lacking > self._usually_lacking + _SUDDEN_LOSS:
            return f"{path} is 0 or NaN in {self._lacking:.0%} of the model's features."
        return volume, confounds

    def _record(self, status: str, answer: pd.Series | None) -> dict[str, Any]:
        volume, path, classes = self._files.volume, self._files.due, self._result.classes
        record = {
            "volume": volume,
            "time": round(volume * self._stream.tr, 4),
            "file": path and path.name,
            "status": status,
        }
        if answer is None:
            names = [*(f"p_{name}" for name in classes), "unknown"] if classes else []
            return record | dict.fromkeys(["predicted", *names])
        if not classes:
            return record | {"predicted": float(answer.iloc[0])}
        probabilities = answer.add_prefix("p_").to_dict()
        return record | {"predicted": answer.idxmax(), **probabilities, **answer.attrs}
