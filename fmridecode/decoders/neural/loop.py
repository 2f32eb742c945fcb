"""Epochs: validation, early stopping, callbacks, checkpoints and the history."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np

from fmridecode._runtime.progress import log, progress, time_left
from fmridecode._runtime.signals import Terminated, termination
from fmridecode.config.models import traits_of
from fmridecode.config.settings import NeuralSettings
from fmridecode.decoders.base import Training
from fmridecode.decoders.neural.backends.base import backend
from fmridecode.decoders.neural.callbacks import logs_of, stops_early, training_with
from fmridecode.decoders.neural.checkpoints import Position, load_checkpoint, save_checkpoint
from fmridecode.decoders.neural.engine import Engine
from fmridecode.decoders.neural.inference import ordered_flow, pooled
from fmridecode.decoders.neural.objectives import Objective
from fmridecode.decoders.neural.recipe import Recipe
from fmridecode.decoders.neural.schedules import learning_rate
from fmridecode.decoders.neural.step import Step
from fmridecode.errors import TrainingError
from fmridecode.flow.batches import Flow
from fmridecode.nets.outputs import class_scores
from fmridecode.records import Array
from fmridecode.samples.base import Samples

History = list[dict[str, Any]]
# A smaller gain in the validation loss does not put early stopping off.
_LEAST_GAIN = 1e-3
_SMALL_SAMPLE_VALUES, _OFFSETS_PER_PASS = 2**15, 8


@dataclass(frozen=True)
class Phase:
    """A stretch of training with one optimizer and one set of trainable weights."""

    training: Training
    name: str
    # The epochs of the phases before it, whose best this one has to beat.
    earlier: History
    epochs: int
    # Where to stop, counted over all phases, without a change to the schedule.
    last_epoch: int | None
    recipe: Recipe
    checkpoint: Path
    on_epoch: Callable[[History], None]

    @property
    def settings(self) -> NeuralSettings:
        return self.recipe.settings

    @property
    def objective(self) -> Objective:
        return self.recipe.objective


def training_flow(train: Samples, settings: NeuralSettings) -> Flow:
    options = settings.model_dump(include={"batch_size", "seed", "cnn", "augment"})
    if traits_of(settings.model).every_offset and not settings.augment.jitter_volumes:
        options["augment"]["jitter_volumes"] = train.n_times - 1
        # A long window has many offsets, of which one pass shows one.
        if train.space.n_features * train.n_times <= _SMALL_SAMPLE_VALUES:
            options["repeat"] = math.ceil(train.n_times / _OFFSETS_PER_PASS)
    return train.flow(shuffle=True, hold=True, offset=train.target.large_offset(train.y), **options)


def best_epoch(history: History) -> int:
    """The epoch whose weights are kept: without validation, the last."""
    if history[0]["validation_loss"] is None:
        return len(history)
    return 1 + int(np.argmin([row["validation_loss"] for row in history]))


def run_phase(engine: Engine, model: keras.Model, phase: Phase) -> History:
    """Train `model`, and leave it with the weights of its best epoch."""
    validation = phase.training.validation
    share = validation.take(np.arange(len(validation))[engine.rank :: engine.world])
    with (
        training_flow(phase.training.train, phase.settings) as flow,
        ordered_flow(share, phase.settings, hold=True) as held_out,
    ):
        loop, forward = _Loop(engine, model, phase), backend().forward(class_scores(model))

        def validate() -> Array:
            sums = np.zeros(4)
            if len(share):
                sums = phase.objective.validation_sums(share.y, pooled(forward, held_out))
            sums = engine.total(sums)
            return sums[:2] / sums[2:]

        with termination.deferred():
            return loop.run(flow, validate if len(validation) else None)


class _Loop:
    def __init__(self, engine: Engine, model: keras.Model, phase: Phase) -> None:
        self._engine, self._model, self._phase = engine, model, phase
        with engine.scope():
            self._step = Step(engine.replicate(model), phase.recipe)
        self._position, self._best = Position(), engine.from_chief(model.get_weights())
        self._step.model.set_weights(self._best)
        # The rate that we last set. Once a callback has changed it, the schedule no longer applies.
        self._scheduled: float | None = self._rate
        if engine.told_by_chief(phase.checkpoint.exists()):
            if phase.recipe.callbacks:
                log.warning("%s starts again: no checkpoint holds callbacks.", phase.training.label)
            else:
                self._restore()

    def run(self, flow: Flow, validate: Callable[[], Array] | None) -> History:
        phase, optimizer = self._phase, self._step.optimizer
        epochs = len(phase.earlier) + phase.epochs
        with training_with(
            phase.recipe.callbacks, self._model, optimizer, epochs, len(flow)
        ) as callbacks:
            history = self._epochs(flow, validate, callbacks)
            self._model.set_weights(self._best)
        return history

    def _epochs(self, flow: Flow, validate: Callable[[], Array] | None, callbacks: Any) -> History:
        history, phase = self._position.history, self._phase
        started, resumed_at = time.perf_counter(), len(history)
        last = min(phase.epochs, (phase.last_epoch or math.inf) - len(phase.earlier))
        while len(history) < last and not self._stalled():
            if history and callbacks.model.stop_training:
                break
            row = self._epoch(flow, callbacks)
            self._model.set_weights(self._step.model.get_weights())
            if validate is not None:
                callbacks.on_test_begin()
                row["validation_loss"], hits = validate().tolist()
                row["validation_accuracy"] = hits if phase.objective.has_accuracy else None
                callbacks.on_test_end(
                    logs_of({n: row[f"validation_{n}"] for n in ("loss", "accuracy")})
                )
                self._check(row["validation_loss"])
            callbacks.on_epoch_end(row["epoch"] - 1, logs_of(row))
            lowest = min(map(_monitored, phase.earlier + history), default=math.inf)
            if validate is None or _monitored(row) < lowest:
                self._best = self._model.get_weights()
            history.append(row)
            self._position = Position(history)
            self._save()
            if self._engine.is_chief:
                phase.on_epoch(phase.earlier + history)
                done, total = len(history) - resumed_at, phase.epochs - resumed_at
                _announce(row, phase, time_left(time.perf_counter() - started, done, total))
        return history

    @property
    def _rate(self) -> float:
        return float(keras.ops.convert_to_numpy(self._step.optimizer.learning_rate))

    def _schedule(self) -> None:
        phase, losses = self._phase, list(map(_monitored, self._position.history))
        if phase.recipe.has_own_schedule or (
            phase.recipe.callbacks and self._rate != self._scheduled
        ):
            self._scheduled = None
        else:
            self._step.optimizer.learning_rate = learning_rate(phase.settings, phase.epochs, losses)
            self._scheduled = self._rate

    def _epoch(self, flow: Flow, callbacks: Any) -> dict[str, Any]:
        engine, phase, position = self._engine, self._phase, self._position
        epoch = len(phase.earlier) + len(position.history)
        self._schedule()
        callbacks.on_epoch_begin(epoch)
        rate = float(f"{self._rate:.7g}")  # as many digits as float32 has
        started, waited_s = time.perf_counter(), engine.waited_s
        steps = engine.steps(self._step, flow, phase.training.fold, epoch, position.step)
        label = f"{phase.training.label}, epoch {epoch + 1}"
        with closing(steps), progress(label, len(flow) - position.step) as advance:
            callbacks.on_train_batch_begin(position.step)
            for *totals, batches, stop in steps:
                self._check(totals[0])
                position.totals = np.add(position.totals, totals).tolist()
                for _ in range(int(batches)):
                    position.step += 1
                    advance()
                if stop:
                    self._save()
                    raise Terminated
                callbacks.on_train_batch_end(position.step - 1, logs_of(self._means()))
                if callbacks.model.stop_training:
                    break
                if position.step < len(flow):
                    callbacks.on_train_batch_begin(position.step)
        return {
            "fold": phase.training.fold,
            "phase": phase.name,
            "epoch": epoch + 1,
            **self._means(),
            "validation_loss": None,
            "validation_accuracy": None,
            "learning_rate": rate,
            "seconds": time.perf_counter() - started,
            "waiting_seconds": engine.waited_s - waited_s,
        }

    def _means(self) -> dict[str, float | None]:
        """Of the epoch so far."""
        loss, hits, count = self._position.totals
        return {
            "loss": loss / count,
            "accuracy": hits / count if self._phase.objective.has_accuracy else None,
        }

    def _stalled(self) -> bool:
        """Early stopping, unless the user's own callback does that."""
        if any(map(stops_early, self._phase.recipe.callbacks)):
            return False
        losses = [row["validation_loss"] for row in self._position.history]
        patience = self._phase.settings.patience
        if len(losses) <= patience or losses[0] is None:
            return False
        return bool(min(losses[-patience:]) > min(losses[:-patience]) - _LEAST_GAIN)

    def _check(self, loss: float) -> None:
        if not math.isfinite(loss):
            raise TrainingError(
                f"The loss became NaN or infinite in {self._phase.training.label.lower()}. Lower "
                f"--learning-rate (now {self._phase.settings.learning_rate:g}), switch mixed "
                "precision off, and keep --standardize on."
            )

    def _save(self) -> None:
        variables = [variable.numpy() for variable in self._step.variables]
        if self._engine.is_chief:
            save_checkpoint(self._phase.checkpoint, self._position, variables, self._best)

    def _restore(self) -> None:
        engine, phase, variables = self._engine, self._phase, self._step.variables
        position, values, best = self._position, [v.numpy() for v in variables], self._best
        if engine.is_chief:
            shapes = [array.shape for array in values]
            position, values, best = load_checkpoint(phase.checkpoint)
            if [array.shape for array in values] != shapes:
                raise TrainingError(
                    f"{phase.checkpoint} is of another network. Restore the model's file, "
                    "or start again in another --out."
                )
            fold = phase.training.label.lower()
            log.info("Resuming %s after epoch %d.", fold, len(position.history))
        self._position = Position(**engine.told_by_chief(asdict(position)))
        self._best = engine.from_chief(best)
        for variable, value in zip(variables, engine.from_chief(values), strict=True):
            variable.assign(value)


def _monitored(row: dict[str, Any]) -> float:
    return float(row["loss"] if row["validation_loss"] is None else row["validation_loss"])


def _announce(row: dict[str, Any], phase: Phase, left: str) -> None:
    names = ("loss", "accuracy", "validation_loss", "validation_accuracy")
    text = ", ".join(f"{n.replace('_', ' ')} {row[n]:.3f}" for n in names if row[n] is not None)
    epoch = f"{row['epoch']}/{len(phase.earlier) + phase.epochs}"
    log.info("%s, epoch %s: %s (at most %s left)", phase.training.label, epoch, text, left)
