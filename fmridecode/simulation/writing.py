"""Writing a simulated study in HCP or BIDS layout."""

from __future__ import annotations

import itertools
import threading
from pathlib import Path

import nibabel as nib
import numpy as np
from isal import igzip

from fmridecode._runtime import resources
from fmridecode._runtime.files import write_json, write_tsv
from fmridecode._runtime.outputs import replacing
from fmridecode._runtime.progress import progress
from fmridecode._runtime.threads import one_blas_thread, ordered_map
from fmridecode.config.presets import HCP_TR_S
from fmridecode.records import Array, Event, Grid
from fmridecode.simulation.anatomy import anatomy
from fmridecode.simulation.brain import Scan
from fmridecode.simulation.cortex import Cortex, cortex
from fmridecode.simulation.design import N_VOLUMES, RATING, SimulatedStudy, events_of, rapid_events
from fmridecode.simulation.signals import SIGNALS
from fmridecode.sources.confounds.motion import MOTION, displacement_mm
from fmridecode.sources.images import gifti
from fmridecode.sources.images.volumes import SIMULATED_MARK
from fmridecode.sources.layouts.hcp import DIRECTIONS, RESULTS
from fmridecode.spaces.surface import SurfaceSpace

RECORD = "simulation.json"
# What an earlier simulation of another size or layout may have left, and would join the new one.
_UNLISTED = ("9?????/**/*", "sub-*/**/*", "truth/*", "derivatives/truth/*", "task-*_bold.json")


def simulate(design: SimulatedStudy, folder: Path, threads: int | None = None) -> None:
    runs = list(itertools.product(range(design.subjects), design.tasks, DIRECTIONS))
    stop = threading.Event()
    with (
        replacing(folder, "simulation", unlisted=_UNLISTED) as root,
        one_blas_thread(),
        progress("Simulating runs", len(runs)) as advance,
    ):
        write_json(root / RECORD, {"simulated": True, **design.model_dump()})
        _write_truth(design, root / ("truth" if design.layout == "hcp" else "derivatives/truth"))
        if design.layout == "bids":
            _write_bids_top(design, root)
        threads = threads or resources.default_threads()
        done = ordered_map(lambda run: _write_run(design, root, *run, stop), runs, threads)
        try:
            for _ in done:
                advance()
        finally:
            stop.set()
            done.close()


def _write_run(
    design: SimulatedStudy,
    root: Path,
    subject: int,
    task: str,
    direction: str,
    stop: threading.Event,
) -> None:
    number = DIRECTIONS.index(direction) + 1
    random = np.random.default_rng([design.seed, subject, list(N_VOLUMES).index(task), number])
    if design.timing == "rapid":
        events = rapid_events(task, random)
    else:
        events = events_of(task, direction, random if design.order == "random" else None)
    scan = Scan(design, subject, events, N_VOLUMES[task], random)
    blocks = itertools.takewhile(lambda _: not stop.is_set(), scan.blocks())
    if design.layout == "hcp":
        name = str(900001 + subject)
        folder = root / name / RESULTS / f"tfMRI_{task.upper()}_{direction}"
        bold = write_hcp_text(folder, events, scan.motion)
        surface = f"{folder.name}_Atlas_MSMAll"
        mesh = f"MNINonLinear/fsaverage_LR32k/{name}.{{}}.midthickness_MSMAll.32k_fs_LR.surf.gii"
    else:
        name, space = f"sub-{subject + 1:02d}", design.space.replace("fslr", "fsLR")
        stem = f"{name}_task-{task}_run-{number}"
        bold = _write_bids_text(root / name / "func", stem, events, scan.motion)
        hemisphere = "_hemi-{}" if space == "fsaverage" else ""
        surface = f"{stem}{hemisphere}_space-{space}_bold"
        mesh = f"anat/{name}_hemi-{{}}_space-{space}_midthickness.surf.gii"
    if design.space == "volume":
        grid = anatomy(design.resolution, design.orientation).grid
        with igzip.GzipFile(bold, "wb", compresslevel=1, mtime=0) as stream:
            stream.write(nifti_header(grid, N_VOLUMES[task], np.int16))
            for block in blocks:
                stream.write(block.data)
        return
    sheet, volumes = _cortex(design), itertools.chain.from_iterable(blocks)
    write_surface_run(sheet.space, np.array(list(map(sheet.sample, volumes))), bold.parent, surface)
    if (task, number) == (design.tasks[0], 1):
        _write_meshes(sheet.space, root / name, mesh)


def _cortex(design: SimulatedStudy) -> Cortex:
    return cortex(design.resolution, design.orientation, design.space == "fsaverage")


