"""The paragraph on a neural network: its design, and its training."""

from __future__ import annotations

from collections.abc import Iterator

from fmridecode.analyses.decoding.result import Result
from fmridecode.config.models import traits_of
from fmridecode.config.settings import weight_decay_of
from fmridecode.report.wording import NAMES, extent, joined, number
from fmridecode.results.migration import Legacy

_OPTIMISERS = {
    "adam": "Adam (Kingma and Ba, 2015)",
    "sgd": "stochastic gradient descent with a momentum of 0.9",
    "rmsprop": "RMSprop",
}
_AUGMENTATIONS = {
    "noise": "Gaussian noise (SD {:g})",
    "shift_voxels": "random translations (maximum in voxels: {:g})",
    "scale": "random scaling (up to {:.0%})",
    "jitter_volumes": "temporal jitter (maximum in volumes: {:g})",
}


def net_text(result: Result) -> Iterator[str]:
    settings, folds = result.settings, result.record["folds"]
    name, size = settings.model.rpartition("/")[2], extent((f["parameters"] for f in folds), ",")
    which = "a custom architecture"
    if traits_of(name).builder:
        which = f"fmridecode's '{name}' architecture"
    yield f"The decoder was a neural network ({which}, with {size} parameters)."
    yield from _default_net(result)
    if settings.cnn == "2d":
        yield (
            "It read one axial slice at a time, and a sample's slices were pooled by their mean "
            "log-probability."
        )
    if settings.from_model:
        frozen = ""
        if settings.freeze == "body":
            at_first = "at first " if settings.fine_tune_epochs else ""
            frozen = f", and {at_first}only its output layer was trained"
        yield f"It was initialised from a trained model ({settings.from_model.name}){frozen}."
    yield from _training(result)
    if devices := list(dict.fromkeys(filter(None, (fold["device"] for fold in folds)))):
        yield f"Training ran on: {joined(devices)}."


def _default_net(result: Result) -> Iterator[str]:
    """The design of the default net, by what its folds recorded."""
    settings, fold = result.settings, result.record["folds"][0]
    if "shares" in fold:
        yield (
            "Its scores were a weighted sum of a linear path and a convolutional path, which read "
            "the mean response and the log power of learned filters or mixtures of features, under "
            "a group lasso penalty (Yuan and Lin, 2006)."
        )
        judged = "by a second network, on an inner fold"
        if result.has_validation:
            judged = "on the validation data"
        yield (
            "After gradient descent, the linear path and further output layers were fitted to all "
            f"data outside the test set by {NAMES[result.target.discriminant]}, with "
            "hyperparameters from nested cross-validation. The parts were weighted by stacking, "
            f"in which the worth of the learned power was judged {judged}."
        )
    elif "head" in fold:  # format 2
        yield (
            "Its scores were a weighted sum of a convolutional path and a linear path. After "
            "gradient descent, the last layer of the former and the whole of the latter were "
            f"fitted to all data outside the test set by {NAMES[result.target.discriminant]}; "
            "their hyperparameters and the weights of the sum were chosen by nested "
            "cross-validation."
        )
    elif "linear_share" in fold:  # format 1
        yield (
            "Its scores were a weighted sum of a convolutional path and a linear path, the latter "
            "tuned by cross-validation within the training runs."
        )
    is_fixed = settings.augment.jitter_volumes or result.record["decoder"]["loader"]
    if "head" in fold and settings.block > 1 and not is_fixed:
        yield "Training windows were drawn at every offset within their events."


def _training(result: Result) -> Iterator[str]:
    settings, loss = result.settings, "squared error"
    if result.classes:
        loss = "class-weighted cross-entropy" if settings.class_weights else "cross-entropy"
        if settings.label_smoothing:
            loss += f" (label smoothing {settings.label_smoothing:g})"
    fold, optimizer = result.record["folds"][0], settings.optimizer or "adam"
    if "loss" in fold:
        weighted = ", with classes weighted equally" if settings.class_weights else ""
        loss = f"loss '{fold['loss']}'{weighted if result.classes else ''}"
    optimizer = _OPTIMISERS.get(optimizer, f"Keras's {optimizer} optimiser")
    if "optimizer" in fold:
        optimizer = f"the user's {fold['optimizer']} optimiser"
    callbacks = fold.get("callbacks", [])
    early = result.has_validation and settings.epochs > 1
    up_to = "up to " if early or callbacks else ""
    rate = result.history["learning_rate"].iloc[0] if "schedule" in fold else settings.learning_rate
    yield (
        f"The network was trained for {up_to}{number(settings.epochs, 'epoch')} to "
        f"minimise the {loss}, using {optimizer}, a batch size of "
        f"{settings.batch_size} and an initial learning rate of {rate:g} with a "
        f"{fold.get('schedule', settings.schedule)} schedule."
    )
    if callbacks:
        yield f"Training used the Keras callbacks {joined(callbacks)}."
    if decay := weight_decay_of(settings):
        added = f"The loss had an L2 penalty of {decay:g} on the kernels."
        decoupled = f"Weight decay was decoupled, at {decay:g} times the learning rate."
        yield decoupled if Legacy.DECOUPLED_WEIGHT_DECAY in result.legacy else added
    if settings.model == "inception" and (settings.depth or 9) >= 3:
        yield "The losses of its auxiliary heads were added with a weight of 0.3 each."
    if settings.mixed_precision:
        yield "It computed in mixed precision."
    if early:
        stopped = (
            f"Training stopped once the validation loss had not improved for "
            f"{number(settings.patience, 'epoch')}, and the weights of the best epoch were kept."
        )
        kept = "The weights of the epoch with the lowest validation loss were kept."
        is_ours = settings.patience < settings.epochs and "EarlyStopping" not in callbacks
        yield stopped if is_ours else kept
    if settings.fine_tune_epochs:
        yield (
            f"The whole network was then fine-tuned for {up_to}"
            f"{number(settings.fine_tune_epochs, 'epoch')} at a tenth of the learning rate."
        )
    if used := [_AUGMENTATIONS[name].format(value) for name, value in settings.augment if value]:
        yield f"Training samples were augmented with {joined(used)}."
