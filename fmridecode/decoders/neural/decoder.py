"""`NeuralDecoder`: a Keras net behind the decoders' contract.

Keras takes seconds to import, so each method imports what it needs, and planning a job needs none.
"""

from __future__ import annotations

import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from fmridecode._runtime.keras_import import import_keras, prefer_onednn
from fmridecode.config.models import TRANSFERRED, traits_of
from fmridecode.config.settings import NeuralSettings, Settings
from fmridecode.decoders.base import Decoder, Patterns, Training
from fmridecode.decoders.linear.decoder import LinearDecoder
from fmridecode.errors import FmridecodeError, TrainingError
from fmridecode.records import Array
from fmridecode.samples.base import Samples
from fmridecode.spaces.base import Space
from fmridecode.targets.base import Target

MODEL_FILE = "model.keras"
# As a share of the learning rate.
FINE_TUNING_RATE = 0.1
_OF_MAIN_TRAINING = {"loss", "optimizer", "callbacks", "freeze", "fine_tune_epochs", "schedule"}
# TensorFlow's and PyTorch's classes, and what JAX, Apple's MPS and remote workers put in a message.
_EXHAUSTED = re.compile(
    r"(?i)ResourceExhausted|OutOfMemory|RESOURCE_EXHAUSTED|out of memory|can't allocate memory"
)


@dataclass(frozen=True)
class Steering:
    """A user's Keras objects, in place of the settings of the same names."""

    loss: Any = None
    optimizer: Any = None
    callbacks: Sequence[Any] | None = None


