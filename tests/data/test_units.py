"""Sampling rates, spacings, axes and channels come from the files, and stay with the model."""

from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
import pytest
import scipy.io
import tifffile
from PIL import Image
from prepared import assert_same, prepared
from scipy.io import wavfile
from scipy.ndimage import gaussian_filter1d

import keras_capsnet as kc
from keras_capsnet.errors import UserError
from keras_capsnet.models.contract import InputContract
from keras_capsnet.preprocessing import preprocessor_for
from keras_capsnet.trainer.data.inputs import batches_of_files

RNG = np.random.default_rng(0)
STEPS = np.arange(100)


def in_classes(root, ending, save, count=8):
    for number in range(count):
        (root / "ab"[number % 2]).mkdir(exist_ok=True, parents=True)
        save(root / "ab"[number % 2] / f"{number:02}{ending}", number)
    return root


def tables(root, columns_of, count=8):
    def save(path, number):
        pd.DataFrame(columns_of(number)).to_csv(path, index=False)

    return in_classes(root, ".csv", save, count)


def noise(*shape):
    return RNG.normal(size=shape or len(STEPS)).round(3).astype("float32")


def samples(data):
    return data.dataset.samples.read(np.arange(len(data.manifest)))[0]


def as_input(path, contract):
    return np.concatenate([x for _, x in batches_of_files([str(path)], contract)])


def iso(seconds):
    return pd.Timestamp("2024-03-01 23:59:59") + pd.to_timedelta(seconds, "s")


CLOCKS = {
    "time": lambda t: t,
    "millis": lambda t: np.rint(1000 * t),
    "Elapsed (us)": lambda t: 1e6 * t,
    "Sensor Timestamp": lambda t: (1.7e18 + 1e9 * t).astype("int64"),
    "logged": lambda t: 1.7e9 + t,
    "when": lambda t: iso(t).map(pd.Timestamp.isoformat),
    "day": lambda t: iso(t).strftime("%d/%m/%Y %H:%M:%S.%f"),
}


