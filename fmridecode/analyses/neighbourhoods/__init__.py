"""What `rois` and `searchlight` share: a decoder for each neighbourhood of features."""

from fmridecode.config.commands import RUNNING, STUDY
from fmridecode.config.panels import EVIDENCE, MODEL, Option

SHARED_OPTIONS = (
    STUDY,
    ("split", "folds", "train_on", "test_on", "within", "seed", "class_weights", "alignment"),
    Option("model", "NAME", "ridge, which is fast, or lda, svm or logistic.", "ridge", MODEL.title),
    Option(
        "alpha",
        "A",
        "Ridge's penalty, as in scikit-learn.",
        "from the data's scale, without labels",
        MODEL.title,
    ),
    RUNNING,
)


def permutations_option(default: str) -> Option:
    text = "Permute the labels this often. With 0, --within subject flips the subjects' signs."
    return Option("permutations", "N", text, default, EVIDENCE.title)
