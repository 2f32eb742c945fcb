"""One message for the three frameworks' errors when a device's memory runs out."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager

from fmridecode.errors import FmridecodeError, TrainingError

# TensorFlow's and PyTorch's classes, and what JAX, Apple's MPS and remote workers put in a message.
_EXHAUSTED = re.compile(
    r"(?i)ResourceExhausted|OutOfMemory|RESOURCE_EXHAUSTED|out of memory|can't allocate memory"
)


@contextmanager
def batch_size_advice(batch_size: int) -> Iterator[None]:
    try:
        yield
    except FmridecodeError:
        raise
    except Exception as error:
        if not _EXHAUSTED.search(f"{type(error).__name__} {error}"):
            raise
        smaller = f"Lower --batch-size to {batch_size // 2}, or use" if batch_size > 1 else "Use"
        raise TrainingError(
            f"The device ran out of memory on a batch of {batch_size}. {smaller} a coarser "
            "--resolution or a smaller --width. On a shared GPU, check what else is using it."
        ) from None
