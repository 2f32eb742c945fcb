"""AFNI's attributes of a dataset: in its `.HEAD`, or in an extension of its NIfTI header."""

from __future__ import annotations

import gzip
import io
import re
from pathlib import Path
from xml.etree import ElementTree

from nibabel.brikhead import parse_AFNI_header

from fmridecode._runtime.text import read_text
from fmridecode.sources.images.checks import parsing
from fmridecode.sources.images.volumes import read_header

_NIFTI = (".nii", ".nii.gz")
_HEADER_BYTES, _AFNI_EXTENSION = 348, 4


def may_have_attributes(path: Path) -> bool:
    """From the name and the first bytes, which costs far less than opening the image."""
    if not path.name.endswith(_NIFTI):
        return path.suffix == ".HEAD"
    try:
        with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as stream:
            start = stream.read(_HEADER_BYTES + 1)
    except (OSError, EOFError):
        return False
    return start[_HEADER_BYTES - 4 :] == b"n+1\0\1"


def attributes(path: Path) -> dict[str, str]:
    """Those that are text, such as `BRICK_LABS` and `HISTORY_NOTE`."""
    with parsing(path, "an AFNI dataset"):
        if path.suffix == ".HEAD":
            parsed = parse_AFNI_header(io.StringIO(read_text(path)))
            return {name: value for name, value in parsed.items() if isinstance(value, str)}
        for extension in getattr(read_header(path).image.header, "extensions", ()):
            if extension.get_code() == _AFNI_EXTENSION:
                root = ElementTree.fromstring(extension.content.rstrip(b"\0").decode("latin-1"))
                return {
                    # A long text is split into several quoted pieces.
                    element.get("atr_name", ""): re.sub(r'^"|"\s+"|"$', "", text.strip())
                    for element in root.iter("AFNI_atr")
                    if (text := element.text)
                }
    return {}


def least_squares_twin(bucket: Path) -> Path:
    """3dDeconvolve's bucket of the same model as one of 3dREMLfit's. Any other is its own."""
    return bucket.with_name(bucket.name.replace("_REML", ""))


def brick_labels(of_dataset: dict[str, str]) -> list[str]:
    return of_dataset["BRICK_LABS"].rstrip("~").split("~") if "BRICK_LABS" in of_dataset else []
