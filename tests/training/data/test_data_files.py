import contextlib
import gzip

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import dump_svmlight_file

from gradwave.harness.support.errors import InputError
from gradwave.training.data import load_data

FEATURES = [[i + 0.5, 1234.25 - 300 * i] for i in range(12)]
TARGETS = [0, 1, 1] * 4
NAMES = ("café", "green tea")
FRAME = pd.DataFrame(FEATURES, columns=["width", "mass"]).assign(kind=[NAMES[i] for i in TARGETS])
CLEAN = FRAME.to_csv(index=False, lineterminator="\n")
HEADER, BODY = CLEAN.split("\n", 1)
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("données à moi") / "my data"


def load(path, content=None, **settings):
    if content is not None:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return load_data(str(path), **{"test_fraction": 0, "scale": "none", **settings})


def save_npz(path, **arrays):
    with path.open("wb") as file:
        np.savez(file, **arrays)


def assert_clean(data, names=NAMES):
    torch.testing.assert_close(data.train.batch(slice(None)), (torch.tensor(FEATURES), torch.tensor(TARGETS)))
    assert data.class_names == names


SAVED = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": FRAME.to_csv(index=False, sep=" "),
    "padded": CLEAN.replace(",", " , "),
    "decimal commas": EUROPEAN,
    "decimal commas, no header": EUROPEAN.split("\n", 1)[1],
    "quoted decimal commas": FRAME.to_csv(index=False, decimal=","),
    "thousands": EUROPEAN.replace("1234", "1.234"),
    "typographic minus": CLEAN.replace("-", "\u2212"),
    "separator line": "sep=;\n" + EUROPEAN,
    "bom and crlf": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 without bom": CLEAN.encode("utf-16-le"),
    "windows-1252": CLEAN.encode("cp1252"),
    "two encodings": CLEAN[: len(CLEAN) // 2].encode() + CLEAN[len(CLEAN) // 2 :].encode("cp1252"),
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "title": "Drinks, 2024\nExported by me,,\n\n" + CLEAN,
    "title, no header": "Drinks\n" + BODY,
    "empty rows": CLEAN.replace("\n", "\n,,\n\n"),
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "comments": f"# {HEADER}\n# measured twice\n{BODY}Source: the lab\n",
    "repeated header": CLEAN.replace("\n5.5", f"\n{HEADER}\n5.5"),
    "no header": BODY,
    "numbered header": "0,1,2\n" + BODY,
    "numeric names": "400,410,class\n" + BODY,
    "index": FRAME.to_csv(),
    "repeating index": FRAME.set_axis([0, 1] * 6).to_csv(),
    "full-width": CLEAN.replace("2.5", "\uff12\uff0e\uff15").replace("tea", "\uff54ea", 1),
    "colours and padding": CLEAN.replace("café", "\x1b[32mcafé\x1b[0m\x00", 1),
    "index, no header": FRAME.to_csv(header=False),
    "row names": FRAME.to_csv(index_label=False),
    "id": FRAME.rename(index="s{}".format).to_csv(index_label="ID"),
    "label first": FRAME[["kind", "width", "mass"]].rename(columns={"kind": "Label"}).to_csv(index=False),
    "parquet": FRAME.set_axis(range(24, 0, -2)).to_parquet(),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(path, way):
    assert_clean(load(path, SAVED[way]))


@pytest.mark.parametrize("label", ["kind", "KIND", 0, -3])
def test_the_label_is_chosen_by_name_or_position(path, label):
    assert_clean(load(path, FRAME[["kind", "width", "mass"]].to_csv(index=False), label=label))


def test_a_table_is_standardised_and_a_fifth_held_out_by_default(path):
    data = load(path, CLEAN, test_fraction=None, scale=None)
    assert (len(data.train), len(data.test)) == (10, 2)
    assert data.train.inputs.mean(0).abs().max() < 1e-6


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("\n2.5,", "\n,"), "line 4, column 'width': the value is missing"),
        (CLEAN.replace("\n0.5,1234.25", "\nNA,NA"), "line 2, column 'width': the value is missing"),
        (BODY.replace("0.5,", "oops,", 1), "line 1, column 0 .*'oops' is not a number"),
        (CLEAN.replace("\n2.5,", "\n1e99,"), "line 4.*too large"),
        (CLEAN.replace("\n2.5,", "\n2,5,"), "line 4: 4 values, where the header on line 1 has 3"),
        (CLEAN.replace("café", "", 1), "line 2, column 'kind': the label is missing"),
        (CLEAN.replace("café", '"café', 1), "line 2: a quotation mark is never closed"),
        (CLEAN + "1,2,Café\n", "line 14.*'Café' is spelled 'café'"),
        (CLEAN + "72,-4989,Total\n", "line 14: 'Total' is no example"),
        ("a;label\n1,234;0\n7;1\n", "line 2.*could be 1234 or 1.234"),
        ("a;label\n1.234;0\n7;1\n", "line 2.*could be 1.234 or 1234"),
        ("a,y\n1,0.5\n2,0.7\n3,o.9\n", "line 4.*'o.9' is not a number"),
        (BODY.replace("0.5,1234.25", "x,y", 1), "line 1, column 0 .*'x' is not a number"),
        ("400,410,kind\n" + BODY, "line 1.*'kind' occurs only here"),
        (CLEAN.replace("\n2.5,", "\n10²,"), "line 4.*not a number"),
        (CLEAN + "1,2,café.\n", "line 14.*one spelling"),
        ("area,price\n" + "".join(f"{i},{i}000\n" for i in range(1, 20)), "task.regression"),
        ("7,Sitting,1.2,0.55;\n7,Walking,-3.7,-0.02;\n", "a semicolon at the end of its lines; remove"),
        ("", "is empty"),
        (HEADER, "no rows"),
        ("1\n2\n", "one column"),
        (b"\x89PNG\r\n\x1a\n\x00\x00\x00\rIHDR\x00\x00\x00\x08", "is not CSV"),
        (SAVED["gzip"][:-20], "truncated"),
        (SAVED["parquet"][:-20], "truncated"),
        ("1 1:0.5\n-1 2:1\n1 2=4\n", "one label on each line, then index:value"),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) and "\n" not in value else "",
)
def test_a_faulty_file_names_the_cause_and_the_row(path, content, message):
    with pytest.raises(InputError, match=message):
        load(path, content)


