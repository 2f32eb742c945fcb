"""Saving models, and loading them without running any code that came with them."""

from __future__ import annotations

import json
import shutil
import zipfile
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import keras
from natsort import natsort_key

from fmridecode._runtime.files import atomic
from fmridecode._runtime.text import require_content
from fmridecode.errors import InputError

_RUNS_CODE = {"Lambda", "__lambda__", "TorchModuleWrapper", "TFSMLayer", "JaxLayer", "FlaxLayer"}
_KERAS_PARTS = (
    "layers", "models", "activations", "initializers", "regularizers", "constraints", "ops",
    "dtype_policies",
)  # fmt: skip
_MEMBERS = {"config.json", "metadata.json", "model.weights.h5"}
_MOST_CONFIG_BYTES = 2**26
# Options that came after Keras 3.9, at the values that turn them off.
_UNUSED = {
    "input_axes": None,
    "output_axes": None,
    "quantization_config": None,
    "renorm": False,
    "renorm_clipping": None,
    "renorm_momentum": 0.99,
}


def save_model(model: keras.Model, path: Path) -> None:
    with atomic(path) as scratch:
        model.save(scratch)


def load_model(path: Path) -> keras.Model:
    require_content(path)
    later = None
    try:
        with zipfile.ZipFile(path) as archive, ExitStack() as stack:
            # Keras would also accept weights as an npz file, which can hold a pickle.
            if set(archive.namelist()) != _MEMBERS:
                raise ValueError(f"it should hold just {', '.join(sorted(_MEMBERS))}")
            with archive.open("config.json") as stream:
                config = json.loads(stream.read(_MOST_CONFIG_BYTES))
            if config["class_name"] != "Functional":
                raise ValueError("it does not hold a model")
            check_config({**config, "compile_config": None}, path)  # which is not loaded
            readable = path
            if later := _later_release(archive):
                scratch = Path(stack.enter_context(TemporaryDirectory(prefix="fmridecode-")))
                readable = _copy_for_this_release(archive, config, scratch / "model.keras")
            return keras.saving.load_model(readable, compile=False, safe_mode=True)
    except InputError:
        raise
    except Exception as error:  # zipfile, json, h5py and Keras each have their own
        if isinstance(cause := _first_cause(error), InputError):
            raise InputError(f"{path}: {cause}") from None
        reason = str(error).partition("\n")[0][:200]
        if later:
            raise InputError(
                f"{path} was saved by Keras {later}, and Keras {keras.__version__} cannot read it: "
                f"{reason}. Upgrade Keras. If that fails too, it is damaged: copy the result again."
            ) from None
        raise InputError(f"{path} is damaged: {reason}. Copy the result again.") from None


def _first_cause(error: BaseException) -> BaseException:
    """Keras wraps what a layer raises as it is loaded, once for each level of the model."""
    return error if error.__context__ is None else _first_cause(error.__context__)


def check_config(node: Any, where: object) -> None:
    """Allow Keras's own layers and ours, and those that the user has registered in this process."""
    if isinstance(node, dict):
        if "class_name" in node and not _allowed(node):
            raise InputError(
                f"{where} holds a '{node.get('registered_name') or node['class_name']}', which "
                "would run code that is not Keras's or ours. Write it as a layer that is "
                "registered with keras.saving.register_keras_serializable; to load it, give "
                "--model FILE.py:FUNCTION."
            )
        node = list(node.values())
    if isinstance(node, list | tuple):
        for child in node:
            check_config(child, where)


def _allowed(node: dict[str, Any]) -> bool:
    name, module = str(node["class_name"]), str(node.get("module") or "")
    registered = node["config"] if name == "function" else node.get("registered_name")
    if name in _RUNS_CODE:
        return False
    if registered in keras.saving.get_custom_objects():
        return True
    if not module:
        return name.startswith("__")  # Keras's own notation for tensors, tuples and arrays
    words = module.replace("keras.src.", "keras.").split(".")
    if module == "keras":
        return name in ("DTypePolicy", "FloatDTypePolicy", "Sequential")
    return words[0] == "keras" and words[1] in _KERAS_PARTS


def _later_release(archive: zipfile.ZipFile) -> str | None:
    """The release that saved a model, if it is later than this one."""
    with archive.open("metadata.json") as stream:
        saved = str(json.loads(stream.read(2**16))["keras_version"])
    return saved if natsort_key(saved) > natsort_key(keras.__version__) else None


def _copy_for_this_release(archive: zipfile.ZipFile, config: Any, path: Path) -> Path:
    """A later Keras writes options that this one would refuse."""
    with zipfile.ZipFile(path, "w") as copy:
        copy.writestr("config.json", json.dumps(_without_unused(config)))
        for name in ("metadata.json", "model.weights.h5"):
            with archive.open(name) as source, copy.open(name, "w", force_zip64=True) as target:
                shutil.copyfileobj(source, target)
    return path


def _without_unused(node: Any) -> Any:
    if isinstance(node, list):
        return list(map(_without_unused, node))
    if not isinstance(node, dict):
        return node
    node = {key: _without_unused(value) for key, value in node.items()}
    # Our layers inherit the options of Keras's.
    is_known = str(node.get("module")).startswith(("keras", "fmridecode"))
    if is_known and isinstance(node.get("config"), dict):
        node["config"] = {k: v for k, v in node["config"].items() if (k, v) not in _UNUSED.items()}
    return node
