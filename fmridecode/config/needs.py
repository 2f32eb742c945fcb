"""What a setting needs in order to have any effect. Each setting declares its own."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Need:
    """`is_met` is given the job's settings, and whether its decoder is a net."""

    what: str
    is_met: Callable[[Any, bool], bool]


NET = Need("a net", lambda _, is_net: is_net)
RIDGE = Need("--model ridge", lambda job, _: job.model == "ridge")
LDA = Need("--model lda", lambda job, _: job.model == "lda")
CLASSES = Need("classes, and no --target", lambda job, _: job.target is None)
NET_OF_CLASSES = Need("a net and classes", lambda job, is_net: is_net and job.target is None)
EARLY_STOPPING = Need(
    "a net and a --validation-share", lambda job, is_net: is_net and job.validation_share > 0
)
PIECEWISE = Need(
    "a net with the piecewise schedule", lambda job, is_net: is_net and job.schedule == "piecewise"
)
DROPPING_RATE = Need(
    "a net with the piecewise or plateau schedule",
    lambda job, is_net: is_net and job.schedule in ("piecewise", "plateau"),
)
TRAINED_MODEL = Need("--from-model RESULT", lambda job, _: job.from_model is not None)
FROZEN_BODY = Need("--freeze body", lambda job, _: job.freeze == "body")
ONE_SPLIT = Need(
    "a single split, with no cross-validation",
    lambda job, _: not (job.folds or job.within or job.is_cross_decoding or job.split == "time"),
)
STRATEGY = Need(
    "a --strategy, such as mirrored or multi-worker",
    lambda job, _: job.strategy != "single" or job.workers == 1,
)
SPARK_STRATEGY = Need("--strategy spark", lambda job, _: job.strategy == "spark")
OPEN_PORTS = Need(
    "a net, and --strategy multi-worker, parameter-server or spark",
    lambda job, is_net: is_net and job.strategy not in ("single", "mirrored"),
)
FORGETTING = Need("--causal, with detrending", lambda job, _: job.causal and job.detrend)
CROSS_DECODING = Need("--train-on or --test-on", lambda job, _: job.is_cross_decoding)
TEST = Need("--permutations or --within", lambda job, _: bool(job.permutations or job.within))
SERVERS = Need("--from", lambda job, _: bool(job.servers))
CLUSTERS = Need("--correction cluster", lambda job, _: job.correction == "cluster")
ALIGNMENT_SAMPLES = Need("--hyperalign-on COLUMN=A", lambda job, _: bool(job.hyperalign_on))
HYPERALIGNMENT = Need("--hyperalign procrustes or srm", lambda job, _: job.hyperalign is not None)
SRM = Need("--hyperalign srm", lambda job, _: job.hyperalign == "srm")
