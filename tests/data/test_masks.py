"""Masks in every layout and form give the same classes, and stay on their inputs."""

import shutil

import nibabel
import numpy as np
import pytest
from PIL import Image
from prepared import prepared, splits_of
from scipy.ndimage import gaussian_filter

import keras_capsnet as kc
from keras_capsnet.errors import UserError
from keras_capsnet.recipe import AugmentRecipe
from keras_capsnet.trainer.data.patches import Case, Cases, Patches

RNG = np.random.default_rng(0)
X = RNG.integers(256, size=(10, 24, 32), dtype="uint8")
Y = RNG.integers(3, size=(10, 3, 4), dtype="uint8").repeat(8, 1).repeat(8, 2)
COLOURS = np.array([[0, 0, 0], [0, 128, 0], [128, 0, 0]], "uint8")


def with_palette(mask, colours=COLOURS):
    (image := Image.fromarray(mask)).putpalette(np.resize(colours, (256, 3)).ravel().tolist())
    return image


def write(root, image="images/{}.png", mask="masks/{}.png", paint=Image.fromarray, rows=range(10)):
    for row in rows:
        for pattern, picture in ((image, Image.fromarray(X[row])), (mask, paint(Y[row]))):
            (path := root / pattern.format(row, row // 5)).parent.mkdir(parents=True, exist_ok=True)
            picture.save(path)
    return root


def table(root, header, line):
    (root / "t.csv").write_text("\n".join([header, *map(line.format, range(10))]))
    return root


def assert_read(data, masks=Y):
    cases = data.dataset.samples.inputs
    rows = [next(i for i, x in enumerate(X) if (x == case.values[..., 0]).all()) for case in cases]
    assert sorted(rows) == list(range(10))
    np.testing.assert_array_equal([case.mask for case in cases], masks[rows])


LAYOUTS = {
    "siblings": (write, {}),
    "decathlon": (lambda r: write(r, "imagesTr/{}.png", "labelsTr/{}.png"), {}),
    "segcaps, wrapped": (lambda r: write(r, "v1/imgs/a{}.bmp", "v1/masks/a{}_mask.png"), {}),
    "carvana": (lambda r: write(r, "train/{}.png", "train_masks/{}_seg.png"), {}),
    "side by side": (lambda r: write(r, "{}.png", "{}_gt.png"), {}),
    "a table": (
        lambda r: (
            table(write(r, "a/{}.png", "b/m{}.png"), "mask,image", "b/m{0}.png,a/{0}.png") / "t.csv"
        ),
        {},
    ),
    "a flag": (lambda r: write(r, "{}.png", "../drawn/{}.png"), {"masks": "../drawn"}),
    "classes too": (
        lambda r: write(r, "images/c{1}/{0}.png", "masks/c{1}/{0}.png"),
        {"masks": "masks"},
    ),
    "class folders": (lambda r: write(r, "c{1}/{0}.png", "c{1}/{0}_mask.png"), {"masks": "."}),
    "a folder of any name": (
        lambda r: write(r, "Data/{}.png", "Truth/{}_segmentation.png"),
        {"masks": "Truth"},
    ),
    "a folder for each case": (
        lambda r: write(r, "case_{}/imaging.png", "case_{}/segmentation.png"),
        {},
    ),
    "arrays": (lambda r: np.savez(r / "a.npz", images=X, masks=Y) or r / "a.npz", {}),
    "planes": (lambda r: (X[..., None], np.eye(3)[Y]), {}),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(layout, tmp_path):
    (root := tmp_path / "data").mkdir()
    make, flags = LAYOUTS[layout]
    assert_read(data := prepared(make(root), **flags))
    assert data.manifest.classes == ["0", "1", "2"]


@pytest.mark.parametrize("pattern", ["{1}/{0}", "{0}/{1}"])
def test_given_splits(pattern, tmp_path):
    for split, rows in (("train", range(7)), ("test", range(7, 10))):
        names = (pattern.format(kind, split) + "/{}.png" for kind in ("images", "masks"))
        write(tmp_path, *names, rows=rows)
    assert_read(data := prepared(tmp_path))
    np.testing.assert_array_equal([case.mask for case in data.splits()["test"].inputs], Y[7:])


def test_a_table_beside_gives_splits_and_groups(tmp_path):
    lines = (f"images/{n}.png,{'test' if n > 5 else 'train'},p{n // 2}" for n in range(10))
    (write(tmp_path) / "t.csv").write_text("\n".join(["file,split,patient", *lines]))
    data = prepared(tmp_path)
    assert [case.name for case in data.splits()["test"].inputs] == [
        f"{n}.png" for n in range(6, 10)
    ]
    assert len(set(data.manifest.clusters)) == 5


@pytest.mark.parametrize(
    "names",
    [
        ("patient{}/@.png", "patient{}/@_mask.png"),
        ("TCGA_{}/@.png", "TCGA_{}/@_mask.png"),
        ("images/case{}/@.png", "masks/case{}/@.png"),
        ("case{}/images/@.png", "case{}/masks/@.png"),
    ],
)
def test_a_patients_folder_is_a_group(names, tmp_path):
    for row in range(10):
        write(
            tmp_path,
            *(name.format(row // 2).replace("@", str(row % 2)) for name in names),
            rows=[row],
        )
    assert_read(data := prepared(tmp_path))
    assert len(set(data.manifest.clusters)) == 5
    (tmp_path / names[1].format(3).replace("@", "1")).unlink()  # Others have masks of that name.
    with pytest.raises(UserError, match="3/(images/)?1.png has no mask"):
        prepared(tmp_path)


def test_the_lists_of_pascal_voc(tmp_path):
    write(tmp_path, "JPEGImages/{}.png", "SegmentationClass/{}.png")
    (lists := tmp_path / "ImageSets" / "Segmentation").mkdir(parents=True)
    for name, rows in {"train": range(6), "val": range(6, 9), "trainval": range(9)}.items():
        (lists / f"{name}.txt").write_text("\n".join(map(str, rows)))
    (tmp_path / "SegmentationClass" / "9.png").unlink()
    assert prepared(tmp_path).manifest["given"].tolist() == ["train"] * 6 + ["validation"] * 3


@pytest.mark.parametrize("quality", [75, 100])
def test_masks_in_jpeg(quality, tmp_path):
    for row in range(10):
        write(tmp_path, rows=[row])
        (tmp_path / "masks" / f"{row}.png").unlink()
        mask = np.roll(Y[row] > 0, 3, axis=1)
        Image.fromarray(mask * np.uint8(255)).save(
            tmp_path / "masks" / f"{row}.jpg", quality=quality
        )
    assert_read(prepared(tmp_path), np.roll(Y > 0, 3, axis=2))


def test_data_with_classes_and_masks_is_classified(tmp_path):
    assert prepared(LAYOUTS["class folders"][0](tmp_path / "a")).manifest.classes == ["c0", "c1"]
    lines = (f"images/{n}.png,masks/{n}.png,{'xy'[n % 2]}" for n in range(10))
    (write(tmp_path / "b") / "t.csv").write_text("\n".join(["image,mask,label", *lines]))
    assert prepared(tmp_path / "b").manifest.classes == ["x", "y"]
    assert_read(prepared(tmp_path / "b" / "t.csv", masks="mask"))


def shuffled_palette(mask):
    order = np.roll([0, 1, 2], int(mask.sum()) // 64)
    return with_palette(order[mask].astype("uint8"), COLOURS[np.argsort(order)])


def blurred(mask):
    return Image.fromarray(
        np.abs(255 * (mask > 0) - RNG.integers(40, size=mask.shape)).astype("u1")
    )


FORMS = {
    "0 and 255": (lambda m: Image.fromarray(255 * (m > 0).astype("uint8")), Y > 0, ["0", "255"]),
    "one bit": (lambda m: Image.fromarray(m > 0), Y > 0, ["0", "255"]),
    "blurred": (blurred, Y > 0, ["0", "255"]),
    "16 bits": (lambda m: Image.fromarray(m * np.uint16(1000)), Y, ["0", "1000", "2000"]),
    "a palette": (with_palette, Y, ["0", "1", "2"]),
    "palettes that differ": (shuffled_palette, Y, ["0", "#008000", "#800000"]),
    "colours": (lambda m: Image.fromarray(COLOURS[m]), Y, ["0", "#008000", "#800000"]),
    "black on nothing": (
        lambda m: Image.fromarray(np.uint8(np.multiply.outer(m > 0, [0, 0, 0, 255]))),
        Y > 0,
        ["0", "255"],
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_forms(form, tmp_path):
    paint, expected, names = FORMS[form]
    assert_read(data := prepared(write(tmp_path, paint=paint)), expected)
    assert data.manifest.classes == names


def test_thin_outlines_and_a_named_value_are_ignored(tmp_path):
    is_outline = np.arange(32) % 8 == 0
    write(tmp_path, paint=lambda mask: with_palette(np.where(is_outline, 255, mask).astype("u1")))
    assert_read(data := prepared(tmp_path), np.where(is_outline, -1, Y.astype(int)))
    assert "The value 255 is no class" in data.describe()
    write(tmp_path)
    assert_read(prepared(tmp_path, ignore_value=2), np.where(Y == 2, -1, Y.astype(int)))


def test_a_missing_or_ill_sized_mask_is_refused_by_name(tmp_path):
    Image.fromarray(Y[0].T).save(write(tmp_path) / "masks" / "3.png")
    with pytest.raises(UserError, match=r"3.png has the size \(32, 24\)"):
        prepared(tmp_path)
    (tmp_path / "masks" / "4.png").unlink()
    with pytest.raises(UserError, match="images/4.png has no mask"):
        prepared(tmp_path)
    assert prepared(tmp_path, skip_unreadable=True).manifest.left_out == {"unreadable": 2}


def test_a_volume_and_its_mask_may_be_stored_in_other_orientations(tmp_path):
    for row in range(10):
        x, y = X[row].reshape(8, 12, 8), Y[row].reshape(8, 12, 8)
        for folder, values, sign in (("imagesTr", x, 1), ("labelsTr", y[::-1], -1)):
            (tmp_path / folder).mkdir(exist_ok=True)
            image = nibabel.Nifti1Image(
                values, np.diag([sign, 1, 1, 1]) + np.eye(4, k=3) * 7 * (sign < 0)
            )
            nibabel.save(image, tmp_path / folder / f"{row}.nii.gz")
    cases = prepared(tmp_path).dataset.samples.inputs
    np.testing.assert_array_equal([case.mask for case in cases], Y.reshape(10, 8, 12, 8))
    nibabel.save(
        nibabel.Nifti1Image(y, np.diag([-1, -1, 1, 1])), tmp_path / "labelsTr" / "9.nii.gz"
    )
    with pytest.raises(UserError, match="9.nii.gz lies in another space"):
        prepared(tmp_path)


def test_copies_stay_on_one_side():
    data = prepared((np.concatenate([X, X]), np.concatenate([Y, Y])), test_split=0.4)
    assert (splits_of(data)[0, :10] == splits_of(data)[0, 10:]).all()


@pytest.mark.parametrize("size", [(40, 50), (20, 24, 10)])
def test_a_patch_keeps_its_mask_and_rare_classes_are_seen(size):
    """Each value is its pixel's place, so it tells which class the patch must have there."""
    mask = RNG.choice([0, 5], size).astype("int16")
    mask[(7,) * len(size)] = 2
    places = np.moveaxis(np.indices(size, "float32"), 0, -1)
    cases = Cases([Case("", places, mask)], np.array([[1, 0, 1, 0, 0, 1]]))
    moves = AugmentRecipe(shift=2, warp=0.2, flip=True)
    x, y = Patches(cases, (*[12] * len(size), len(size)), moves, [0]).read(np.arange(60))
    is_clear = (np.abs(x % 1 - 0.5) > 1e-3).all(axis=-1) & (y >= 0)
    np.testing.assert_array_equal(y[is_clear], mask[tuple(np.rint(x[is_clear]).astype(int).T)])
    assert set(np.unique(y)) == {-1, 0, 2, 5}
    assert (y == 2).reshape(60, -1).any(axis=1).mean() > 0.1


def blobs(rng, *shape):
    field = gaussian_filter(rng.normal(size=shape), 2)
    mask = field > np.quantile(field, 0.7)
    return np.clip(60 + 120 * mask + rng.normal(0, 15, shape), 0, 255).astype("uint8"), mask


def put(path, values):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".npy":
        np.save(path, values)
    else:
        Image.fromarray(values.astype("uint8")).save(path)


def test_two_folders_that_may_hold_the_masks_get_a_question(tmp_path):
    rng, truths = np.random.default_rng(0), {}
    for i in range(21, 31):
        image, truths[f"{i}_training.png"] = blobs(rng, 24, 24)
        put(tmp_path / f"training/images/{i}_training.png", image)
        put(tmp_path / f"training/expert/{i}_manual1.png", truths[f"{i}_training.png"])
        put(tmp_path / f"training/mask/{i}_training_mask.png", np.tri(24))
    with pytest.raises(UserError, match="`masks=expert` or `masks=mask`"):
        kc.inspect_dataset(tmp_path)
    shutil.copytree(tmp_path / "training", tmp_path / "testing", ignore=lambda *_: ["mask"])
    for data in (prepared(tmp_path / "training", masks="expert"), prepared(tmp_path / "testing")):
        for case in data.dataset.samples.inputs:
            np.testing.assert_array_equal(case.mask, truths[case.name])


@pytest.mark.parametrize(
    ("inputs", "masks"),
    [
        ("Glioma_{i:03}/Glioma_{i:03}_{channel}.npy", "Glioma_{i:03}/Glioma_{i:03}_seg.npy"),
        ("p{i}_{channel}.npy", "p{i}_label.npy"),
        ("all/p{i}/{channel}.npy", "all/p{i}/lesion.npy"),
        ("imagesTr/case_{i}_{channel}.npy", "labelsTr/case_{i}.npy"),
    ],
)
def test_a_file_for_each_channel_needs_no_flag(tmp_path, inputs, masks):
    rng, truths = np.random.default_rng(0), []
    for i in range(6):
        image, mask = blobs(rng, 20, 21, 22)
        put(tmp_path / masks.format(i=i), mask)
        for gain, channel in enumerate(("flair", "t1"), 1):
            put(tmp_path / inputs.format(i=i, channel=channel), np.float32(gain) * image)
        truths.append((np.stack([image, 2.0 * image], axis=-1), mask))
    for case, (values, mask) in zip(prepared(tmp_path).dataset.samples.inputs, truths, strict=True):
        np.testing.assert_array_equal(case.values, values)
        np.testing.assert_array_equal(case.mask, mask)


def test_a_second_folder_of_inputs_gets_a_question(tmp_path):
    rng = np.random.default_rng(0)
    for i in range(6):
        image, mask = blobs(rng, 16, 16)
        for folder, values in {"images": image, "depth": 255 - image, "masks": mask}.items():
            put(tmp_path / f"{folder}/{i}.png", values)
    with pytest.raises(UserError, match=r"`masks=masks`.*`pattern=\{channel\}/\{case\}\.\*`"):
        kc.inspect_dataset(tmp_path)
    assert kc.inspect_dataset(tmp_path, masks="masks")["input_shape"][-1] == 1
    both = kc.inspect_dataset(tmp_path, masks="masks", pattern="{channel}/{case}.*")
    assert both["input_shape"][-1] == 2


def test_the_masks_of_one_image_are_joined_and_stay_so_in_a_manifest(tmp_path):
    rng, truths = np.random.default_rng(0), {}
    for i in range(8):
        image, mask = blobs(rng, 16, 16)
        put(tmp_path / f"data/b ({i}).png", image)
        put(tmp_path / f"data/b ({i})_mask.png", mask)
        if i % 3 == 0:
            put(tmp_path / f"data/b ({i})_mask_1.png", np.eye(16))
        truths[f"b ({i}).png"] = mask | (np.eye(16, dtype=bool) & (i % 3 == 0))
    kc.inspect_dataset(tmp_path / "data", manifest=tmp_path / "m.csv")
    for case in prepared(tmp_path / "m.csv").dataset.samples.inputs:
        np.testing.assert_array_equal(case.mask, truths[case.name])


def test_numbered_objects_get_a_question(tmp_path):
    rng = np.random.default_rng(0)
    for i in range(8):
        numbers = rng.permutation(16).reshape(4, 4)
        mask = np.kron(numbers * (numbers < 6 + i // 2), np.pad(np.ones((4, 4)), 1))
        put(tmp_path / f"images/{i}.png", blobs(rng, 24, 24)[0])
        put(tmp_path / f"masks/{i}.png", mask)
    with pytest.raises(UserError, match="`mask_values=objects`"):
        kc.inspect_dataset(tmp_path)
    assert kc.inspect_dataset(tmp_path, mask_values="objects")["classes"] == ["0", "1"]
    assert len(kc.inspect_dataset(tmp_path, mask_values="classes")["classes"]) == 9


def test_labels_that_may_mean_something_else_get_a_question(tmp_path):
    rng = np.random.default_rng(0)
    names = [f"{i % 3}_{('ann', 'bo', 'cy', 'di')[i // 3 % 4]}_{i}.png" for i in range(96)]
    for name in names:
        put(tmp_path / name, rng.integers(256, size=(6, 6)))
    with pytest.raises(UserError, match=r"`pattern=\{label\}_\{group\}_\*`"):
        kc.inspect_dataset(tmp_path)

    rows = (f"{name},{18 + i % 24}" for i, name in enumerate(names))
    (tmp_path / "t.csv").write_text("\n".join(["file,years", *rows]))
    ages = (rng.normal(size=(96, 20)), 18 + np.arange(96) % 24)
    with pytest.raises(UserError, match="24 different numbers.*`task=classification`"):
        kc.inspect_dataset(tmp_path / "t.csv")
    with pytest.raises(UserError, match="24 different numbers"):
        kc.inspect_dataset(ages)
    assert len(kc.inspect_dataset(ages, task="classification")["classes"]) == 24

    rows = (f"{name},{i % 2},{i} 2 9 1 14 3 20 2 30 1" for i, name in enumerate(names))
    (tmp_path / "t.csv").write_text("\n".join(["ImageId,ClassId,Defect", *rows]))
    with pytest.raises(UserError, match="Defect.*run lengths"):
        kc.inspect_dataset(tmp_path / "t.csv")
