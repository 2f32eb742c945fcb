"""What to simulate: the study's size, each task's timing, and where each condition responds."""

from __future__ import annotations

import hashlib
from typing import Any

import numpy as np

from fmridecode.config.loading import checked
from fmridecode.config.presets import HCP_TR_S, hcp_tasks, presets
from fmridecode.config.simulation import SimulationSettings
from fmridecode.errors import InputError
from fmridecode.records import Event

# Raise this when the same design would give other files, so that cached studies are made again.
_VERSION = 3
N_VOLUMES = {
    "motor": 284, "wm": 405, "emotion": 176, "language": 316,
    "relational": 232, "social": 274, "gambling": 253,
}  # fmt: skip
_CUE_S = 3.0
_BLOCK_S = {
    "motor": 12.0, "wm": 27.5, "emotion": 18.0,
    "relational": 16.0, "social": 23.0, "gambling": 28.0,
}  # fmt: skip
# The blocks of HCP's LR and RL runs, as condition:onset. LANGUAGE is paced by the subject, so its
# blocks are one subject's, each with its own duration.
_BLOCKS = {
    "motor": (
        "rh:11 lf:26.1 t:41.3 rf:56.4 lh:71.5 t:101.6 lf:116.8 rh:131.9 lh:162 rf:177.1",
        "lh:11 rf:26.1 t:56.3 lf:71.4 rh:86.5 lh:116.6 t:131.8 rf:146.9 rh:162 lf:177.1",
    ),
    "wm": (
        "2bk_tools:8 0bk_body:36.1 2bk_faces:79.2 0bk_tools:107.4 "
        "2bk_body:150.5 2bk_places:178.6 0bk_faces:221.8 0bk_places:250",
        "2bk_body:8 0bk_faces:36.2 2bk_tools:79.4 0bk_body:107.5 "
        "0bk_places:150.5 2bk_faces:178.7 0bk_tools:221.9 2bk_places:250",
    ),
    "emotion": (
        "neut:11 fear:32.1 neut:53.1 fear:74.2 neut:95.3 fear:116.3",
        "neut:11 fear:32.1 neut:53.1 fear:74.2 neut:95.3 fear:116.4",
    ),
    "language": (
        "story:0.2:28.3 math:30.1:12.2 math:42.6:12.3 story:56.5:27.1 math:85.2:12.7 "
        "math:98.1:12.5 story:112.3:26.1 math:139.9:11.8 math:152:12.5 math:164.9:9.8 "
        "math:174.9:12.2 story:188.7:29.3 math:219.6:12.6",
        "story:0.2:25.8 math:27.6:12.7 math:40.6:12.5 math:53.3:12.6 story:67.5:24.9 "
        "story:92.6:23.9 story:116.8:21.4 math:139.7:12.4 math:152.4:12.5 math:165.2:12.9 "
        "math:179.7:12.9 math:192.9:12.9 math:206:12.4 math:218.7:12.8",
    ),
    "relational": (
        "relation:8 match:26.5 relation:61 match:79.4 match:113.9 relation:132.5",
        "match:8 relation:26.7 relation:61.1 match:79.6 match:114.2 relation:132.9",
    ),
    "social": (
        "mental:8.2 mental:46 rnd:84 mental:122.1 rnd:160.1",
        "mental:8.2 rnd:46 rnd:84 mental:122.1 rnd:160.1",
    ),
    "gambling": (
        "loss:8.1 win:51.9 loss:95.8 win:139.7",
        "win:8.1 loss:52 loss:95.9 win:139.7",
    ),
}
# A rapid design's continuous variable: an events column, and the region that follows it.
RATING = "rating"
_TRIAL_S = 1.0
_TRIAL_GAPS_S = (2.0, 5.0)

Place = tuple[float, float, float]


def _both(x: float, y: float, z: float) -> list[Place]:
    return [(-x, y, z), (x, y, z)]


_PICTURES: dict[str, list[Place]] = {
    "body": _both(48, -72, 4),
    "faces": _both(40, -52, -18),
    "places": _both(26, -44, -8),
    "tools": [(-52, -60, -6), (-40, -42, 44)],
}
# Centres in MNI millimetres, where x grows to the right. A limb answers in the opposite hemisphere.
REGIONS: dict[str, list[Place]] = {
    "lh": [(38, -22, 56)],
    "rh": [(-38, -22, 56)],
    "lf": [(8, -28, 66)],
    "rf": [(-8, -28, 66)],
    "t": _both(56, -8, 30),
    "cue": [(0, -86, 2)],
    **{f"0bk_{kind}": places for kind, places in _PICTURES.items()},
    **{f"2bk_{kind}": places + _both(42, 28, 30) for kind, places in _PICTURES.items()},
    "fear": _both(22, -4, -18),
    "neut": _both(30, -86, 14),
    "story": _both(54, 2, -18),
    "math": _both(36, -54, 46),
    "relation": _both(36, 52, 4),
    "match": _both(18, -92, -6),
    "mental": _both(54, -52, 22),
    "rnd": _both(14, -76, 32),
    "win": _both(12, 10, -6),
    "loss": _both(36, 20, -2),
    RATING: [(0, 46, -8)],
}


class SimulatedStudy(SimulationSettings):
    @classmethod
    def of(cls, **values: Any) -> SimulatedStudy:
        design = checked(cls, {name: value for name, value in values.items() if value is not None})
        design.tasks  # noqa: B018  # refuses an unknown task
        if design.signal == "coupling" and design.timing == "rapid":
            raise InputError("Coupling needs events of several volumes. Use --timing blocks.")
        if design.timing == "rapid" or design.space == "fsaverage":
            if design.layout == "hcp" and "layout" in design.model_fields_set:
                raise InputError("HCP's layout has no GIFTI and no ratings. Use --layout bids.")
            return design.model_copy(update={"layout": "bids"})
        return design

    @property
    def tasks(self) -> list[str]:
        return hcp_tasks([task.strip() for task in self.task.split(",")])

    @property
    def conditions(self) -> list[str]:
        """The classes of all its tasks."""
        return [name for task in self.tasks for name in presets()[task].conditions]

    @property
    def key(self) -> str:
        digest = hashlib.sha256(f"{_VERSION}{self.model_dump_json()}".encode()).hexdigest()
        return f"{'-'.join(self.tasks[:2])}-{digest[:10]}"


def events_of(task: str, direction: str, shuffle: np.random.Generator | None) -> list[Event]:
    blocks = [block.split(":") for block in _BLOCKS[task][direction == "RL"].split()]
    order = [name for name, *_ in blocks]
    if shuffle is not None:
        shuffle.shuffle(order)
    events = [
        Event(float(onset), float(own[0]) if own else _BLOCK_S[task], name)
        for name, (_, onset, *own) in zip(order, blocks, strict=True)
    ]
    if task == "motor":
        events += [Event(round(event.onset_s - _CUE_S, 1), _CUE_S, "cue") for event in events]
    return events


def rapid_events(task: str, random: np.random.Generator) -> list[Event]:
    """Jittered trials of the task's conditions in random order, each rated from 1 to 9."""
    onsets = 6 + np.cumsum(random.uniform(*_TRIAL_GAPS_S, N_VOLUMES[task]))
    onsets = onsets[onsets < N_VOLUMES[task] * HCP_TR_S - 15].round(1).tolist()
    order = random.permutation(np.resize(presets()[task].conditions, len(onsets))).tolist()
    return [
        Event(onset, _TRIAL_S, name, {RATING: f"{random.uniform(1, 9):.1f}"})
        for onset, name in zip(onsets, order, strict=True)
    ]
