"""What a task and a result of `rsa` store."""

from __future__ import annotations

from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict

from fmridecode.results.records import Metrics


class RdmRecord(BaseModel):
    """One task's results for a block of places. An array that is not needed stays empty."""

    model_config = ConfigDict(arbitrary_types_allowed=True)

    rdms: np.ndarray[Any, Any] = np.empty(0)
    scores: np.ndarray[Any, Any] = np.empty(0)
    differences: np.ndarray[Any, Any] = np.empty(0)
    # (places × models, the truth and the permutations)
    null: np.ndarray[Any, Any] = np.empty(0)


class RsaTest(BaseModel):
    # "sign flips" or "permutations", and their number.
    kind: str
    n: int
    n_significant: int
    alpha: float


class RsaMetrics(Metrics):
    """metrics.json, which docs/formats.md explains."""

    # Each model's origin, by its name.
    models: dict[str, str]
    # The conditions, in the order in which they are drawn.
    order: list[str]
    # Each one's number of maps, betas or events.
    subjects: dict[str, int]
    skipped: dict[str, str]
    n_families: int
    # The subjects, by what their noise was estimated from.
    noise_from: dict[str, list[str]]
    n_neighbourhoods: int
    sizes: list[int]
    feature: str
    tested: str
    test: RsaTest | None
    comparison: RsaTest | None
    maps: dict[str, str] = {}
    # By their subjects, the files in rdms/ that hold the searchlights' RDMs.
    rdm_files: dict[str, str] = {}
