"""What the questions about places share: neighbourhoods of features, and a decoder for each."""

from dataclasses import replace

from fmridecode.config.commands import RUNNING, STUDY
from fmridecode.config.panels import EVIDENCE, MODEL, Option
from fmridecode.config.settings import (
    OPTIONS,
    CorrectionSettings,
    PersonSettings,
    Settings,
    TransformSettings,
    VariationSettings,
)

# A decoder of the voxels outside the brain would take longer than all of the regions.
USUAL_CONTROLS = ["motion", "time"]
_MODELS = "ridge, lda, svm, logistic, correlation or gnb. Only ridge and untuned lda are fast."
# Of the decoders and their test. A question adds those of its study.
DECODING_OPTIONS = (
    ("split", "folds", "train_on", "test_on", "both_ways", "within", "seed", "class_weights"),
    ("metric", "permute_within", CorrectionSettings),
    replace(OPTIONS["controls"], default=",".join(USUAL_CONTROLS)),
    Option("model", "NAME", _MODELS, "ridge", MODEL.title),
    Option(
        "alpha",
        "A",
        "Ridge's penalty, as in scikit-learn.",
        "from the data's scale, without labels",
        MODEL.title,
    ),
    "shrinkage",
    TransformSettings,
    RUNNING,
)
SHARED_OPTIONS = (STUDY, DECODING_OPTIONS, PersonSettings, VariationSettings, "alignment")


def permutations_option(default: str) -> Option:
    text = "Permute the labels this often. With 0, --within subject flips the subjects' signs."
    return Option("permutations", "N", text, default, EVIDENCE.title)


def can_batch(settings: Settings) -> bool:
    """Whether neighbourhoods can be fitted together, as they cannot with a step for each person."""
    return not (settings.calibrate or settings.hyperalign)


def is_batched_ridge(settings: Settings) -> bool:
    return settings.model == "ridge" and can_batch(settings)