def _write_truth(design: SimulatedStudy, folder: Path) -> None:
    folder.mkdir(parents=True)
    head = anatomy(design.resolution, design.orientation)
    signals = dict.fromkeys(design.conditions, design.signal)
    if design.timing == "rapid":
        signals[RATING] = "amplitude"
    for name, signal in signals.items():
        values = SIGNALS[signal].truth(design, head, name) * np.float32(design.effect)
        if design.space == "volume":
            image = nib.Nifti1Image(values.reshape(head.grid.shape, order="F"), head.grid.affine)
            image.to_filename(folder / f"{name}.nii.gz")
        else:
            sheet = _cortex(design)
            sheet.space.save_map(
                sheet.sample(values), folder / (name + sheet.space.map_suffix), name
            )


def write_surface_run(space: SurfaceSpace, rows: Array, folder: Path, stem: str) -> None:
    """Marked as simulated. For GIFTI, the stem has a `{}` for the hemisphere's letter."""
    mark = {"Description": SIMULATED_MARK.decode()}
    if not space.axis.gifti:
        times = nib.cifti2.SeriesAxis(0, HCP_TR_S, len(rows))
        cifti = space.cifti_image(rows, times, "ConnDenseSeries")
        cifti.header.matrix.metadata = nib.cifti2.Cifti2MetaData(mark)
        cifti.to_filename(folder / f"{stem}.dtseries.nii")
        return
    for structure, columns in space.axis.parts():
        image = gifti.image_of(structure.name, rows[:, columns], "time series")
        image.meta.update(mark)
        image.to_filename(folder / f"{stem.format(gifti.SPELLINGS[structure.name][1])}.func.gii")


def _write_meshes(space: SurfaceSpace, folder: Path, pattern: str) -> None:
    for name, mesh in space.meshes.items():
        image = gifti.image_of(name, [mesh.vertices], "pointset")
        image.add_gifti_data_array(nib.gifti.GiftiDataArray(mesh.triangles, "triangle"))
        path = folder / pattern.format(gifti.SPELLINGS[name][1])
        path.parent.mkdir(exist_ok=True)
        image.to_filename(path)


def nifti_header(grid: Grid, n_volumes: int, dtype: type) -> bytes:
    """What comes before the voxels in a NIfTI file, which is marked as simulated."""
    header = nib.Nifti1Header(endianness="<")
    header.set_data_shape((*grid.shape, n_volumes))
    header.set_data_dtype(dtype)
    header.set_sform(grid.affine, "mni")
    header.set_qform(grid.affine, "mni")
    header.set_zooms((*grid.voxel_mm, HCP_TR_S))
    header.set_xyzt_units("mm", "sec")
    header["descrip"], header["vox_offset"] = SIMULATED_MARK, 352
    return bytes(header.binaryblock) + bytes(4)


def write_hcp_text(folder: Path, events: list[Event], motion: Array) -> Path:
    (folder / "EVs").mkdir(parents=True)
    for condition in {event.condition for event in events}:
        rows = [(e.onset_s, e.duration_s, 1) for e in events if e.condition == condition]
        np.savetxt(folder / "EVs" / f"{condition}.txt", rows, "%g", "\t")
    six = np.hstack([motion[:, :3], np.degrees(motion[:, 3:])])
    twelve = np.hstack([six, np.diff(six, axis=0, prepend=six[:1])])
    np.savetxt(folder / "Movement_Regressors.txt", twelve, "%10.6f")
    return folder / f"{folder.name}.nii.gz"


def _write_bids_text(folder: Path, stem: str, events: list[Event], motion: Array) -> Path:
    # BIDS has no preset to set the cue aside, so it is left out.
    kept = [event for event in events if event.condition != "cue"]
    rows = sorted((e.onset_s, e.duration_s, e.condition, *e.columns.values()) for e in kept)
    header = ("onset", "duration", "trial_type", *kept[0].columns)
    write_tsv(folder / f"{stem}_events.tsv", header, rows)
    table = np.column_stack([motion, displacement_mm(motion)])
    table[0, -1] = np.nan
    columns = (*MOTION, "framewise_displacement")
    write_tsv(folder / f"{stem}_desc-confounds_timeseries.tsv", columns, table.tolist())
    return folder / f"{stem}_bold.nii.gz"


def _write_bids_top(design: SimulatedStudy, root: Path) -> None:
    about = {"Name": "Simulated by fmridecode", "BIDSVersion": "1.9.0"}
    write_json(root / "dataset_description.json", about)
    (root / ".bidsignore").write_text(f"{RECORD}\n*_timeseries.tsv\n")
    for task in design.tasks:
        write_json(root / f"task-{task}_bold.json", {"TaskName": task, "RepetitionTime": HCP_TR_S})
