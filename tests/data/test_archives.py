"""Archives are unpacked under the names that their users see, or refused with the cause."""

import io
import tarfile
import zipfile
import zlib
from pathlib import Path

import pytest
from layouts import Writer, opened

from keras_capsnet.errors import UserError
from keras_capsnet.trainer.data.sources import unpacking


def packed(path, *names):
    with (zipfile.ZipFile if path.suffix == ".zip" else tarfile.open)(path, "w") as archive:
        for name in names:
            if path.suffix == ".zip":
                archive.writestr(name, bytes(100))
            else:
                info = tarfile.TarInfo(name)
                info.size = 100
                archive.addfile(info, io.BytesIO(bytes(100)))
    return path


@pytest.mark.parametrize(
    ("stored", "field", "name"),
    [
        ("café".encode("cp437"), False, "café"),
        ("café".encode(), False, "café"),
        ("кот".encode("cp866"), True, "кот"),
        (b"___", True, "кот"),
    ],
)
def test_a_zips_names_in_any_encoding(tmp_path, stored, field, name):
    info, text = zipfile.ZipInfo("X" * len(stored) + "/a.png"), f"{name}/a.png".encode()
    if field:
        content = b"\1" + zlib.crc32(stored + b"/a.png").to_bytes(4, "little") + text
        info.extra = b"up" + len(content).to_bytes(2, "little") + content
    path = packed(tmp_path / "data.zip", info)
    path.write_bytes(path.read_bytes().replace(b"X" * len(stored), stored))
    assert [each.name for each in unpacking.unpacked(path).iterdir()] == [name]


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize("ending", ["zip", "tar"])
@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("cat/a.png", "'cat/a.png' twice"),
        ("cat\\a.png", "'cat/a.png' twice"),
        ("cat/a.png/b.png", "twice|Cannot unpack"),
        ("x" * 300, "Cannot unpack"),
        (".", "twice|Cannot unpack"),
        ("é" * 60 + "\0.png", "Cannot unpack"),
    ],
)
def test_an_impossible_or_repeated_name_gets_one_message(tmp_path, ending, name, message):
    path = packed(
        tmp_path / f"data.{ending}",
        "cat/a.png",
        name.replace("\0", "?" if ending == "zip" else "\0"),
    )
    if ending == "zip":
        path.write_bytes(path.read_bytes().replace(b"?.png", b"\0.png"))
    with pytest.raises(UserError, match=message):
        unpacking.unpacked(path)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("../out.png", "leaves its folder"),
        ("a\\..\\..\\out.png", "leaves its folder"),
        ("{root}/out.png", "leaves its folder"),
        ("large.png", "more than the limit"),
    ],
)
@pytest.mark.parametrize("ending", ["zip", "tar"])
def test_a_bad_archive_is_refused_before_anything_is_written(
    tmp_path, monkeypatch, name, message, ending
):
    monkeypatch.setattr(unpacking, "MAX_UNPACKED_BYTES", 150)
    monkeypatch.setattr(unpacking.tempfile, "tempdir", str(tmp_path))
    path = packed(tmp_path / f"data.{ending}", "cat/fine.png", name.format(root=tmp_path))
    with pytest.raises(UserError, match=message):
        opened(str(path))
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "xztar"])
def test_a_damaged_archive_is_refused(tmp_path, kind):
    (writer := Writer(tmp_path / "data")).pictures("{name}/{id}.png")
    path = Path(writer.archive(kind))
    content = bytearray(path.read_bytes())
    content[len(content) // 3] ^= 1
    if kind == "tar":  # It has no checksum, and is cut between two files.
        with tarfile.open(path) as archive:
            content = path.read_bytes()[: archive.getmembers()[20].offset]
    path.write_bytes(content if kind != "zip" else content[:-30])
    with pytest.raises(UserError, match="Cannot unpack"):
        opened(str(path))
