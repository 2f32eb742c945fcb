"""Choosing the framework that Keras computes with, and importing both without their chatter."""

from __future__ import annotations

import ctypes
import importlib
import os
import platform
import sys
import tempfile
import threading
from functools import cache
from importlib.util import find_spec

from fmridecode._runtime.progress import log
from fmridecode.errors import InputError

# TensorFlow is not installed where it has no wheels.
_BACKENDS = ("tensorflow", "jax", "torch")
# mallopt's M_TRIM_THRESHOLD, M_TOP_PAD and M_MMAP_THRESHOLD.
_MALLOC_OPTIONS = {-1: 2**28, -2: 2**26, -3: 2**25}
# Set by the command line, whose process serves one job and ends.
runs_one_job = threading.Event()


def prefer_onednn() -> None:
    """Have TensorFlow use oneDNN's kernels, if this process will train no other net.

    It leaves them off without AVX-512. There they speed up products of matrices, but some 3D
    convolutions take several times as long, and the choice is fixed once TensorFlow is imported.
    """
    if runs_one_job.is_set() and sys.platform == "linux" and platform.machine() == "x86_64":
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")


def _keep_freed_memory() -> None:
    """Have glibc reuse a step's tensors, if this process serves one job.

    By default it hands them back to the system, which then clears every page for the next step.
    """
    if runs_one_job.is_set() and platform.libc_ver()[0] == "glibc":
        for option, n_bytes in _MALLOC_OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, n_bytes)


def prepare_backend() -> None:
    """Set what a framework reads as it starts."""
    # Left alone, TensorFlow and JAX reserve most of every GPU's memory at once.
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if "keras" in sys.modules:
        return
    chosen = os.environ.get("KERAS_BACKEND")
    if chosen in _BACKENDS and not find_spec(chosen):
        raise InputError(
            f"KERAS_BACKEND is {chosen}, which is not installed. Unset it, or run: "
            f"pip install {chosen}"
        )
    if not chosen and not find_spec("tensorflow"):
        if not (installed := next(filter(find_spec, _BACKENDS), None)):
            raise InputError(
                "A net needs TensorFlow, JAX or PyTorch, and none is installed. Run `pip install "
                "jax` or `pip install torch`, or use a classical decoder, such as --model lda."
            )
        os.environ["KERAS_BACKEND"] = installed


@cache
def import_keras() -> None:
    """Some of the chatter ignores every setting, so it is caught, and shown only on a failure.

    A user's own earlier import of Keras has neither looked for GPUs nor quietened the logger.
    """
    prepare_backend()
    _keep_freed_memory()
    log.info("Importing Keras, which takes several seconds.")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    sys.stderr.flush()
    saved = os.dup(2)
    with tempfile.TemporaryFile() as caught:
        os.dup2(caught.fileno(), 2)
        try:
            keras = importlib.import_module("keras")
            if keras.backend.backend() == "tensorflow":
                tf = importlib.import_module("tensorflow")
                tf.get_logger().setLevel("ERROR")
                tf.config.list_physical_devices()  # the search for GPUs has chatter of its own
            else:
                _do_without_tensorflow()
        except BaseException:
            caught.seek(0)
            os.write(saved, caught.read())
            raise
        finally:
            os.dup2(saved, 2)
            os.close(saved)


def require_tensorflow(strategy: str) -> None:
    """Until Keras is imported, only the environment tells of its backend."""
    prepare_backend()
    keras = sys.modules.get("keras")
    name = keras.backend.backend() if keras else os.environ.get("KERAS_BACKEND") or "tensorflow"
    if name != "tensorflow":
        raise InputError(
            f"--strategy {strategy} needs TensorFlow, and Keras's backend is {name}. Set "
            "KERAS_BACKEND=tensorflow, or drop the strategy; --fold K spreads the folds over jobs."
        )


def _do_without_tensorflow() -> None:
    """Under any backend Keras imports TensorFlow once, to learn whether it is installed."""
    if "tensorflow" not in sys.modules:
        sys.modules["tensorflow"] = None  # type: ignore[assignment]  # None makes import fail
        try:
            importlib.import_module("keras.src.utils.module_utils").tensorflow.available  # noqa: B018
        finally:
            del sys.modules["tensorflow"]
