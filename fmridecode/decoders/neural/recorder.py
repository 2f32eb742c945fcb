"""The history of a fold, as a TSV and as TensorBoard events."""

from __future__ import annotations

import shutil
import time
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

from fmridecode._runtime.files import write_tsv, writing

_CURVES = ("loss", "accuracy", "validation_loss", "validation_accuracy", "learning_rate")


class Recorder:
    """Writes the history. TensorBoard's own writer uses a thread, where a full disk is a crash."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._written = folder, 0
        self._events = folder / "tensorboard" / f"events.out.tfevents.{time.time():.0f}.fmridecode"

    def record(self, history: list[dict[str, Any]]) -> None:
        write_tsv(
            self._folder / "history.tsv", list(history[0]), (list(r.values()) for r in history)
        )
        events = [_event(row) for row in history[self._written :]]
        with writing(self._events):
            if not self._written:  # a resumed run starts afresh, so that no epoch shows twice
                shutil.rmtree(self._events.parent, ignore_errors=True)
                events.insert(0, Event(wall_time=time.time(), file_version="brain.Event:2"))
            self._events.parent.mkdir(exist_ok=True)
            with self._events.open("ab") as stream:
                for event in events:
                    RecordWriter(stream).write(event.SerializeToString())
        self._written = len(history)


def _event(row: dict[str, Any]) -> Any:
    about = {"plugin_data": {"plugin_name": "scalars"}, "data_class": "DATA_CLASS_SCALAR"}
    values = [
        {"tag": name, "tensor": {"dtype": "DT_FLOAT", "float_val": [row[name]]}, "metadata": about}
        for name in _CURVES
        if row[name] is not None
    ]
    return Event(wall_time=time.time(), step=row["epoch"], summary={"value": values})
