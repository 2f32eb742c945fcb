"""Keras's callbacks in our own training loop."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import keras

from fmridecode.errors import InputError, listed

# Keras's names for the columns of the history.
_LOGS = {
    "loss": "loss",
    "accuracy": "accuracy",
    "validation_loss": "val_loss",
    "validation_accuracy": "val_accuracy",
    "learning_rate": "learning_rate",
}


def callbacks_of(given: Sequence[Any]) -> list[Any]:
    """Each is a callback, or the name of one of Keras's that needs no arguments."""
    callbacks = [_named(each) if isinstance(each, str) else each for each in given]
    for callback in callbacks:
        if not isinstance(callback, keras.callbacks.Callback):
            raise InputError(
                f"`callbacks` is a list of keras.callbacks.Callback, not of {callback!r}."
            )
        if isinstance(callback, keras.callbacks.BackupAndRestore):
            raise InputError(
                "BackupAndRestore cannot resume this loop. Drop it, and use resume=True."
            )
    return callbacks


def _named(name: str) -> Any:
    try:
        return getattr(keras.callbacks, name)()
    except (AttributeError, TypeError):
        raise InputError(
            f"Keras has no callback '{name}' that needs no arguments. Give the object itself."
        ) from None


def check_monitors(callbacks: Sequence[Any], has_accuracy: bool) -> None:
    """Refuse one that we do not log, and tell Keras that a higher accuracy is better."""
    logged = [name for name in _LOGS.values() if has_accuracy or "accuracy" not in name]
    for callback in callbacks:
        if not isinstance(monitor := getattr(callback, "monitor", None), str):
            continue
        if monitor not in logged:
            raise InputError(
                f"{type(callback).__name__} monitors '{monitor}', which training does not log. "
                f"Choose from: {listed(logged)}."
            )
        if monitor.endswith("accuracy") and getattr(callback, "mode", None) == "auto":
            callback.mode = "max"


def sets_the_rate(callback: Any) -> bool:
    return isinstance(
        callback, keras.callbacks.LearningRateScheduler | keras.callbacks.ReduceLROnPlateau
    )


def stops_early(callback: Any) -> bool:
    return isinstance(callback, keras.callbacks.EarlyStopping)


def logs_of(row: dict[str, Any]) -> dict[str, float]:
    return {theirs: row[ours] for ours, theirs in _LOGS.items() if row.get(ours) is not None}


@contextmanager
def training_with(
    callbacks: list[Any], model: keras.Model, optimizer: Any, epochs: int, steps: int
) -> Iterator[Any]:
    """A `CallbackList`, between the `on_train_begin` and `on_train_end` that `fit` would call.

    The callbacks get a view of the model, so that what they attach to it is not saved with it.
    """
    view = keras.Model(model.inputs[0], model.outputs[0], name=model.name)
    view.optimizer, view.stop_training = optimizer, False
    # Some keep their best loss from one training to the next, which here is another fold.
    bests = [(callback, callback.best) for callback in callbacks if hasattr(callback, "best")]
    callback_list = keras.callbacks.CallbackList(
        callbacks, model=view, epochs=epochs, steps=steps, verbose=0
    )
    callback_list.on_train_begin()
    try:
        yield callback_list
    finally:
        callback_list.on_train_end()
        for callback, best in bests:
            callback.best = best
