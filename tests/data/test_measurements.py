"""Signals, bands and volumes: every way to store them gives the same samples, and no leak."""

import nibabel
import numpy as np
import pytest
import scipy.io
import scipy.ndimage
import tifffile
from prepared import TEST, TRAIN, VALIDATION, prepared, splits_of
from scipy.io import wavfile

import keras_capsnet as kc
from keras_capsnet.errors import UserError
from keras_capsnet.models.contract import InputContract
from keras_capsnet.preprocessing import array_augmentation as augmentation
from keras_capsnet.preprocessing import preprocessor_for
from keras_capsnet.preprocessing.formats.arrays import read_values
from keras_capsnet.preprocessing.formats.recordings import columns_in
from keras_capsnet.recipe import AugmentRecipe
from keras_capsnet.trainer.data.inputs import batches_of_files

RNG = np.random.default_rng(0)
Y = np.repeat([1, 2], 6)
SIGNALS = RNG.normal(0, 30, (12, 70, 1)).round(2).astype("float32")
CHANNELS = RNG.normal(500, 30, (12, 70, 3)).round(2).astype("float32")
BANDS = RNG.integers(0, 9000, (12, 10, 12, 7)).astype("uint16")
VOLUMES = RNG.normal(0, 300, (12, 18, 20, 22, 1)).astype("float32")


def read(dataset, **flags):
    data = prepared(dataset, **flags)
    x, y = data.dataset.samples.read(np.arange(len(data.manifest.labels)))
    return x, [data.manifest.classes[label] for label in y]


def joined(values, mark=","):
    return mark.join(f"{value:g}" for value in np.ravel(values))


def text(name, lines, encoding="utf-8"):
    def write(folder):
        (folder / name).write_bytes("\r\n".join(lines).encode(encoding))
        return folder / name

    return write


def in_folders(ending, save, samples):
    def write(folder):
        for number, (x, label) in enumerate(zip(samples, Y, strict=True)):
            (folder / str(label)).mkdir(exist_ok=True)
            save(folder / str(label) / f"{number:02}{ending}", x)
        return folder

    return write


def listed(ending, save, samples):
    def write(folder):
        for number, x in enumerate(samples):
            save(folder / f"{number:02}{ending}", x)
        rows = (f"{number:02}{ending},{label}" for number, label in enumerate(Y))
        return text("labels.csv", ["file,label", *rows])(folder)

    return write


def arrays(x):
    return lambda folder: np.savez(folder / "a.npz", x=x, y=Y) or folder / "a.npz"


def as_csv(header="", clock=False, mark=","):
    def save(path, x):
        x = np.column_stack([np.arange(len(x)) / 50, x]) if clock else x
        rows = [joined(row, mark).replace(".", "," if mark == ";" else ".") for row in x]
        path.write_text("\n".join([header] * bool(header) + rows))

    return save


def as_typeset(value):
    return f"{value:+.5f}".replace("0.", ".").replace("-", "−")


def as_nifti(path, x):
    nibabel.save(nibabel.Nifti1Image(x[..., 0], np.eye(4)), path)


def as_mirrored_nifti(path, x):
    nibabel.save(nibabel.Nifti1Image(x[::-1, ..., 0], np.diag([-1, 1, 1, 1])), path)


ROWS = list(zip(SIGNALS, Y, strict=True))
STEPS = ",".join(f"t{step}" for step in range(70))
ARFF = [
    "@relation a",
    *(f"@attribute a{i} numeric" for i in range(70)),
    "@attribute c {1,2}",
    "@data",
]