@dataclass(frozen=True, eq=False)
class NeuralDecoder(Decoder):
    settings: NeuralSettings
    # A user's function in place of `settings.model`, and one that loads a net and its outputs.
    builder: Callable[..., Any] | None = None
    pretrained: Callable[[], tuple[Any, list[str]]] | None = None
    steering: Steering = Steering()
    # The settings that the user or `[tune]` has stated, which come before an optimizer's own.
    stated: frozenset[str] = frozenset()
    engine: Any = None
    # What stands in for validation runs in a refit.
    last_epoch: int | None = None
    like: Sequence[dict[str, Any]] = ()
    net: Any = None
    chosen: dict[str, Any] = field(default_factory=dict)

    name = "net"
    kind = "neural"
    is_iterative = True

    @classmethod
    def of(cls, settings: Settings, builder: Callable[..., Any] | None = None) -> Self:
        return cls(
            NeuralSettings(**settings.values(NeuralSettings)), builder, stated=settings.own_names()
        )

    @property
    def model(self) -> Any:
        return self.net

    @property
    def choices(self) -> dict[str, Any]:
        return self.chosen

    @property
    def temperature(self) -> float:
        return float(self.chosen.get("head_scale", 1))

    def with_choices(self, choices: dict[str, Any]) -> Self:
        return replace(self, chosen=choices)

    def device(self) -> str:
        settings = self.settings
        if settings.model == "default" and not (settings.depth or settings.from_model):
            prefer_onednn()  # it has no convolution on a grid
        import_keras()
        from fmridecode.decoders.neural.engine import Engine

        return (self.engine or Engine()).device()

    def fit(self, training: Training) -> Self:
        import_keras()
        from fmridecode.decoders.neural.fitting import fit_net

        with tempfile.TemporaryDirectory(prefix="fmridecode-") as scratch, self._advice():
            net, chosen = fit_net(self, training, training.folder or Path(scratch))
        return replace(self, net=net, chosen=chosen)

    def for_refit(self, choices: list[dict[str, Any]]) -> Self:
        """Take the folds' median best epoch, and weigh the heads as they did."""
        last_epoch = int(np.ceil(np.median([fold["best_epoch"] for fold in choices])))
        return replace(self, last_epoch=last_epoch, like=choices)

    def aside(self) -> Self:
        settings = self.settings.model_copy(update={"callbacks": []})
        steering = replace(self.steering, callbacks=None)
        return replace(self, engine=None, settings=settings, steering=steering)

    def for_one_person(self, target: Target) -> list[Decoder]:
        """The net, fine-tuned; and a linear decoder, which learns more from very few samples.

        A saved result has none of its user's Keras objects, so they are never used for this.
        """
        from fmridecode.nets.heads import heads_of
        from fmridecode.nets.outputs import split_offset

        linear = LinearDecoder(target.discriminant, self.settings.class_weights)
        if not heads_of(split_offset(self.net)[0]):
            return [linear]
        usual = NeuralSettings().model_dump(include=_OF_MAIN_TRAINING)
        rate = FINE_TUNING_RATE * self.settings.learning_rate
        settings = self.settings.model_copy(update=usual | {"learning_rate": rate})
        start = self.net, target.outputs
        return [NeuralDecoder(settings, pretrained=lambda: start, like=[self.chosen]), linear]

    def from_scratch(self) -> Self:
        """The net of `--from-model` with new weights, all of which are trained."""
        settings = self.settings.model_copy(update={"freeze": "none", "fine_tune_epochs": 0})
        builder = self.builder
        if self.pretrained is not None and settings.model == TRANSFERRED:
            import_keras()
            from fmridecode.decoders.neural.new_nets import blank_copy

            builder = partial(blank_copy, self.pretrained()[0])
        return replace(self, settings=settings, builder=builder, pretrained=None)

    def untrained(self) -> Decoder | None:
        from fmridecode.decoders.neural.linear_path import has_linear_path
        from fmridecode.decoders.neural.untrained import UntrainedDecoder
        from fmridecode.nets.heads import has_body
        from fmridecode.nets.outputs import split_offset

        if self.settings.model == TRANSFERRED or not has_body(split_offset(self.net)[0]):
            return None
        is_blended = has_linear_path(self.net)
        return UntrainedDecoder(self.settings, self.builder, keeps_linear_path=is_blended)

    def features(self, samples: Samples) -> Array:
        from fmridecode.decoders.neural.inference import outputs_of
        from fmridecode.nets.heads import body_of
        from fmridecode.nets.outputs import split_offset

        with self._advice():
            body = body_of(split_offset(self.net)[0], "`embed`")
            return outputs_of(body, samples, self.settings, np.float32)

    def predict(self, samples: Samples) -> Array:
        """In 2D, average slices' log-probabilities, so that blank ones do not drown the rest."""
        from fmridecode.decoders.neural.inference import outputs_of
        from fmridecode.nets.outputs import class_scores, split_offset

        net, offset = split_offset(self.net)
        with self._advice():
            return offset + outputs_of(class_scores(net), samples, self.settings)

    def window_scorer(self, space: Space, target: Target) -> Callable[[Array], Array]:
        from fmridecode.decoders.neural.inference import window_scorer

        return window_scorer(self.net, space, self.settings.cnn)

    def linear_form(self, space: Space, target: Target) -> tuple[Array, Array] | None:
        from fmridecode.decoders.neural.attribution import tangent_at_zero
        from fmridecode.nets.heads import has_body
        from fmridecode.nets.outputs import split_offset

        if has_body(split_offset(self.net)[0]):
            return None
        return tangent_at_zero(self.net, space, self.settings.cnn)

    def paths(self, samples: Samples) -> dict[str, Array]:
        from fmridecode.decoders.neural.linear_path import PATHS, has_linear_path, path_scores
        from fmridecode.nets.outputs import target_scale

        # After a user's own `fit`, the linear path is still 0.
        if not (
            has_linear_path(self.net) and self.net.get_layer("discriminant").get_weights()[0].any()
        ):
            return {}
        centre, spread = target_scale(self.net)
        with self._advice():
            standard = path_scores(self.net, samples, self.settings)
        return {
            name: centre + spread * scores for name, scores in zip(PATHS, standard, strict=True)
        }

    def patterns(self, samples: Samples) -> Patterns:
        """Integrated gradients, given classes to compare and an input that is on the brain."""
        linear = traits_of(self.settings.model).is_linear
        if linear or len(samples.target.outputs) == 1 or samples is not samples.brain:
            return super().patterns(samples)
        from fmridecode.decoders.neural.attribution import integrated_gradients

        with self._advice():
            return integrated_gradients(self.net, samples, self.settings)

    def shuffled_scores(self, samples: Samples, seeds: range) -> list[Array] | None:
        from fmridecode.decoders.neural.inference import shuffled_outputs
        from fmridecode.nets.outputs import class_scores, split_offset

        with self._advice():
            net = class_scores(split_offset(self.net)[0])
            return shuffled_outputs(net, samples, self.settings, seeds)

    def save(self, folder: Path) -> Path:
        from fmridecode.nets.saving import save_model

        save_model(self.net, folder / MODEL_FILE)
        return folder / MODEL_FILE

    @classmethod
    def load(cls, folder: Path, settings: Any) -> Self:
        from fmridecode.nets.saving import load_model

        return replace(cls.of(settings), net=load_model(folder / MODEL_FILE))

    @contextmanager
    def _advice(self) -> Iterator[None]:
        """One message for the three frameworks' errors when a device's memory runs out."""
        try:
            yield
        except Exception as error:
            is_ours, size = isinstance(error, FmridecodeError), self.settings.batch_size
            if is_ours or not _EXHAUSTED.search(f"{type(error).__name__} {error}"):
                raise
            smaller = f"Lower --batch-size to {size // 2}, or use" if size > 1 else "Use"
            raise TrainingError(
                f"The device ran out of memory on a batch of {size}. {smaller} a coarser "
                "--resolution or a smaller --width. On a shared GPU, check what else is using it."
            ) from None
