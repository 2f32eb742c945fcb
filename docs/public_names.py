"""The public members of the public classes. The reference shows them, and tests check them."""

import dataclasses

# What only the package's own layers call.
INTERNAL = {
    "Flow": {"batch_ids", "endless", "stream"},
    "LoadedRun": {"of", "voxel_source", "series"},
    "Result": {"decoder", "delay_s", "has_x_fastest", "unseen_by", "space", "target"},
    "Study": {
        *("contents", "make_split", "private_files", "recut", "relatives", "restated", "samples"),
        *("sides", "space", "take", "target", "under", "with_windows"),
    },
    "Window": {"leeway"},
}


def public_members(name: str, kind: type) -> set[str]:
    own = [base for base in kind.__mro__ if base.__module__.startswith("fmridecode")]
    names = {member for base in own for member in vars(base)} - {"model_config"}
    names |= {f.name for f in dataclasses.fields(kind)} if dataclasses.is_dataclass(kind) else set()
    return {member for member in names - INTERNAL.get(name, set()) if not member.startswith("_")}
