"""Every format gives its rows through one contract, or a message that names the fault."""

import os
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from fmridecode.errors import InputError
from fmridecode.sources.images import series
from tests.support import surfaces as s
from tests.support.studies import write_image

ROWS = np.random.default_rng(0).normal(size=(6, len(s.brain_models()))).astype(np.float32).round(3)
FEW = ROWS[:, :3]
FRAME = pd.DataFrame(FEW, columns=["left V1", "b", "c"])
NUMBERED = ("1", "2", "3")


def read(*paths):
    image, tr_s = series.describe(tuple(map(Path, paths)))
    return image, tr_s, np.concatenate(list(series.blocks(image)))


def parcels():
    return nib.cifti2.ParcelsAxis.from_brain_models(
        [(name, s.brain_models()[i : i + 2]) for i, name in enumerate(FRAME)]
    )


def saved(name, write):
    write(name)
    return name


FORMATS = {
    "nifti": (lambda: write_image("a.nii", FEW.T.reshape(3, 1, 1, 6), 0.72), FEW, 0.72, None),
    "dtseries": (lambda: s.write_cifti("a.dtseries.nii", ROWS, tr=0.72), ROWS, 0.72, None),
    "dscalar": (
        lambda: s.write_cifti("a.dscalar.nii", ROWS, along=nib.cifti2.ScalarAxis(list("abcdef"))),
        ROWS,
        0,
        None,
    ),
    "ptseries": (lambda: s.write_cifti("a.ptseries.nii", FEW, parcels()), FEW, 2, tuple(FRAME)),
    "gifti": (lambda: s.write_gifti("a.func.gii", ROWS), ROWS, 0, None),
    "gifti, packed": (lambda: s.write_gifti("a.gii.gz", ROWS), ROWS, 0, None),
    "gifti, one matrix": (lambda: s.write_gifti("a.gii", [ROWS.T], None, "none"), ROWS, 0, None),
    "npy": (lambda: saved("a.npy", lambda p: np.save(p, FEW)), FEW, 0, NUMBERED),
    "npy, Fortran": (
        lambda: saved("a.npy", lambda p: np.save(p, FEW.T.copy().T)),
        FEW,
        0,
        NUMBERED,
    ),
    "no header": (lambda: saved("a.1D", lambda p: np.savetxt(p, FEW)), FEW, 0, NUMBERED),
    "with an index": (lambda: saved("a.csv", FRAME.to_csv), FEW, 0, tuple(FRAME)),
    "decimal commas": (
        lambda: saved("a.csv", lambda p: FRAME.to_csv(p, sep=";", decimal=",", index=False)),
        FEW,
        0,
        tuple(FRAME),
    ),
    "numbers for names": (
        lambda: saved("a.csv", pd.DataFrame(FEW).to_csv),
        FEW,
        0,
        ("0", "1", "2"),
    ),
    "labels for names": (
        lambda: saved(
            "a.csv", lambda p: pd.DataFrame(FEW, None, [4, 9, 17]).to_csv(p, index=False)
        ),
        FEW,
        0,
        ("4", "9", "17"),
    ),
}


@pytest.mark.parametrize("name", FORMATS)
def test_rows_names_and_tr(name):
    write, expected, tr_s, names = FORMATS[name]
    image, found_tr_s, values = read(write())
    assert (image.n_volumes, found_tr_s, getattr(image.axis, "names", None)) == (6, tr_s, names)
    np.testing.assert_array_equal(values, expected)
    np.testing.assert_array_equal(series.first_row(series.rows(image, 4, 2)), expected[4])


def test_one_map_is_one_row():
    np.save("a.npy", FEW[0])
    for path in ("a.npy", write_image("a.nii", FEW[0].reshape(3, 1, 1))):
        np.testing.assert_array_equal(read(path)[2], FEW[:1])


def test_scaled_integers_in_cifti():
    image = nib.load(s.write_cifti("a.dtseries.nii", ROWS))
    image.to_filename("b.dtseries.nii", dtype=np.int16)
    assert nib.load("b.dtseries.nii").dataobj.slope != 1
    np.testing.assert_allclose(read("b.dtseries.nii")[2], ROWS, atol=2e-4)


