"""tensorpack's `DataFlow`, imported without its side effects.

Left alone, `import tensorpack` loads TensorFlow, prints, and changes TensorFlow's environment
variables, none of which its dataflow half needs. A program that wants tensorpack's trainers too
imports tensorpack before fmridecode.
"""

from __future__ import annotations

import contextlib
import io
import os
import sys
from collections.abc import Iterator

_HIDDEN = ("tensorflow", "cv2")


@contextlib.contextmanager
def _contained() -> Iterator[None]:
    environment = dict(os.environ)
    loaded = {name: sys.modules[name] for name in _HIDDEN if name in sys.modules}
    sys.modules.update(dict.fromkeys(_HIDDEN))  # type: ignore[arg-type]  # None makes import fail
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            yield
    finally:
        for name in _HIDDEN:
            del sys.modules[name]
        sys.modules.update(loaded)
        for name in os.environ.keys() - environment.keys():
            del os.environ[name]
        os.environ.update(environment)


with _contained():
    from tensorpack.dataflow import DataFlow

__all__ = ["DataFlow"]
