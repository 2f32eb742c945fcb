"""The public members of the public classes. The reference shows them, and tests check them."""

import dataclasses

# What only the package's own layers call.
_OF_RESULTS = {
    *("read", "legacy", "metrics_class", "record_class", "record_file", "feature_spaces"),
    *("has_table", "table", "title", "table_title", "template", "verdict", "test_details"),
    *("cautions", "remarks", "score_table", "table_note", "exhibits", "methods", "page_values"),
    *("write_report", "space", "anatomy", "study_name", "correction"),
    *("varied_sentences", "varied_exhibits", "varied_methods"),
}
# What scikit-learn adds to its estimators, and documents itself.
_ROUTING = {"set_fit_request", "set_score_request"}
INTERNAL = {
    "Classifier": _ROUTING,
    "Regressor": _ROUTING,
    "Decoding": {"has_episodes"},
    "Flow": {"augmentation_key", "batch_ids", "endless", "stream"},
    "LoadedRun": {"of", "voxel_source", "series"},
    "LocalResult": _OF_RESULTS - {"space"}
    | {"noun", "has_group_scores", "is_of_group", "is_significant", "adjacency_text"},
    "RsaResult": _OF_RESULTS - {"space"} | {"score_label", "summary", "noun", "has_group"},
    "GroupResult": _OF_RESULTS | {"question"},
    "Result": _OF_RESULTS
    | {
        "of",
        "decoder",
        "delay_s",
        "unseen_by",
        "target",
        "exchangeability",
        "training_mean",
        "direction",
        "has_learned",
        "most_persistence",
        "background",
        "transforms",
        "training_images",
    },
    "Stream": {"lacking"},
    "Study": {
        *("contents", "make_split", "private_files", "recut", "relatives", "restated", "samples"),
        *("sides", "space", "take", "target", "under", "with_plan", "with_windows"),
        *("checksums", "exchangeability", "event_spans_s", "check_samples_apart"),
        "check_volumes_apart",
    },
    "Window": {"leeway"},
}


def public_members(name: str, kind: type) -> set[str]:
    own = [base for base in kind.__mro__ if base.__module__.startswith("fmridecode")]
    names = {member for base in own for member in vars(base)} - {"model_config"}
    names |= {f.name for f in dataclasses.fields(kind)} if dataclasses.is_dataclass(kind) else set()
    return {member for member in names - INTERNAL.get(name, set()) if not member.startswith("_")}