def test_a_misspelt_label_gets_a_suggestion(path):
    with pytest.raises(InputError, match=r"task\.label.*did you mean 'kind'"):
        load(path, CLEAN, label="knid")


@given(
    rows=st.lists(st.lists(st.floats(-1e6, 1e6, width=32), min_size=2, max_size=2), min_size=2, max_size=9),
    style=st.sampled_from([(",", "."), (";", ","), ("\t", ","), ("|", "."), (" ", ".")]),
    header=st.booleans(),
)
def test_numbers_survive_any_style(path, rows, style, header):
    frame = pd.DataFrame(rows, columns=["a", "b"]).assign(y=0.5)
    data = load(path, frame.to_csv(index=False, header=header, sep=style[0], decimal=style[1]))
    assert data.train.inputs.tolist() == rows
    assert data.class_names is None


@given(
    way=st.sampled_from(sorted(SAVED)),
    start=st.integers(0, 300),
    length=st.integers(0, 300),
    junk=st.text('01,;."\n# x', max_size=4),
)
def test_a_mangled_file_is_read_or_refused_but_never_crashes(path, way, start, length, junk):
    content = SAVED[way].encode() if isinstance(SAVED[way], str) else SAVED[way]
    with contextlib.suppress(InputError):
        load(path, content[:start] + junk.encode() + content[start + length :])


@pytest.mark.parametrize("zero_based", [False, True])
def test_libsvm_reads_what_scikit_learn_writes(path, zero_based):
    dump_svmlight_file(FEATURES, 2 * np.array(TARGETS) - 1, str(path), zero_based=zero_based, comment="Drinks")
    assert_clean(load(path), names=("-1", "1"))
    assert "Read as a LIBSVM file, with inputs shaped (2,)" in load(path).notes[0]


@pytest.mark.parametrize("keys", [("X", "y"), ("arr_0", "arr_1"), ("train_images", "train_labels")])
def test_npz_arrays_go_by_their_usual_names(path, keys):
    save_npz(path, **dict(zip(keys, (FEATURES, FRAME.kind.tolist()), strict=True)))
    assert_clean(load(path))


def test_npz_keeps_its_test_set_and_scales_its_images(path):
    images = np.full((3, 5, 6), 51, dtype=np.uint8)
    save_npz(path, x_train=images, y_train=[1, 2, 1], x_test=images[:1], y_test=[2])
    test = load(path).test
    torch.testing.assert_close(test.batch(slice(None)), (torch.full((1, 1, 5, 6), 0.2), torch.tensor([1])))


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": FEATURES, "y": np.array(TARGETS, dtype=object)}, "pickled objects"),
        ({"a": FEATURES, "b": TARGETS}, "needs arrays named x and y.*it holds a, b"),
        ({"x": FEATURES, "y": TARGETS, "x_test": FEATURES}, "needs inputs and labels"),
    ],
)
def test_an_unusable_npz_is_explained(path, arrays, message):
    save_npz(path, **arrays)
    with pytest.raises(InputError, match=message):
        load(path)
