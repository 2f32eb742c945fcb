"""First levels as SPM, FEAT and AFNI write them, with maps of 60 voxels."""

from pathlib import Path

import h5py
import nibabel as nib
import numpy as np
from scipy.io import savemat

from tests.support.studies import AFFINE, SHAPE, write_image, write_table

CONDITIONS = ("face", "house")
PATTERNS = {name: np.random.default_rng(n).normal(size=SHAPE) for n, name in enumerate(CONDITIONS)}
BRAIN = np.ones(SHAPE, bool)
BRAIN[0] = False


def beta(name, *seed, outside=0.0):
    """The pattern of the condition that the name holds, in noise."""
    random = np.random.default_rng([*f"{name} {seed}".encode()])
    pattern = sum(own for key, own in PATTERNS.items() if key in name)
    return np.where(BRAIN, 0.4 * pattern + random.normal(size=SHAPE), outside).astype("f4")


def spm_columns(n_runs=3, conditions=CONDITIONS, bases=2):
    """Each condition's basis functions, a modulator of the first, motion, and the constants."""
    names = []
    for run in range(1, n_runs + 1):
        regressors = (conditions[0], f"{conditions[0]}xrt^1", *conditions[1:])
        names += [f"Sn({run}) {c}*bf({b + 1})" for c in regressors for b in range(bases)]
        names += [f"Sn({run}) R{k}" for k in (1, 2)]
    return names + [f"Sn({run}) constant" for run in range(1, n_runs + 1)]


def write_spm(folder, columns=None, contrasts=(), basis="hrf (with time derivative)", **more):
    """A contrast is its name, `T` or `F`, and the weights by the columns' names."""
    (folder := Path(folder)).mkdir(parents=True, exist_ok=True)
    columns, version = columns or spm_columns(), more.pop("version", 5)
    files = [f"beta_{number + 1:04d}.nii" for number in range(len(columns))]
    for name, file in zip(columns, files, strict=True):
        write_image(folder / file, beta(name, str(folder), outside=np.nan))
    write_image(folder / "mask.nii", BRAIN.astype("u1"))
    defined = []
    for number, (name, kind, weights) in enumerate(contrasts, 1):
        images = [
            f"{p}_{number:04d}.nii" for p in (("con", "spmT") if kind == "T" else ("ess", "spmF"))
        ]
        for file in images:
            write_image(folder / file, beta(name, str(folder), file, outside=np.nan))
        c = np.array([[weights.get(column, 0.0)] for column in columns])
        con, spm = ({"fname": file} for file in images)
        defined.append({"name": name, "STAT": kind, "c": c, "Vcon": con, "Vspm": spm})
    design = {
        "xX": {"name": tuple(columns), "X": more.pop("design", np.ones((8, len(columns))))},
        "xBF": {"name": basis},
        "xY": {"P": more.pop("scan", f"D:\\{folder}\\swr.nii,1")},
        "swd": f"D:\\{folder}",
        "Vbeta": [{"fname": file} for file in files],
        "VM": {"fname": "mask.nii"},
        "xCon": defined,
    }
    (save_mat_73 if version == 7.3 else save_mat_5)(folder / "SPM.mat", design | more)
    return folder


def save_mat_5(path, spm):
    """A dict is a struct, a list of them a struct array, and a tuple a cell array."""

    def converted(value):
        if isinstance(value, tuple):
            return np.array([[*value]], object)
        if isinstance(value, list):
            rows = [tuple(map(converted, each.values())) for each in value]
            return np.array([rows], [(key, object) for key in value[0]]) if value else np.empty(0)
        return {k: converted(v) for k, v in value.items()} if isinstance(value, dict) else value

    savemat(path, {"SPM": converted(spm)})


def save_mat_73(path, spm):
    """MATLAB's HDF5: arrays are transposed, and elements are references into `#refs#`."""

    def references(values):
        made = [store(file["#refs#"], f"r{next(names)}", value).ref for value in values]
        return np.array(made, h5py.ref_dtype)[:, None]

    def store(group, name, value):
        if isinstance(value, list) and not value:
            node, kind = group.create_dataset(name, data=np.zeros(2, "u8")), "double"
            node.attrs["MATLAB_empty"] = np.uint8(1)
        elif isinstance(value, dict | list):
            node, kind = group.create_group(name), "struct"
            for key in value[0] if isinstance(value, list) else value:
                if isinstance(value, list):
                    node[key] = references(each[key] for each in value)
                else:
                    store(node, key, value[key])
        elif isinstance(value, tuple):
            node, kind = group.create_dataset(name, data=references(value)), "cell"
        elif isinstance(value, str):
            codes = np.frombuffer(value.encode("utf-16-le"), "<u2")[:, None]
            node, kind = group.create_dataset(name, data=codes), "char"
        else:
            node, kind = group.create_dataset(name, data=np.transpose(value)), "double"
        node.attrs["MATLAB_class"] = np.bytes_(kind)
        return node

    names = iter(range(10**6))
    with h5py.File(path, "w", userblock_size=512) as file:
        file.create_group("#refs#")
        store(file, "SPM", spm)
    with Path(path).open("r+b") as stream:
        stream.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


