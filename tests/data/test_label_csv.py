"""Label tables as spreadsheets save them."""

import numpy as np
import pytest
from layouts import by_split, opened

from keras_capsnet.errors import UserError

CLEAN = 'file,label\na.png,cat\n"b, c.png",猫\nsub/é.png,"tench, Tinca"\n'
EXPECTED = {"a.png": ["cat"], "b, c.png": ["猫"], "sub/e\u0301.png": ["tench, Tinca"]}
SEMICOLONS = "file;label\na.png;cat\nb, c.png;猫\nsub/é.png;tench, Tinca\n"


@pytest.fixture
def read(tmp_path):
    (tmp_path / "sub").mkdir()
    for name in (*EXPECTED, "d.png"):
        (tmp_path / name).touch()

    def read(content, split="train", **options):
        path = tmp_path / "labels.CSV"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        source = opened(str(path), **options)
        part, names = by_split(source)[split], np.array(source.classes)
        hot = part.labels if source.multi_label else np.eye(len(names))[part.labels]
        return {f: list(names[row > 0]) for f, row in zip(part["name"], hot, strict=True)}

    return read


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n\n,\n"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("file,label", " File Name , LABEL "),
        CLEAN.replace("file,label", "Image,Species"),
        CLEAN.replace("file,label", "Bild,Art"),
        CLEAN.replace("file,label\n", ""),
        CLEAN.replace("sub/", ".\\sub\\"),
        CLEAN + "a.png,cat\n",
        "My pictures, March\n\n" + CLEAN,
        "Images,March 2026\n" + CLEAN,
        "sep=;\n" + SEMICOLONS,
        "Photos, March 2024;\n" + SEMICOLONS.replace("b, c.png", '"b, c.png"'),
        SEMICOLONS.replace(";", "\t"),
        SEMICOLONS.replace("file;label\n", ""),
        ',label,size,path\n0,cat,1,a.png\n1,猫,2,"b, c.png"\n2,"tench, Tinca",3,sub/é.png',
    ],
)
def test_forms_of_one_table(read, content):
    assert read(content) == EXPECTED


@pytest.mark.parametrize(
    ("content", "separator"),
    [
        ("file,label\na.png,x;y\nd.png,y\n", None),
        ("file,labels\na.png,x | y\nd.png,y\n", None),
        ("file,label\na.png,x\nd.png,y\na.png,y\n", None),
        ("file,label 1,label 2\na.png,x,y\nd.png,y\n", None),
        ('file;label\na.png;"x;y"\nd.png;y\n', None),
        ('file,label\na.png,"x, y"\nd.png,y\n', ","),
        ("file,tags\na.png,x y\nd.png,y\n", " "),
        ("file,tags\na.png,\"['x', 'y']\"\nd.png,['y']\n", None),
        ("file,x,y\na.png,1,1\nd.png,0,1\n", None),
        ("File;x;y\na.png;TRUE;TRUE\nd.png;FALSE;TRUE\n", None),
    ],
)
def test_several_labels(read, content, separator):
    assert read(content, label_separator=separator) == {"a.png": ["x", "y"], "d.png": ["y"]}


def test_a_note_may_span_lines(read):
    assert read('file,label,note\na.png,x,"big,\nold"\nd.png,y') == {"a.png": ["x"], "d.png": ["y"]}


def test_split_column(read):
    assert read("file,label,split\na.png,x,Train\nd.png,y,test\n", "test") == {"d.png": ["y"]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("file,label\na.png,x\nlost.png,y\n", "line 3: 'lost.png'"),
        ("file,label\na.png,x\nd.png,\n", "without a label: line 3"),
        ("d.png,\na.png,x\n", "without a label: line 1"),
        ("file,tags\na.png,x y\na.png,x\nd.png,y\n", "one label or several"),
        ("file,label\na.png,x,y\n", "line 2 has more cells"),
        ("file,label\na.png,Cat\nd.png,cat\n", "'Cat' on line 2 and 'cat' on line 3"),
        ("file,label\na.png,1\nd.png,1.0\n", "'1' on line 2 and '1.0' on line 3"),
        ('file,label\na.png,"x, y"\nd.png,y\n', "one label or several"),
        ('file,label\na.png,"x\nd.png,y\n', "quote left open"),
        ("file,label,split\na.png,x,train\na.png,x,test\n", "in two splits"),
        ('file,label,note\na.png,x,"big\nd.png,y,small\n', "quote left open"),
        ("file,label,split\na.png,x,later\n", "not 'later'"),
        ("a.png,x,3\nd.png,y,4\n", "which columns"),
        ("file,label,Usage\na.png,x,train\nd.png,y,test\nd.png,y,tset\n", "not 'tset'"),
        ("file,label\n-,-\na.png,x\nd.png,y\n", "line 2: '-'"),
        ("file,label\n", "no rows of data"),
        ("", "no rows of data"),
        ("file,label\na.png,café\n".encode("cp1252"), "CSV UTF-8"),
    ],
)
def test_ambiguous_and_wrong_tables(read, content, message):
    with pytest.raises(UserError, match=message):
        read(content)
