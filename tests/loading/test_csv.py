"""CSV files, as programs and spreadsheets save them."""

import numpy as np
import pytest

from singa_like import data
from tests.support import assert_same, assert_same_states

pytestmark = pytest.mark.one_device

PLAIN = "size,mass,kind\n1.5,-2,pear\n0.25,1e3,äpfel\n3,4.125,pear\n"
VALUES = {"samples": np.array([[1.5, -2], [0.25, 1000], [3, 4.125]]), "labels": np.array([0, 1, 0])}
GERMAN = PLAIN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (tmp_path / "fruit.csv").write_bytes(text.encode(options.get("encoding", "utf-8")))
        return data.from_csv(tmp_path / "fruit.csv", **options)

    return read


FORMS = {
    "plain": (PLAIN, {}),
    "bom and crlf": ("\ufeff" + PLAIN.replace("\n", "\r\n"), {}),
    "cr, unended": (PLAIN.replace("\n", "\r")[:-1], {}),
    "semicolons": (GERMAN, {}),
    "declared": ("sep=;\n" + GERMAN, {}),
    "tabs": (PLAIN.replace(",", "\t"), {}),
    "quoted commas": ('"' + GERMAN.replace(";", '","').replace("\n", '"\n"')[:-1], {}),
    "empty rows": ("\n,,\n" + PLAIN.replace("\n", "\n\n,,\n  \n"), {}),
    "padded": (PLAIN.replace(",", " ,\xa0"), {}),
    "ended by delimiters": (PLAIN.replace("\n", ",,\n"), {}),
    "minus sign": (PLAIN.replace("-", "\N{MINUS SIGN}"), {}),
    "decomposed": (PLAIN.replace("ä", "a\u0308"), {}),
    "utf-16": (PLAIN, {"encoding": "utf-16"}),
    "cp1252": (GERMAN, {"encoding": "cp1252"}),
    "title": ("Fruit, by size\n\n" + GERMAN, {"skip_rows": 1}),
    "notes": (PLAIN.replace("\n", ',"a;\n""b"""\n'), {"ignore": -1}),
}


@pytest.mark.parametrize(("text", "options"), FORMS.values(), ids=FORMS)
def test_each_form_gives_the_same_arrays(read, text, options):
    table = read(text, labels="kind", **options)
    assert_same_states(table.read(), VALUES)
    assert table.classes == ("pear", "äpfel")


def test_fields_take_the_columns_that_they_are_given(read):
    table = read("1,2,3,4\n5,6,7,8\n", header=False, responses=0, labels=-1, samples=[2, 1])
    assert table.fields == ("samples", "responses", "labels")
    assert [each.tolist() for each in table[1]] == [[7, 6], [5], 8]
    assert table.classes is None


def test_classes_fix_the_numbers_of_labels(read):
    table = read("x,y\n1,NA\n2,7\n", labels="y", classes=["EU", 7, "NA"])
    assert_same(table.read()["labels"], np.array([2, 1]))


def test_a_doubtful_mark_is_settled_by_the_option_or_by_another_cell(read):
    assert read("a;b\n1,234;2\n", decimal=",")[0][0].tolist() == [1.234, 2]
    assert read("a;b\n1,234;2,5\n")[0][0].tolist() == [1.234, 2.5]
    assert read("a,b\n1.234,2\n")[0][0].tolist() == [1.234, 2]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("a,b\n\n1,2\n \n,\n3,\n", {}, "row 6, column 'b': the cell is empty"),
        ("a\n1\n\n2\n", {}, "row 3, column 'a': the cell is empty"),
        ("t\n\na,b\n1,x\n", {"skip_rows": 1}, "row 4, column 'b': 'x' is not a plain number"),
        ("1,2\n3,#N/A\n", {"header": False}, "row 2, column 1: '#N/A' is not"),
        ("a,b\n1,NaN\n", {}, "row 2, column 'b': 'NaN' is not a finite"),
        ("a;b\n1,5;1.250\n", {}, "'1.250' is not a plain number with decimal=','"),
        ("a;b\n1.250;2\n", {}, "row 2, column 'a': '1.250' may have decimals or thousands"),
        ('a,b\n"1,250",2\n', {}, "give decimal="),
        ("a,b\n1,2\n\n3\n", {}, "row 4: there are 1 cells .* row 1 has 2"),
        ("Title\na,b\n1,2\n", {}, "skip_rows="),
        ("1,2\n3,4\n", {}, "header=True or header=False"),
        (",a\n0,5\n", {}, "column 0 has no heading. Give ignore=0"),
        ('a,b\n1,"x\n2,y\n', {"ignore": "b"}, "row 2: a quote is never closed"),
        ("a,b\n1,2\n", {"labels": "c"}, r"no column 'c': row 1 has \['a', 'b'\]"),
        ("a,a\n1,2\n", {"labels": "a"}, "give a position"),
        ("a,b\n1,2.5\n", {"labels": "b"}, "'2.5' is not a class's number; give responses="),
        ("a,b\n1,x\n2,\n", {"labels": "b"}, "row 3, column 'b': the cell is empty"),
        ("a,b\n1,x\n2,N/A\n", {"labels": "b"}, "row 3, column 'b': 'N/A' marks a missing"),
        ("a,b\n1,0\n2,1\n3,l\n", {"labels": "b"}, "row 4, column 'b': 'l' is among labels that"),
        ("a,b\n1,cat\n2,Cat.\n", {"labels": "b"}, "row 3, column 'b': 'Cat.' looks like another"),
        ("a,b\n1,cat\0\n", {"labels": "b"}, "control character"),
        ("a,b\n1,z\n", {"labels": "b", "classes": ["x", "y"]}, "'z' is not in classes: x, y"),
        ("a,b\n", {}, "no rows below"),
        ("\n,\n", {}, "has no rows"),
    ],
)
def test_a_fault_is_named_with_its_place(read, text, options, message):
    with pytest.raises(ValueError, match=rf"fruit\.csv.*{message}"):
        read(text, **options)


def test_another_encoding_is_asked_for(tmp_path):
    (tmp_path / "old.csv").write_bytes(PLAIN.encode("cp1252"))
    with pytest.raises(ValueError, match=r"old\.csv is not utf-8 text.*encoding="):
        data.from_csv(tmp_path / "old.csv")