def write_feat(folder, standard=False, shift_mm=0.0, affine=AFFINE, **settings):
    """Two conditions with derivatives, an EV of heart rate, and two of FEAT's own confounds.

    The copes are 1 and 3 for the conditions, 4 for a derivative and 5 for the heart rate.
    """
    (folder := Path(folder)).mkdir(parents=True)
    fsf = {"level": 1, "evs_orig": 3, "outputdir": f'"/old/{folder}"'}
    for n, name in enumerate((*CONDITIONS, "heart"), 1):
        own = {"evtitle": f'"{name}"', "shape": 3, "convolve": 3 * (n < 3), "deriv_yn": int(n < 3)}
        fsf |= {f"{key}{n}": value for key, value in own.items()}
    scan = settings.pop("scan", f"/old/{folder}/bold")
    lines = [f"# A comment\nset fmri({key}) {value}\n" for key, value in (fsf | settings).items()]
    (folder / "design.fsf").write_text("\n".join(lines) + f'set feat_files(1) "{scan}"\n')
    copes = {1: "face", 3: "house", 4: "face shift", 5: "heart"}
    header = "".join(f"/ContrastName{n}\t{name} \n" for n, name in copes.items())
    matrix = "".join(" ".join(f"{w:e}" for w in np.eye(5)[k]) + " \n" for k in (0, 0, 2, 1, 4))
    (folder / "design.con").write_text(f"{header}/NumWaves\t5\n\n/Matrix\n{matrix}")
    pes = dict(enumerate(("face", "d1", "house", "d2", "heart", "x", "y"), 1))
    for place in (folder, folder / "reg_standard") if standard else (folder,):
        kinds = {"cope": copes} | ({"tstat": copes, "pe": pes} if place == folder else {})
        for kind, names in kinds.items():
            for n, name in names.items():
                values = beta(name, str(place), kind)
                write_image(place / f"stats/{kind}{n}.nii.gz", values, affine=affine)
        write_image(place / "mask.nii.gz", BRAIN.astype("u1"), affine=affine)
    matrix = np.eye(4) + np.eye(4, k=3) * shift_mm
    write_table(folder / "reg/example_func2standard.mat", None, matrix.tolist())
    return folder


def afni_labels(*columns):
    return ["Full_Fstat", *(f"{column}_{kind}" for column in columns for kind in ("Coef", "Tstat"))]


def write_bucket(path, labels, history=""):
    """As scaled shorts with a `.HEAD`; or as NIfTI with AFNI's extension. Returns the values."""
    (path := Path(path)).parent.mkdir(parents=True, exist_ok=True)
    bricks = np.stack([beta(label, str(path)) * (n + 1) for n, label in enumerate(labels)], -1)
    texts = {"BRICK_LABS": "~".join(labels), "HISTORY_NOTE": history or "none"}
    if path.suffix != ".HEAD":
        image = nib.Nifti1Image(bricks[:, :, :, None], AFFINE)
        atr = '<AFNI_atr ni_type="String" ni_dimen="2" atr_name="{}" >\n "{}"\n "{}"\n</AFNI_atr>'
        pieces = "".join(atr.format(name, text[:9], text[9:]) for name, text in texts.items())
        xml = f"<?xml version='1.0' ?>\n<AFNI_attributes>{pieces}</AFNI_attributes>"
        image.header.extensions.append(nib.nifti1.Nifti1Extension(4, xml.encode()))
        image.to_filename(path)
        return bricks
    scales = np.abs(bricks).max(axis=(0, 1, 2)) / 32767
    stored = np.rint(bricks / scales).astype("<i2")
    path.with_suffix(".BRIK").write_bytes(stored.tobytes("F"))
    numbers = {
        "DATASET_RANK": [3, len(labels)],
        "DATASET_DIMENSIONS": SHAPE,
        "BRICK_TYPES": [1] * len(labels),
        "BRICK_FLOAT_FACS": scales.tolist(),
        "DELTA": [-3.0, -3.0, 3.0],
        "IJK_TO_DICOM_REAL": (np.diag([-1, -1, 1, 1]) @ AFFINE)[:3].ravel().tolist(),
    }
    entries = [
        (
            "float" if isinstance(own[0], float) else "integer",
            name,
            len(own),
            " ".join(map(str, own)),
        )
        for name, own in numbers.items()
    ]
    texts["BYTEORDER_STRING"] = "LSB_FIRST"
    entries += [("string", name, len(text) + 1, f"'{text}~") for name, text in texts.items()]
    path.write_text(
        "".join("\ntype = {}-attribute\nname = {}\ncount = {}\n{}\n".format(*e) for e in entries)
    )
    return stored * scales


def write_xmat(path, runs, groups, models, n_runs=3, glts=""):
    """`runs` has each column's run from 0, or `None` for all of them, by its label."""
    matrix = np.array(
        [[own in (None, row // 10) for own in runs.values()] for row in range(10 * n_runs)]
    )
    header = {
        "ColumnLabels": " ; ".join(runs),
        "ColumnGroups": groups,
        "GoodList": f"0..3,5..{10 * n_runs - 1}",
        "RunStart": ",".join(str(10 * run) for run in range(n_runs)),
        "GltLabels": glts,
    }
    for n, (name, (option, formula)) in enumerate(models.items(), 1):
        own = {"Option": option, "Name": name, "Formula": formula}
        header |= {f"Basis{key}_{n:06d}": value for key, value in own.items()}
    lines = ["# <matrix", *(f'#  {key} = "{value}"' for key, value in header.items()), "# >"]
    lines += [" ".join(map(str, row)) for row in np.delete(matrix, 4, axis=0).astype(int)]
    Path(path).write_text("\n".join([*lines, "# </matrix>\n"]))
