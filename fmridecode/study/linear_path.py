"""`add_linear_path`, for a default net that the user has trained with `model.fit`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from fmridecode.config.settings import NeuralSettings
from fmridecode.errors import InputError
from fmridecode.study.study import Study

if TYPE_CHECKING:
    import keras


def add_linear_path(model: keras.Model, train: Study, validation: Study | None = None) -> None:
    """Add the linear path to a default net that `model.fit` has trained. Its CNN stays as it is.

    Args:
        model: The net, which is changed in place.
        train: The study that the linear path learns from.
        validation: The study whose scores weigh the two paths.

    Raises:
        InputError: The model is not a default net, or is not for this study's samples.

    Example:
        >>> train, validation, test = fd.open_study("study", task="motor").split()
        >>> with train.flow(shuffle=True) as flow:
        ...     model = fd.build_model("3d", flow.sample_shape, len(flow.classes))
        ...     history = model.fit(flow.keras_dataset(), verbose=0)
        >>> fd.add_linear_path(model, train, validation)
    """
    from fmridecode.decoders.neural import linear_path

    if not linear_path.has_linear_path(model):
        raise InputError(f"Only the default net has a linear path, not '{model.name}'.")
    shapes = {train.space.layouts(cnn)[0].places.shape: cnn for cnn in ("2d", "3d")}
    if (cnn := shapes.get(tuple(model.inputs[0].shape[1:-1]))) is None:
        raise InputError("The net is not for this study's own samples. Build it for a plain flow.")
    settings = NeuralSettings.model_validate(train.settings.values(NeuralSettings) | {"cnn": cnn})
    held_out = train.only([]) if validation is None else validation
    linear_path.add_to(model, train.samples, held_out.samples, settings)
