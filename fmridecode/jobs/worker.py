"""What each process of a distributed job runs. Its orders come as JSON on standard input."""

from __future__ import annotations

import json
import logging
import os
import signal
import sys
import traceback
from functools import lru_cache
from pathlib import Path
from typing import Any

from fmridecode._runtime.keras_import import import_keras, require_tensorflow
from fmridecode._runtime.processes import exit_with_parent
from fmridecode._runtime.progress import announced, log
from fmridecode._runtime.signals import Terminated, on_sigterm, terminate
from fmridecode.config.loading import validated
from fmridecode.config.settings import NeuralSettings
from fmridecode.errors import FmridecodeError, InputError, TrainingError
from fmridecode.jobs.devices import warn_of_unused_gpu
from fmridecode.jobs.fitted_folds import FittedFolds
from fmridecode.jobs.job import Job
from fmridecode.jobs.pretrained import open_for_training
from fmridecode.results.workspace import Workspace
from fmridecode.runner.distributed.cluster import from_tf_config
from fmridecode.runner.distributed.launching import RESUME_ADVICE, TERMINATED


def work(orders: dict[str, Any]) -> None:
    import_keras()
    require_tensorflow(orders["settings"]["strategy"])
    import tensorflow as tf

    from fmridecode.decoders.neural.loop import training_flow
    from fmridecode.runner.distributed import parameter_server, strategies

    settings = validated(orders["settings"])
    text = os.environ["TF_CONFIG"]
    member = from_tf_config(text, settings.strategy) if text != "{}" else None
    # The parent has said all there is to say about the data.
    log.setLevel(logging.ERROR)
    job = Job.of(open_for_training(settings))
    if member is None or member.role != "ps":
        job.study.prepare()
        job.cutting  # noqa: B018  # chooses the delays
    log.setLevel(logging.INFO if orders["verbose"] else logging.WARNING)
    if member is None:
        engine = strategies.mirrored(settings.workers)
    elif "ps" not in member.addresses:
        engine = strategies.multi_worker(member)
    elif member.is_chief:
        engine = parameter_server.Coordinator(member)
    else:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # the chief needs us for its last checkpoint
        warn_of_unused_gpu()
        neural = NeuralSettings(**settings.values(NeuralSettings))
        flow_of = lru_cache(1)(lambda fold: training_flow(job.training(fold).train, neural))
        return parameter_server.serve(member, flow_of)
    try:
        FittedFolds(job, Workspace(Path(orders["out"]))).fit_together(engine)
    except (tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.CancelledError) as error:
        raise TrainingError(
            f"Lost a worker of the cluster ({type(error).__name__}). {RESUME_ADVICE}"
        ) from None


def main() -> None:
    orders = json.loads(sys.stdin.readline())
    exit_with_parent()
    status = 0
    try:
        with announced(quiet=True), on_sigterm(terminate):
            work(orders)
    except Terminated:
        status = TERMINATED
    except Exception as error:
        known = isinstance(error, FmridecodeError)
        Path(orders["error_file"]).write_text(
            str(error) if known else traceback.format_exc(), "utf-8"
        )
        status = 2 if isinstance(error, InputError) else 1
    sys.stderr.flush()
    os._exit(status)  # TensorFlow's own shutdown waits for peers that may be gone


if __name__ == "__main__":
    main()