def test_xcp_d_marks_a_region_without_coverage():
    FRAME.assign(b=np.nan).to_csv("a_timeseries.tsv", sep="\t", na_rep="n/a", index=False)
    np.testing.assert_array_equal(read("a_timeseries.tsv")[2], FEW * np.float32([1, np.nan, 1]))


def test_real_files_agree_with_nibabel(public):
    path = public / "surfaces/real_data_surf_tiny_bold.gii"
    image, _, values = read(path)
    assert (image.n_volumes, len(image.axis)) == (128, 63)
    np.testing.assert_array_equal(values, nib.load(path).darrays[0].data)
    (path,) = (public / "surfaces").glob("*.dtseries.nii")
    np.testing.assert_array_equal(read(path)[2], nib.load(path).get_fdata())
    with pytest.raises(InputError, match="holds connectivity"):
        read(public / "images/row_major.dconn.nii")


class Trap:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


def test_no_array_is_unpickled():
    np.save("a.npy", np.array([[Trap()]]))
    pd.to_pickle(Trap(), "b.npy")
    for name in ("a.npy", "b.npy"):
        with pytest.raises(InputError, match=f"{name} .*not a NumPy array of numbers"):
            read(name)
    assert not Path("unpickled").exists()


def edited(path, change):
    Path(path).write_bytes(change(Path(path).read_bytes()))
    return [path]


def hemispheres(n_right=6, right="CortexRight"):
    return [
        s.write_gifti("a.gii", ROWS, "CortexLeft"),
        s.write_gifti("b.gii", ROWS[:n_right], right),
    ]


FAULTS = {
    "is truncated": lambda: edited(FORMATS["dtseries"][0](), lambda raw: raw[:-9]),
    "not a CIFTI-2 file": lambda: edited(
        FORMATS["dtseries"][0](), lambda raw: raw.replace(b"</Matrix>", b"<<Matrix>")
    ),
    "not a GIFTI file": lambda: edited(FORMATS["gifti"][0](), lambda raw: raw[:-900]),
    "over the limit of 100,000 volumes": lambda: edited(
        FORMATS["gifti"][0](), lambda raw: raw.replace(b'Arrays="6"', b'Arrays="9999999"')
    ),
    "over the limit of 4,194,304 vertices": lambda: edited(
        FORMATS["dtseries"][0](), lambda raw: raw[:64] + (2**40).to_bytes(8, "little") + raw[72:]
    ),
    "not a NumPy array": lambda: edited(FORMATS["npy"][0](), lambda raw: raw[:-9]),
    "volumes by regions": lambda: [saved("a.npy", lambda p: np.save(p, np.ones((2, 2, 2))))],
    "on its side": lambda: [saved("a.csv", FRAME.T.to_csv)],
    "as if on its side": lambda: [saved("a.csv", lambda p: FRAME.T.to_csv(p, header=False))],
    "line 3: a blank row follows": lambda: [
        saved("a.csv", lambda p: FRAME.drop(2).reindex(range(6)).to_csv(p, index=False))
    ],
    "two regions named 'a'": lambda: [saved("a.csv", FRAME.set_axis(list("aab"), axis=1).to_csv)],
    "not one left and one right": lambda: hemispheres(right="CortexLeft"),
    "has 6 volumes and b.gii has 5": lambda: hemispheres(n_right=5),
    "named as CORTEX_RIGHT": lambda: [s.write_gifti("a_hemi-R_bold.gii", ROWS, "CortexLeft")],
    "is a mesh": lambda: s.write_meshes(),
    "each is whole by itself": lambda: [FORMATS["npy"][0]()] * 2,
}


@pytest.mark.parametrize("words", FAULTS)
def test_faults_are_named(words):
    paths = FAULTS[words]()
    with pytest.raises(InputError, match=words) as caught:
        read(*paths)
    assert Path(paths[0]).name in str(caught.value)
