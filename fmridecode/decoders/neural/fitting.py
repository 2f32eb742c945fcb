"""One fold, from a new or transferred net to a trained one."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import keras
import numpy as np

from fmridecode._runtime.progress import log
from fmridecode.config.settings import FitSettings
from fmridecode.decoders.base import Training
from fmridecode.decoders.calibration import temperature_on
from fmridecode.decoders.inner_folds import inner_folds
from fmridecode.decoders.neural.backends.base import backend
from fmridecode.decoders.neural.closed_form import Finishing
from fmridecode.decoders.neural.decoder import FINE_TUNING_RATE, NeuralDecoder
from fmridecode.decoders.neural.engine import Engine
from fmridecode.decoders.neural.inference import outputs_of
from fmridecode.decoders.neural.linear_path import has_linear_path, trained_part
from fmridecode.decoders.neural.loop import History, Phase, best_epoch, run_phase
from fmridecode.decoders.neural.new_nets import freeze_body, new_net
from fmridecode.decoders.neural.recipe import recipe_for
from fmridecode.decoders.neural.recorder import Recorder
from fmridecode.nets.heads import feeds_softmax, heads_of
from fmridecode.nets.outputs import class_scores, set_target_scale, with_offset
from fmridecode.records import Array


def fit_net(
    decoder: NeuralDecoder, training: Training, folder: Path
) -> tuple[keras.Model, dict[str, Any]]:
    """The trained net and what was chosen. Only the chief's net is whole."""
    engine = decoder.engine or Engine()
    if decoder.settings.deterministic:
        backend().make_deterministic()
    pretrained = decoder.pretrained() if decoder.pretrained else None
    built = new_net(decoder, training, pretrained, engine)
    recipe = recipe_for(decoder, built, training.train, engine)
    model, settings, objective = built.net, recipe.settings, recipe.objective
    set_target_scale(model, objective.centre - objective.offset, objective.spread)
    if recipe.loss is not None and has_linear_path(model):
        log.warning("With your own loss the default net is its CNN alone, without a linear path.")
        model = trained_part(model)
    history: History = []
    recorder = Recorder(folder)
    for name, epochs, rate in _phases(settings):
        if pretrained is not None:
            freeze_body(model, name == "head")
        phase = Phase(
            training=training,
            name=name,
            earlier=list(history),
            epochs=epochs,
            last_epoch=decoder.last_epoch,
            recipe=replace(recipe, settings=settings.model_copy(update={"learning_rate": rate})),
            checkpoint=folder / f"checkpoint-{name}.npz",
            on_epoch=recorder.record,
        )
        history += run_phase(engine, trained_part(model), phase)
    choices = recipe.in_words()
    # Such a net stays as it was trained, and so equal to what its callbacks have saved.
    is_steered = bool(choices or settings.loss or settings.optimizer)
    if engine.is_chief:
        recorder.record(history)
    if engine.is_chief and has_linear_path(model):
        known = training.known
        log.info(
            "%s: fitting the heads and the linear path on %d samples.", training.label, len(known)
        )
        finish = Finishing(known, objective, settings, pretrained[0] if pretrained else None)
        like = decoder.like or ([] if len(training.validation) else _pilot(decoder, training))
        model, fitted = finish(model, _validation_rows(training), like)
        choices |= fitted
    elif engine.is_chief and not is_steered and training.known.target.kind == "classes":
        choices |= _calibrate(model, decoder, training)
    choices["parameters"] = int(model.count_params())
    choices |= {"epochs": len(history), "best_epoch": best_epoch(history)}
    return with_offset(model, objective.offset), choices


def _calibrate(model: keras.Model, decoder: NeuralDecoder, training: Training) -> dict[str, float]:
    """Temperature scaling on the validation runs, folded into a head that feeds the softmax.

    A refit has none, and takes the folds' median.
    """
    heads, validation = heads_of(model), training.validation
    if len(heads) != 1 or not feeds_softmax(model, heads[0]):
        return {}
    if decoder.like:
        factor = float(np.median([fold.get("head_scale", 1) for fold in decoder.like]))
    elif len(validation):
        scores = outputs_of(class_scores(model), validation, decoder.settings)
        factor = temperature_on(validation, scores, decoder.settings.class_weights)
    else:
        return {}
    heads[0].set_weights([factor * weights for weights in heads[0].get_weights()])
    return {"head_scale": factor}


def _phases(settings: FitSettings) -> Iterator[tuple[str, int, float]]:
    yield "head" if settings.freeze == "body" else "all", settings.epochs, settings.learning_rate
    if settings.fine_tune_epochs:
        yield "fine-tuning", settings.fine_tune_epochs, settings.learning_rate * FINE_TUNING_RATE


def _validation_rows(training: Training) -> Array:
    """Their places among the known samples."""
    known, validation = (
        part.table.set_index(["run", "event", "first_volume"]).index
        for part in (training.known, training.validation)
    )
    return np.flatnonzero(known.isin(validation))


def _pilot(decoder: NeuralDecoder, training: Training) -> list[dict[str, Any]]:
    """Without validation runs: the choices of a second net, validated on an inner fold."""
    known = training.known
    if (folds := inner_folds(known)) is None:
        return []
    log.info("%s: a second net holds out an inner fold, to weigh the heads.", training.label)
    train, validation = (
        known.take(np.flatnonzero(rows)) for rows in (folds != folds[0], folds == folds[0])
    )
    return [decoder.aside().fit(Training(train, validation, known, training.fold)).choices]