FORMS = {
    "ts": (
        text(
            "A_TRAIN.ts", ["@classLabel true 1 2", "@data", *(f"{joined(x)}:{y}" for x, y in ROWS)]
        ),
        SIGNALS,
    ),
    "ts of channels": (
        text(
            "A_TRAIN.ts",
            [
                "@data",
                *(":".join([*map(joined, x.T), str(y)]) for x, y in zip(CHANNELS, Y, strict=True)),
            ],
        ),
        CHANNELS,
    ),
    "tsv": (text("A_TRAIN.tsv", [f"{y}\t" + joined(x, "\t") for x, y in ROWS]), SIGNALS),
    "txt": (text("A_TRAIN.txt", [f"  {y:.7e}  {joined(x, '  ')}" for x, y in ROWS]), SIGNALS),
    "arff": (text("A_TRAIN.arff", [*ARFF, *(f"{joined(x)},{y}" for x, y in ROWS)]), SIGNALS),
    "rows, label last": (text("a.csv", [f"{joined(x)},{y:.1f}" for x, y in ROWS]), SIGNALS),
    "rows with signs, and no zero before the point": (
        text("a.csv", [",".join([*map(as_typeset, x[:, 0] / 1000), str(y)]) for x, y in ROWS]),
        SIGNALS / 1000,
    ),
    "rows, label first": (text("a.csv", [f"{y},{joined(x)}" for x, y in ROWS]), SIGNALS),
    "rows under headings": (
        text(
            "a.csv",
            [f"id,{STEPS},label", *(f"{i},{joined(x)},{y}" for i, (x, y) in enumerate(ROWS))],
            "utf-16",
        ),
        SIGNALS,
    ),
    "rows from pandas": (
        text(
            "a.csv",
            [f",{joined(range(71))}", *(f"{i},{joined(x)},{y}" for i, (x, y) in enumerate(ROWS))],
        ),
        SIGNALS,
    ),
    "rows with decimal commas": (
        text("a.csv", [f"{joined(x, ';').replace('.', ',')};{y}" for x, y in ROWS]),
        SIGNALS,
    ),
    "short rows": (text("a.csv", [f"{joined(x[:24])},{y}" for x, y in ROWS]), SIGNALS[:, :24]),
    "rows of a square length": (
        text("a.csv", [f"{joined(x[:64])},{y}" for x, y in ROWS]),
        SIGNALS[:, :64],
    ),
    "rows of channels": (
        text(
            "a.csv",
            [
                ",".join([*(STEPS.replace("t", axis) for axis in "xyz"), "class"]),
                *(f"{joined(x.T)},{y}" for x, y in zip(CHANNELS, Y, strict=True)),
            ],
        ),
        CHANNELS,
    ),
    "array": (arrays(SIGNALS[..., 0]), SIGNALS),
    "array, channels last": (arrays(CHANNELS), CHANNELS),
    "array, channels first": (arrays(CHANNELS.swapaxes(1, 2)), CHANNELS),
    "csv files": (in_folders(".csv", as_csv(), CHANNELS), CHANNELS),
    "csv files with a clock": (in_folders(".csv", as_csv(clock=True), SIGNALS), SIGNALS),
    "csv files with headings": (
        in_folders(".csv", as_csv("Time;x;y;z", True, ";"), CHANNELS),
        CHANNELS,
    ),
    "csv files with a title, units and a label": (
        in_folders(
            ".csv",
            lambda p, x: as_csv("Sampling rate,50\nts,x,fault\ns,mV,-", True)(
                p, np.c_[x, x * 0 + int(p.parent.name)]
            ),
            SIGNALS,
        ),
        SIGNALS,
    ),
    "text files from numpy": (
        in_folders(
            ".txt", lambda p, x: np.savetxt(p, np.c_[x, x * 0 + 1], header="x label"), SIGNALS
        ),
        SIGNALS,
    ),
    "text files from R": (
        in_folders(
            ".txt",
            lambda p, x: p.write_text(
                '"T"\n' + "".join(f'"{n}" {v:g}\n' for n, (v,) in enumerate(x))
            ),
            SIGNALS,
        ),
        SIGNALS,
    ),
    "one column with decimal commas": (in_folders(".csv", as_csv(mark=";"), SIGNALS), SIGNALS),
    "times as text": (
        in_folders(
            ".csv",
            lambda p, x: p.write_text("".join(f"12:00:{n},{v:g}\n" for n, (v,) in enumerate(x))),
            SIGNALS,
        ),
        SIGNALS,
    ),
    "rows under wavelengths": (
        text(
            "a.csv", [f"label,{joined(range(400, 540, 2))}", *(f"{y},{joined(x)}" for x, y in ROWS)]
        ),
        SIGNALS,
    ),
    "numbered rows": (
        text("a.csv", [f"{i},{joined(x)},{y}" for i, (x, y) in enumerate(ROWS)]),
        SIGNALS,
    ),
    "tiff files with the bands first": (
        in_folders(
            ".tif", lambda p, x: tifffile.imwrite(p, np.moveaxis(x, -1, 0)), BANDS[:, :, :10]
        ),
        BANDS[:, :, :10],
    ),
    "listed csv files": (listed(".csv", as_csv("x,y,z"), CHANNELS), CHANNELS),
    "npy files": (in_folders(".npy", lambda path, x: np.save(path, x.T), CHANNELS), CHANNELS),
    "mat files": (
        in_folders(
            ".mat",
            lambda path, x: scipy.io.savemat(path, {f"X{path.stem}_DE_time": x, "RPM": 1797}),
            SIGNALS,
        ),
        SIGNALS,
    ),
    "wav files": (
        in_folders(".wav", lambda path, x: wavfile.write(path, 8000, x.astype("int16")), CHANNELS),
        np.trunc(CHANNELS) / 2**15,
    ),
    "tiff files": (
        in_folders(
            ".tif",
            lambda p, x: tifffile.imwrite(p, x, photometric="minisblack", planarconfig="contig"),
            BANDS,
        ),
        BANDS,
    ),
    "planar tiff files": (
        in_folders(
            ".tif",
            lambda p, x: tifffile.imwrite(
                p, np.moveaxis(x, -1, 0), photometric="minisblack", planarconfig="separate"
            ),
            BANDS,
        ),
        BANDS,
    ),
    "float tiff files": (
        in_folders(".tif", tifffile.imwrite, VOLUMES[..., 0, 0]),
        VOLUMES[..., 0, :],
    ),
    "array of bands": (arrays(BANDS), BANDS),
    "nifti files": (in_folders(".nii.gz", as_nifti, VOLUMES), VOLUMES),
    "mirrored nifti files": (in_folders(".nii", as_mirrored_nifti, VOLUMES), VOLUMES),
    "listed nifti files": (listed(".nii.gz", as_nifti, VOLUMES), VOLUMES),
    "npy volumes": (in_folders(".npy", np.save, VOLUMES[..., 0]), VOLUMES),
    "array of volumes": (arrays(VOLUMES[..., 0]), VOLUMES),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_stored_values(form, tmp_path):
    write, expected = FORMS[form]
    x, labels = read(write(tmp_path))
    np.testing.assert_allclose(x, expected, rtol=1e-6)
    assert labels == list(map(str, Y))


def test_an_archive_keeps_its_official_split(tmp_path):
    for split, rows in (("TRAIN", ROWS[::2]), ("TEST", ROWS[1::2])):
        text(f"A_{split}.tsv", [f"{y}\t" + joined(x, "\t") for x, y in rows])(tmp_path)
    for given in (tmp_path, tmp_path / "A_TRAIN.tsv"):
        test = prepared(given).splits()["test"]
        np.testing.assert_allclose(test.read(np.arange(6))[0], SIGNALS[1::2])


def test_missing_values_are_filled_and_counted(tmp_path):
    lines = [f"{y}\t" + joined(x, "\t") for x, y in ROWS]
    lines[0] = "1\t1\t?\t3\tNaN\t\t9\t" + joined(SIGNALS[0, 6:], "\t")
    data = prepared(text("A_TRAIN.tsv", lines)(tmp_path))
    assert data.dataset.samples.read(np.arange(1))[0][0, :6, 0].tolist() == [1, 2, 3, 5, 7, 9]
    assert "Filled 3 missing" in data.describe()


@pytest.mark.parametrize("channels", ["x", "xy"])
def test_an_empty_column_is_a_missing_step(channels, tmp_path):
    headings = [f"{channel}{step}" for channel in channels for step in range(70)]
    rows = [f"{y}," + joined(np.tile(x, (len(channels), 1))) for x, y in ROWS]
    rows = [",".join(c * (i != 6) for i, c in enumerate(row.split(","))) + ",," for row in rows]
    path = text("signals.csv", [",".join(["label", *headings, "note1", "note2"]), *rows])(tmp_path)
    expected = np.tile(SIGNALS, len(channels))
    expected[:, 5, 0] = (SIGNALS[:, 4, 0] + SIGNALS[:, 6, 0]) / 2
    np.testing.assert_allclose(read(path)[0], expected, atol=1e-4)
    assert "Filled 12 missing" in prepared(path).describe()


@pytest.mark.parametrize("gap", [1, 22, 23, 68])
@pytest.mark.parametrize("form", ["{y},{x}", "{y},,{x},", "{x},{y}", "c{y},{x}", "{n},{y},{x}"])
def test_an_empty_column_without_a_heading_is_a_missing_step(form, gap, tmp_path):
    rows = [joined(x).split(",") for x, _ in ROWS]
    rows = [",".join([*row[:gap], "", *row[gap + 1 :]]) for row in rows]
    lines = [form.format(n=n, x=x, y=ROWS[n][1]) for n, x in enumerate(rows)]
    expected = SIGNALS.copy()
    expected[:, gap] = (SIGNALS[:, gap - 1] + SIGNALS[:, gap + 1]) / 2
    np.testing.assert_allclose(read(text("signals.csv", lines)(tmp_path))[0], expected, atol=1e-4)


@pytest.mark.parametrize(
    "form",
    [
        "rows under headings",
        "rows of channels",
        "rows, label last",
        "tsv",
        "rows under wavelengths",
    ],
)
def test_predicting_reads_the_table_that_was_trained_on(form, tmp_path):
    write, expected = FORMS[form]
    contract = prepared(path := write(tmp_path)).contract
    ((_, x),) = batches_of_files([path], contract)
    np.testing.assert_allclose(x, expected, rtol=1e-6)


@pytest.mark.parametrize("name", ["sub-{0}_run-{1}.csv", "subject{0}/{1}.csv", "{0}{1}.csv"])
def test_a_few_subjects_are_groups(name, tmp_path, rng):
    for label, subject, run in np.ndindex(2, 3, 2):
        (path := tmp_path / f"c{label}" / name.format(subject, run)).parent.mkdir(
            parents=True, exist_ok=True
        )
        rows = np.column_stack([rng.normal(size=30), np.full(30, subject)])[
            :, : 1 + (name[0] == "{")
        ]
        as_csv("x,subject" if name[0] == "{" else "")(path, rows)
    data = prepared(tmp_path, window=10)
    assert (len(set(data.manifest.clusters)), data.contract.shape) == (3, (10, 1))


def test_empty_rows_within_a_recording_are_missing_values():
    for content in ("1\n2\n\n4\n5\n\n", "9,1\n2,2\n,\n4,4\n5,5\n,\n"):
        *_, last = columns_in(content).values()
        assert np.isnan(last).tolist() == [0, 0, 1, 0, 0]


def fitted(x, shape, kind):
    return preprocessor_for(InputContract(shape, None, kind=kind, varies=True)).from_request(x)


def test_a_short_signal_is_repeated_and_a_volume_is_interpolated():
    short = np.arange(3, dtype="float32").reshape(1, 3, 1)
    assert np.ravel(fitted(short, (7, 1), "signal")).tolist() == [0, 1, 2, 0, 1, 2, 0]
    ramp = np.indices((3, 5, 2), "float32").sum(axis=0)[None, ..., None]
    places = np.meshgrid(*map(np.linspace, (0, 0, 0), (2, 4, 1), (5, 7, 4)), indexing="ij")
    np.testing.assert_allclose(fitted(ramp, (5, 7, 4, 1), "volume")[0, ..., 0], sum(places), 1e-6)


REFUSED = {
    "a word among the values": (
        text("A_TRAIN.tsv", ["1\t2\t3\t5", "2\t2\tlow\t4"]),
        "line 2.*'low'",
    ),
    "a word in a table": (
        text("a.csv", [f"{joined(x)},{y}" for x, y in ROWS] + [f"low,{joined(SIGNALS[0, 1:])},1"]),
        "line 13: a value is no number",
    ),
    "other channels": (
        in_folders(".npy", np.save, [*CHANNELS[1:], SIGNALS[0]]),
        "number of channels.*2/11.npy has 1",
    ),
    "an empty channel": (
        in_folders(".npy", np.save, CHANNELS * [1, np.nan, 1]),
        "channel 2 has no",
    ),
    "the class as a channel": (
        in_folders(".npy", np.save, np.dstack([SIGNALS, SIGNALS * 0 + Y[:, None, None]])),
        "Channel 2 has one value for each class",
    ),
    "rows that are steps": (
        text(
            "a.csv", [STEPS.replace("t", "ch") + ",label", *(f"{joined(x)},{y}" for x, y in ROWS)]
        ),
        "steps in time",
    ),
    "bands or a volume": (arrays(RNG.normal(size=(12, 20, 20, 30))), "`kind=volume`"),
    "too many channels": (
        arrays(np.ones((12, 4, 4, 1025, 1025), "bool")[:, :1, :1]),
        "1,025 channels",
    ),
}


@pytest.mark.parametrize("case", REFUSED)
def test_what_cannot_be_read_is_refused_with_its_place(case, tmp_path):
    write, message = REFUSED[case]
    with pytest.raises(UserError, match=message):
        prepared(write(tmp_path))


def test_kind_settles_what_could_be_either(tmp_path):
    path = arrays(RNG.normal(size=(12, 20, 20, 30)))(tmp_path)
    assert read(path, kind="volume")[0].shape[1:] == (20, 20, 30, 1)
    assert read(path, kind="picture")[0].shape[1:] == (20, 20, 30)


def test_a_huge_volume_is_refused_by_its_header(tmp_path):
    header = nibabel.Nifti1Header()
    header.set_data_shape((1024, 1024, 1024))
    (tmp_path / "a.nii").write_bytes(header.binaryblock + bytes(4))
    with pytest.raises(UserError, match="1024×1024×1024 is over the limit"):
        read_values(tmp_path / "a.nii")


def recordings(folder, each, rng):
    """Every value tells its recording and its step."""
    for number in range(3 * each):
        (folder / f"c{number % 3}").mkdir(exist_ok=True)
        steps = np.arange(rng.integers(900, 1500))
        np.save(folder / f"c{number % 3}" / f"{number}.npy", 10_000.0 * number + steps)
    return folder


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("each", [1, 4])
def test_no_step_and_no_recording_is_on_two_sides(seed, each, tmp_path):
    rng = np.random.default_rng(seed)
    window = int(rng.integers(16, 40))
    flags = {"window": window, "hop": int(rng.integers(4, 40)), "folds": 3 if seed % 2 else None}
    data = prepared(recordings(tmp_path, each, rng), split_seed=seed, validation_split=0.1, **flags)
    x = data.dataset.samples.read(np.arange(len(data.manifest.labels)))[0][..., 0]
    for roles in splits_of(data):
        for held in (VALIDATION, TEST):
            own, others = (
                x[roles == held],
                x[np.isin(roles, [TRAIN, VALIDATION] if held == TEST else [TRAIN])],
            )
            assert not np.isin(own + np.arange(-window, window + 1)[:, None, None], others).any()
            assert each == 1 or not np.isin(own // 10_000, others // 10_000).any()
    assert set(data.manifest.labels[data.manifest.is_tested]) == {0, 1, 2}
    assert ("split in time, with a gap" in data.describe()) == (each == 1)


@pytest.fixture
def scene(tmp_path):
    labels = np.repeat([[1, 2]], 30, axis=1).repeat(60, axis=0)
    labels[:3, :3], labels[20:25] = 3, 0
    bands = np.dstack([*np.indices(labels.shape), *RNG.normal(size=(4, *labels.shape))])
    scipy.io.savemat(tmp_path / "scene.mat", {"scene": bands})
    scipy.io.savemat(tmp_path / "scene_gt.mat", {"gt": labels})
    return tmp_path, labels


@pytest.mark.parametrize("flags", [{}, {"split_seed": 1}, {"folds": 2}])
def test_no_test_patch_of_a_scene_overlaps_a_training_patch(scene, flags):
    data = prepared(scene[0], window=5, **flags)
    x, y = data.dataset.samples.read(np.arange(len(data.manifest.labels)))
    rows, columns = x[:, 2, 2, :2].astype(int).T
    assert (scene[1][rows, columns] == y + 1).all() and len(y) + data.manifest.left_out.get(
        "too_near", 0
    ) == np.sum(scene[1] > 0)
    pixels = x[..., 0] * 100 + x[..., 1]
    for roles in splits_of(data):
        assert not np.isin(pixels[roles == TEST], pixels[roles == TRAIN]).any()
    assert set(y[data.manifest.is_tested]) == {0, 1}
    assert "only train, as they leave no room for a test: '3'" in data.describe()


def test_the_random_split_of_a_scene_must_be_asked_for(scene):
    found = kc.inspect_dataset(scene[0], window=5, ignore_groups=True, test_split=0.9)
    assert found["splits"] == {"train": 330, "validation": 0, "test": 2970}


def test_a_random_split_of_a_scene_trains_on_all_its_parts(scene):
    flags = {"window": 5, "ignore_groups": True, "test_split": 0.9}
    (roles,), (other,) = (splits_of(prepared(scene[0], split_seed=n, **flags)) for n in (0, 1))
    assert (roles != other).any()
    assert all(0.06 < np.mean(part == TRAIN) < 0.14 for part in np.array_split(roles, 5))


@pytest.mark.parametrize("shape", [(40, 2), (9, 9, 3), (6, 7, 8, 1)])
def test_augmentation_moves_and_scales_as_asked(shape, rng):
    x = rng.normal(size=(16, *shape)).astype("float32")
    axes = tuple(range(1, len(shape)))

    def varied(**changes):
        augment = AugmentRecipe(**{"shift": 0, **changes})
        draws = augmentation.draw(augment, rng, len(x), shape)
        return np.asarray(augmentation.varied(augment, x, draws)), draws

    np.testing.assert_array_equal(varied()[0], x)
    moved, draws = varied(shift=2)
    for own, sample, offsets in zip(moved, x, draws["offsets"], strict=True):
        expected = scipy.ndimage.shift(sample, (*offsets, 0), order=0, mode="nearest")
        np.testing.assert_array_equal(own, expected)
    scaled, draws = varied(contrast=0.3)
    np.testing.assert_allclose(scaled.std(axes), x.std(axes) * draws["gains"][:, None], rtol=1e-4)
    np.testing.assert_array_equal(*(np.sort(a.reshape(16, -1)) for a in (varied(flip=True)[0], x)))
