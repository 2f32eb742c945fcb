"""Small files whose headers claim to be huge are refused before anything is allocated."""

import bz2
import re
import struct
import tracemalloc
import zipfile
import zlib
from pathlib import Path

import nibabel as nib
import numpy as np
import openpyxl
import pytest
from scipy.io import savemat

import fmridecode as fd
from fmridecode import limits
from fmridecode.sources.images import gifti, series
from fmridecode.sources.matlab import read_mat
from fmridecode.sources.tables import read_table
from tests.support.studies import noise, write_image


def refused_cheaply(read, name, words):
    tracemalloc.start()
    try:
        with pytest.raises(fd.InputError, match=f"{re.escape(name)}.*{words}"):
            read(Path(name))
        assert tracemalloc.get_traced_memory()[1] < 10**8
    finally:
        tracemalloc.stop()


def describe(path):
    return series.describe((path,))


@pytest.mark.parametrize(
    ("old", "new", "limit", "words"),
    [
        (rb'<row r="9"', b'<row r="999999999"', "MAX_TABLE_ROWS", "rows"),
        (rb'<c r="B', b'<c r="ZZZ', "MAX_TABLE_CELLS", "cells"),
        (rb"<sheetData>", b"<sheetData>" + b" " * 10**5, "MAX_UNPACKED_BYTES", "bytes"),
    ],
    ids=["rows", "columns", "inflated"],
)
def test_a_workbook(monkeypatch, old, new, limit, words):
    monkeypatch.setattr(limits, limit, 50_000)
    book = openpyxl.Workbook()
    for number in range(9):
        book.active.append(["onset", number])
    book.save("sound.xlsx")
    with zipfile.ZipFile("sound.xlsx") as sound, zipfile.ZipFile("e.xlsx", "w") as edited:
        for part in sound.namelist():
            edited.writestr(part, re.sub(old, new, sound.read(part)))
    assert len(read_table(Path("sound.xlsx"), "onset").rows) == 8
    refused_cheaply(read_table, "e.xlsx", f"limit of 50,000 {words}")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('Dim0="30"', 'Dim0="3000000"'),
        ('Arrays="5"', 'Arrays="90000"'),
        ('Dimensionality="1"', 'Dimensionality="1999999999"'),
    ],
)
@pytest.mark.filterwarnings("ignore:Actual # of data arrays")
def test_a_gifti(old, new):
    text = gifti.image_of(gifti.LEFT, noise(0, 30, (5,))).to_bytes().decode()
    Path("x.func.gii").write_text(text.replace(old, new))
    refused_cheaply(describe, "x.func.gii", "corrupt")


def test_a_gifti_that_really_compresses_so_well_is_read():
    nib.save(gifti.image_of(gifti.LEFT, np.ones((1, 10**5), np.float32)), "mask.func.gii")
    assert len(describe(Path("mask.func.gii"))[0].axis) == 10**5


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("shape", [(1, 3), (1, 7)], ids=["cells", "inner"])
def test_a_mat_file(compressed, shape):
    cells = np.empty((1, 3), object)
    cells[0] = ["a", "b", np.full((1, 7), "c", object)]
    savemat("c.mat", {"names": cells})
    assert read_mat(Path("c.mat"))["names"].shape == (1, 3)
    stored = Path("c.mat").read_bytes()
    body = stored[128:].replace(
        struct.pack("<4i", 5, 8, *shape), struct.pack("<4i", 5, 8, 9000, 9000)
    )
    if compressed:
        body = struct.pack("<2i", 15, len(packed := zlib.compress(body))) + packed
    Path("c.mat").write_bytes(stored[:128] + body)
    refused_cheaply(read_mat, "c.mat", "claims 81,000,000 items")
    write_image("c.img", noise(0), kind=nib.AnalyzeImage)
    with pytest.raises(fd.InputError, match=r"c\.mat.*claims"):
        describe(Path("c.img"))


@pytest.mark.parametrize("name", ["x.nii", "x.nii.bz2"])
def test_a_nifti(name):
    stored = bytearray(write_image("sound.nii", noise(0)).read_bytes())
    stored[42:50] = struct.pack("<4h", 400, 400, 400, 500)
    Path(name).write_bytes(bz2.compress(stored) if name.endswith("bz2") else stored)
    refused_cheaply(describe, name, "truncated")


def test_an_array():
    with Path("x.npy").open("wb") as stream:
        header = {"descr": "<f4", "fortran_order": False, "shape": (90_000, 90_000)}
        np.lib.format.write_array_header_1_0(stream, header)
    refused_cheaply(describe, "x.npy", "corrupt")