@pytest.mark.parametrize("clock", CLOCKS)
def test_recordings_are_brought_to_the_lowest_rate_without_aliasing(clock, tmp_path):
    def columns(number):
        rate = (50, 200)[number // 4]
        t = np.arange(2 * rate) / rate
        hum = np.sin(2 * np.pi * 60 * t) * (rate > 50)
        return {"x": number + np.sin(2 * np.pi * 3 * t) + hum, clock: CLOCKS[clock](t)}

    data = prepared(tables(tmp_path, columns))
    assert (data.contract.sampling_rate, data.contract.channel_names) == (50, ("x",))
    x = samples(data)
    tones = x[..., 0] - np.rint(x.mean(axis=1)) - np.sin(2 * np.pi * 3 * STEPS / 50)
    assert np.abs(tones[:, 10:-10]).max() < 0.02
    np.testing.assert_array_equal(as_input(tmp_path / "b/07.csv", data.contract)[0], x[-1])


def test_windows_of_sound_are_cut_at_one_rate_also_in_a_manifest(tmp_path):
    def save(path, number):
        rate = (8000, 11025)[number // 4]
        wavfile.write(path, rate, noise(rate // 25))

    data = prepared(in_classes(tmp_path / "data", ".wav", save), window=80)
    assert (data.contract.sampling_rate, len(data.manifest)) == (8000, 32)
    kc.inspect_dataset(tmp_path / "data", window=80, manifest=tmp_path / "m.csv")
    assert_same(prepared(tmp_path / "m.csv"), data)


def test_clocks_of_an_unknown_unit_must_agree(tmp_path):
    tables(tmp_path, lambda n: {"timestamp": STEPS * (5 + 5 * (n // 4)), "x": noise()})
    with pytest.raises(UserError, match="by 5 in .* and by 10 in"):
        prepared(tmp_path)


def test_only_sensors_are_channels_whatever_their_names_and_order(tmp_path):
    def columns(number):
        found = {
            "activity": noise(),
            "packet": 900 * number + STEPS,
            "step": noise() * (number % 2),
            "Activity Label": np.where(STEPS < 5, 0, number % 2),
            "light": 7 + noise(),
            "wearer": number // 4,
            "gain": number % 4,
        }
        return dict(reversed(found.items())) if number % 3 else found

    data = prepared(tables(tmp_path, columns, count=24))
    assert data.contract.channel_names == ("activity", "step", "light")
    assert (samples(data)[..., 2].mean(axis=1) > 6).all()
    assert [int(name[2:4]) // 4 for name in data.manifest["name"]] == list(
        map(int, data.manifest["group"])
    )
    pd.DataFrame({"activity": noise(), "light": noise()}).to_csv(tmp_path / "new.csv")
    with pytest.raises(UserError, match="lacks the channel step"):
        as_input(tmp_path / "new.csv", data.contract)


@pytest.mark.parametrize(
    "arrays",
    [
        lambda: {"t": STEPS / 250, "a": noise(), "b": noise()},
        lambda: {"t": STEPS / 250, "data": noise(2, 100)},
        lambda: {"Fs": 250, "data": noise(100, 2)},
    ],
)
def test_a_matlab_file_states_its_rate(arrays, tmp_path):
    data = prepared(in_classes(tmp_path, ".mat", lambda path, _: scipy.io.savemat(path, arrays())))
    assert (data.contract.sampling_rate, data.contract.shape) == (250, (100, 2))


def test_sensors_that_differ_by_file_are_named_with_a_flag(tmp_path):
    def save(path, number):
        names = ("DE", "FE", "BA")[: 2 + number % 2]
        scipy.io.savemat(path, {f"X{number:03}_{name}": noise() for name in names} | {"RPM": 9})

    with pytest.raises(UserError, match="`columns=X_DE X_FE`"):
        prepared(in_classes(tmp_path / "data", ".mat", save))
    with pytest.raises(UserError, match="X_EE"):
        prepared(tmp_path / "data", columns=["X_EE"])
    data = prepared(tmp_path / "data", columns=["X_FE"])
    stored = scipy.io.loadmat(tmp_path / "data/a/00.mat")["X000_FE"]
    np.testing.assert_array_equal(samples(data)[0], stored.T)
    kc.inspect_dataset(tmp_path / "data", columns=["X_FE"], manifest=tmp_path / "m.csv")
    assert_same(prepared(tmp_path / "m.csv"), data)


def test_skipped_steps_are_filled_and_no_window_lies_across_a_gap(tmp_path):
    steps = np.delete(STEPS, [20, 21])
    times = steps / 100 + 60 * (steps >= 50)
    tables(tmp_path, lambda n: {"time": times, "x": steps % 50 + 100 * n, "y": noise(98)})
    with pytest.raises(UserError, match="gap after step 50"):
        prepared(tmp_path)
    data = prepared(tmp_path, window=20, columns=["x"])
    assert len(data.manifest) == 32 and (np.diff(samples(data), axis=1) == 1).all()
    assert "Filled 16 missing" in data.describe() and "8 gap(s)" in data.describe()


@pytest.mark.parametrize("row", [0, 50, 99])
@pytest.mark.parametrize("names", ["x", "xy"])
def test_a_spreadsheets_error_is_a_missing_value(names, row, tmp_path):
    def columns(number):
        found = {name: noise().astype(object) for name in names}
        found["x"][row] = "#DIV/0!"
        return found

    data = prepared(tables(tmp_path, columns))
    assert data.contract.channel_names == tuple(names)
    assert data.contract.shape[0] == 100 - (row == 99 and names == "x")


@pytest.mark.parametrize("column", ["file", "image_id", "id", "text"])
def test_samples_that_are_listed_by_class_beside_measurements_are_no_steps(tmp_path, column):
    cells = {
        "file": [f"scan{i}.png" for i in range(120)],
        "image_id": [f"scan{i}" for i in range(120)],
        "id": range(1, 121),
        "text": [f"the word {i} and then {i * 7}" for i in range(120)],
    }[column]
    for cell in cells if column != "text" else ():
        pixels = np.random.default_rng(list(str(cell).encode())).integers(256, size=(6, 6))
        Image.fromarray(pixels.astype("uint8")).save(tmp_path / Path(str(cell)).with_suffix(".png"))
    table = pd.DataFrame({column: cells, "label": np.repeat(["a", "b"], 60), "age": noise(120)})
    table.to_csv(tmp_path / "labels.csv", index=False)
    manifest = prepared(tmp_path).manifest
    assert len(manifest) == 120
    assert manifest.shared("kind") == ("text" if column == "text" else "picture")


@pytest.mark.parametrize("has_images", [False, True])
def test_a_sorted_table_beside_the_samples_does_not_take_their_place(tmp_path, has_images):
    labels = np.repeat(["a", "b"], 40)
    x = RNG.integers(256, size=(80, 6, 6), dtype="uint8")
    if has_images:
        for i, label in enumerate(labels):
            (tmp_path / label).mkdir(exist_ok=True)
            Image.fromarray(x[i]).save(tmp_path / label / f"{i}.png")
    else:
        np.savez(tmp_path / "data.npz", x=x, y=labels)
    table = pd.DataFrame({"label": labels, "age": noise(80), "weight": noise(80)})
    table.to_csv(tmp_path / "clinical.csv", index=False)
    manifest = prepared(tmp_path).manifest
    assert (len(manifest), manifest.shared("kind")) == (80, "picture")


@pytest.mark.parametrize(("steps", "smoothing"), [(60, 4), (400, 0.1)])
def test_rows_of_signals_that_resemble_their_neighbours_are_no_steps(tmp_path, steps, smoothing):
    x = gaussian_filter1d(noise(8, steps), smoothing).repeat(15, axis=0) + noise(120, steps) / 50
    table = pd.DataFrame(x).add_prefix("t").assign(label=np.arange(120) // 15)
    table.to_csv(tmp_path / "spectra.csv", index=False)
    assert prepared(tmp_path, ignore_groups=True).contract.shape == (steps, 1)


def test_numbered_columns_that_change_slowly_down_the_rows_get_a_question(tmp_path):
    table = pd.DataFrame(gaussian_filter1d(noise(600, 20), 3, axis=0)).add_prefix("v")
    table.assign(label=np.arange(600) // 50 % 2).to_csv(tmp_path / "v.csv", index=False)
    with pytest.raises(UserError, match="`window=128`.*`kind=signal`"):
        prepared(tmp_path)
    assert prepared(tmp_path, window=10).contract.shape == (10, 20)
    assert prepared(tmp_path, kind="signal", ignore_groups=True).contract.shape == (20, 1)


@pytest.mark.parametrize("cell", ["row{}", "frame{}.jpg"])
def test_a_text_in_each_row_leaves_a_table_a_recording(tmp_path, cell):
    step_table(tmp_path / "eeg.csv", about=[cell.format(i) for i in range(1200)])
    assert prepared(tmp_path, window=16).contract.shape == (16, 3)


def test_a_window_cuts_many_noisy_channels_with_offsets(tmp_path):
    table = pd.DataFrame(noise(600, 64) + 5 * np.arange(64)).add_prefix("E")
    table.assign(label=np.arange(600) // 100 % 2).to_csv(tmp_path / "eeg.csv", index=False)
    assert prepared(tmp_path, window=16).contract.shape == (16, 64)


def test_recordings_win_over_their_plots_and_a_table_of_their_subjects(tmp_path):
    for number, sensor in np.ndindex(6, 2):
        step_table(tmp_path / f"rat{number}.csv", other=noise(1200))
        (tmp_path / f"plots/{'ab'[sensor]}").mkdir(parents=True, exist_ok=True)
        plot = Image.fromarray(RNG.integers(256, size=(6, 6), dtype="uint8"))
        plot.save(tmp_path / f"plots/{'ab'[sensor]}/{number}.png")
    pd.DataFrame({"rat": range(6), "age": 2}).to_csv(tmp_path / "about.csv", index=False)
    manifest = prepared(tmp_path, window=50).manifest
    assert set(manifest["file"]) == {f"rat{number}.csv" for number in range(6)}


def test_a_sensor_that_only_rises_is_named_and_can_be_asked_for(tmp_path):
    def write(path):
        columns = {"time": STEPS / 10, "heat": RNG.random(100).cumsum(), "shake": noise(100)}
        pd.DataFrame(columns).to_csv(path, index=False)

    for number in range(8):
        (tmp_path / "ab"[number % 2]).mkdir(exist_ok=True)
        write(tmp_path / "ab"[number % 2] / f"{number}.csv")
    assert "only rises: heat." in " ".join(kc.inspect_dataset(tmp_path)["notes"])
    asked = kc.inspect_dataset(tmp_path, columns=["heat", "shake"])
    assert asked["input_shape"] == [100, 2] and "rises" not in " ".join(asked["notes"])


def test_a_clock_in_words_leaves_a_table_a_recording(tmp_path):
    when = pd.date_range("2020-01-01", periods=1200, freq="s").strftime("%Y-%m-%dT%H:%M:%SZ")
    step_table(tmp_path / "eeg.csv", when=when)
    assert prepared(tmp_path, window=16).manifest.shared("kind") == "signal"


def step_table(path, headings=("Fp1", "Fp2", "Cz"), **more):
    """Each value tells its step."""
    steps = np.arange(1200)
    sensors = {name: steps + 0.9 * np.sin(steps * 2.0 + i) * 9 for i, name in enumerate(headings)}
    pd.DataFrame({**sensors, "eyes": np.where(steps // 100 % 2, "open", "shut"), **more}).to_csv(
        path, index=False
    )
    return path


@pytest.mark.parametrize("headings", [("Fp1", "Fp2", "Cz"), [f"ch{n}" for n in range(70)]])
def test_a_table_of_steps_is_cut_into_windows_of_one_label(headings, tmp_path):
    path = step_table(tmp_path / "eeg.csv", headings, time=np.arange(1200) / 128)
    with pytest.raises(UserError, match="`window=128`"):
        prepared(path)
    data = prepared(path, window=16, hop=8)
    assert (data.contract.shape, data.contract.sampling_rate) == ((16, len(headings)), 128)
    starts = np.array(data.manifest["start"].tolist())[:, 0]
    for step in (starts, starts + 15):
        assert (step // 100 % 2 == (data.manifest.labels == 0)).all()
    tested, trained = (starts[data.manifest["split"] == name] for name in ("test", "train"))
    assert np.abs(tested[:, None] - trained).min() >= 32
    kc.inspect_dataset(path, window=16, hop=8, manifest=tmp_path / "m.csv")
    assert_same(prepared(tmp_path / "m.csv"), data)


def test_a_few_numbered_electrodes_are_not_the_steps_of_a_signal(tmp_path):
    headings = ["F3", "F4", "F7", "F8", "Cz", "Pz", "Fz", "Oz", "T7", "P7", "O1", "O2"]
    table = pd.DataFrame(noise(60, 12), columns=headings).assign(label=np.arange(60) % 2)
    table.to_csv(tmp_path / "shuffled.csv", index=False)
    with pytest.raises(UserError):
        prepared(tmp_path / "shuffled.csv")


@pytest.mark.parametrize("heading", ["user", "volunteer"])
def test_a_table_of_steps_is_split_by_subject(heading, tmp_path):
    path = step_table(tmp_path / "all.csv", **{heading: np.arange(1200) // 200})
    manifest = prepared(path, window=20, label_column="eyes").manifest
    assert [int(group) for group in manifest["group"]] == [x // 200 for (x,) in manifest["start"]]
    assert len(set(zip(manifest["group"], manifest["split"], strict=True))) == 6


def test_a_folder_of_such_tables_is_split_by_file(tmp_path):
    for number in range(5):
        step_table(tmp_path / f"{number}.csv", other=noise(1200))
    manifest = prepared(tmp_path, window=50).manifest
    assert len(set(zip(manifest["file"], manifest["split"], strict=True))) == 5


STACK = RNG.integers(200, size=(5, 2, 20, 24), dtype="uint8")


def as_pages(path, x):
    for page in x[:, 0]:
        tifffile.imwrite(path, page, append=True)


def by_pillow(path, x):
    first, *rest = map(Image.fromarray, x[:, 0])
    first.save(path, save_all=True, append_images=rest)


def with_axes(axes, order, **options):
    def save(path, x):
        x = x.transpose(order) if len(axes) == 4 else x[:, 0]
        tifffile.imwrite(path, x, metadata={"axes": axes}, **options)

    return save


BANDS, VOLUME = STACK[:, 0].transpose(1, 2, 0), STACK.transpose(0, 2, 3, 1)
TIFFS = {
    "ZCYX": (with_axes("ZCYX", (0, 1, 2, 3), imagej=True), VOLUME),
    "CZYX": (with_axes("CZYX", (1, 0, 2, 3), ome=True), VOLUME),
    "ZYX": (with_axes("ZYX", None, imagej=True), VOLUME[..., :1]),
    "LZW": (with_axes("CYX", None, compression="lzw"), BANDS),
    "ZSTD": (with_axes("CYX", None, compression="zstd"), BANDS),
    "appended pages": (as_pages, BANDS),
    "pages from Pillow": (by_pillow, BANDS),
}


@pytest.mark.parametrize("form", TIFFS)
def test_a_tiff_is_read_by_its_own_axes(form, tmp_path):
    save, expected = TIFFS[form]
    data = prepared(in_classes(tmp_path, ".tif", lambda path, n: save(path, STACK + np.uint8(n))))
    np.testing.assert_array_equal(samples(data)[0], expected)
    np.testing.assert_array_equal(as_input(tmp_path / "a/00.tif", data.contract)[0], expected)


def test_many_pages_may_be_bands_or_slices(tmp_path):
    in_classes(tmp_path, ".tif", lambda path, n: as_pages(path, np.tile(STACK + n, (4, 1, 1, 1))))
    with pytest.raises(UserError, match="`kind=volume`"):
        prepared(tmp_path)
    assert prepared(tmp_path, kind="volume").contract.shape == (20, 20, 24, 1)


def test_a_model_of_plain_images_answers_for_no_stack(tmp_path):
    as_pages(tmp_path / "a.tif", STACK)
    with pytest.raises(UserError, match="several pages"):
        list(batches_of_files([str(tmp_path / "a.tif")], InputContract((20, 24, 1), (0, 1))))


@pytest.mark.parametrize(("dtype", "no_data"), [("float32", -9999), ("uint16", 65535)])
def test_a_tiffs_no_data_value_is_missing(dtype, no_data, tmp_path):
    def save(path, number):
        x = (STACK[0, 0] + number).astype(dtype)
        x[:2] = no_data
        tifffile.imwrite(path, x, extratags=[(42113, "s", 0, str(no_data))])

    assert np.abs(samples(prepared(in_classes(tmp_path, ".tif", save)))).max() < 255


@pytest.mark.parametrize(
    "options",
    [
        {"imagej": True, "resolution": (2, 2), "metadata": {"spacing": 3, "unit": "um"}},
        {"ome": True, "metadata": {"PhysicalSizeZ": 3, "PhysicalSizeY": 0.5, "PhysicalSizeX": 0.5}},
    ],
)
def test_a_tiff_states_its_spacing(options, tmp_path):
    options = {**options, "metadata": {**options["metadata"], "axes": "ZYX"}}
    in_classes(tmp_path, ".tif", lambda path, _: tifffile.imwrite(path, noise(5, 8, 9), **options))
    assert prepared(tmp_path).contract.spacing == (0.003, 0.0005, 0.0005)


def save_scan(path, x, sides=(1, 1, 1)):
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(nibabel.Nifti1Image(x, np.diag([*sides, 1])), path)


def test_the_fourth_axis_of_a_nifti_file_has_the_channels(tmp_path):
    in_classes(tmp_path, ".nii", lambda path, _: save_scan(path, noise(3, 20, 20, 18), (4, 1, 1)))
    contract = prepared(tmp_path).contract
    assert contract.shape == (3, 20, 20, 18)
    assert (contract.spacing, contract.orientation) == ((4, 1, 1), "RAS")


@pytest.mark.parametrize("shape", [(8, 8, 1), (8, 8, 8, 1)])
def test_no_thin_structure_vanishes_in_shrinking(shape):
    kind = {3: "bands", 4: "volume"}[len(shape)]
    planes = np.eye(64, dtype="float32").reshape(64, 64, *[1] * (len(shape) - 1))
    x = np.broadcast_to(planes, (64, 64, *shape[1:]))
    found = preprocessor_for(InputContract(shape, None, kind=kind)).from_request(x)
    assert np.reshape(found, (64, -1)).max(axis=1).min() > 0.05


@pytest.mark.parametrize("plain", ["masks", "images"])
def test_a_scan_and_its_mask_are_turned_alike_if_one_has_no_geometry(plain, tmp_path):
    for number in range(6):
        x = noise(8, 9, 10)
        for folder, values in (("images", x), ("masks", (x > 0.5).astype("uint8"))):
            (tmp_path / folder).mkdir(exist_ok=True)
            if folder == plain:
                np.save(tmp_path / folder / f"{number}.npy", values)
            else:
                save_scan(tmp_path / folder / f"{number}.nii", values, (-1, -1, 1))
    for case in prepared(tmp_path, kind="volume").dataset.samples.inputs:
        np.testing.assert_array_equal(case.mask, case.values[..., 0] > 0.5)


def boxes(lefts, inside=255, outside=0):
    masks = np.full((len(lefts), 24, 32), outside, "uint8")
    for mask, left in zip(masks, lefts, strict=True):
        mask[8:16, left : left + 6] = inside
    return RNG.integers(256, size=masks.shape, dtype="uint8"), masks


def test_patches_are_mirrored_unless_the_structure_keeps_to_one_side():
    assert prepared(boxes([2, 24, 6, 20, 13] * 2)).recipe.augment.flip
    assert not prepared(boxes([2, 4, 6, 8, 10] * 2)).recipe.augment.flip


def test_the_background_is_what_surrounds_the_structure():
    assert prepared(boxes(range(2, 12))).manifest.classes == ["0", "255"]
    assert prepared(boxes(range(2, 12), 0, 255)).manifest.classes == ["255", "0"]


def test_a_contract_of_release_0_3_keeps_its_rate_or_its_names():
    stored = InputContract((9, 2)).with_config
    assert stored({"kind": "signal", "encoding": "8000 Hz"}).sampling_rate == 8000
    assert stored({"kind": "signal", "encoding": "x, y"}).channel_names == ("x", "y")
    assert stored({"kind": "picture", "encoding": ""}) == InputContract((9, 2))
