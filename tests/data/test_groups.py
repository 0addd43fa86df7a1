"""Whatever samples share stays on one side of the split, and everyday names make no groups."""

import re
import string
from itertools import product

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from prepared import assert_same, prepared
from scipy.ndimage import gaussian_filter

import keras_capsnet as kc
from keras_capsnet.errors import UserError
from keras_capsnet.trainer.data.groups import TrainedOn

RNG = np.random.default_rng(0)
FIRST_NAMES = ["ann", "bo", "cy", "dee", "eli", "flo", "gus", "hal", "ida", "jo", "kim", "lou"]


def save(path, pixels=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = RNG.integers(256, size=(6, 6)) if pixels is None else pixels
    Image.fromarray(pixels.astype("uint8")).save(path)


def write(root, scheme, subjects=12, takes=4, crosses=False):
    """Return the subject of each file. A subject has one class, or is in both."""
    found = {}
    for s, t in np.ndindex(subjects, takes):
        label = "ab"[(s + t * crosses) % 2]
        digest = f"{(s + 1) * 2654435761 % 2**32:08x}"
        name = scheme.format(label=label, s=s + 1, t=t + 1, name=FIRST_NAMES[s], hash=digest)
        save(root / f"{name}.png")
        found[f"{name}.png"] = (s, label)
    if "{label}" not in scheme:
        rows = [(name, label) for name, (_, label) in found.items()]
        pd.DataFrame(rows, columns=["file", "label"]).to_csv(root / "labels.csv", index=False)
    return {name: subject for name, (subject, _) in found.items()}


def assert_whole(data, subject_of):
    manifest = data.manifest
    subjects = [subject_of[name] for name in manifest["name"]]
    for splits in manifest.all_splits().values():
        assert pd.Series(splits).groupby(subjects).nunique().max() == 1
    assert manifest.is_tested.any()


def assert_twelve_whole(data, subject_of):
    assert_whole(data, subject_of)
    assert len(set(data.manifest.clusters)) == 12


@pytest.mark.parametrize("crosses", [False, True])
@pytest.mark.parametrize(
    "scheme",
    [
        "{label}/S{s:02}_trial{t}",
        "{label}/S{s:03}R{t:02}",
        "{label}/mouse{s:02}/trial{t}",
        "{label}/S{s:02}/session{t}",
        "{label}/session{t}_subject{s}",
        "{label}/day{t}_rat{s}",
        "{label}/OAS1_{s:04}_MR1_mpr-{t}",
        "{label}/{name}_{t:02}",
        "{label}/{hash}_nohash_{t}",
        "{label}/2021-03-{s:02}/IMG_{t:04}",
        "{label}/cam{t}_patient-{s}",
        "{label}/{s:02}a{t:02}Fa",
        "scans/{s:08}_{t:03}",
        "scans/patient{s:02}_{t}",
    ],
)
def test_subjects_in_names_stay_whole(tmp_path, scheme, crosses):
    subject_of = write(tmp_path, scheme, crosses=crosses)
    data = prepared(tmp_path)
    assert_whole(data, subject_of)
    assert "48 images make 12 groups" in data.kept_together()


@pytest.mark.parametrize("seed", range(30))
def test_any_naming_scheme_keeps_subjects_whole_or_gets_a_question_with_its_answer(tmp_path, seed):
    rng = np.random.default_rng(seed)

    def word():
        return "".join(rng.choice(list(string.ascii_lowercase[6:]), rng.integers(2, 6)))

    def numbered(field):
        return (
            rng.choice([word(), word() + "_", word().upper(), ""])
            + f"{{{field}:0{rng.integers(1, 5)}}}"
        )

    parts = [rng.choice([numbered("s"), numbered("s"), "{name}", "{hash}"]), numbered("t")]
    parts = [*rng.permutation(parts)]
    parts.insert(rng.integers(3), word())
    first, second = rng.choice(["_", "-", " ", "/"]), rng.choice(["_", "-", "."])
    scheme = rng.choice(["{label}/", "files/"]) + f"{parts[0]}{first}{parts[1]}{second}{parts[2]}"
    subject_of = write(tmp_path, scheme, subjects=rng.integers(6, 13), takes=rng.integers(2, 9))
    flags = {"label_column": "label"} if scheme.startswith("files") else {}
    try:
        data = prepared(tmp_path, **flags)
    except UserError as error:
        answers = re.findall(r"`pattern=(.*?\{group\}.*?)`", str(error))
        data = prepared(tmp_path, pattern=answers[-1], **flags)
    assert_whole(data, subject_of)


@pytest.mark.parametrize(
    "name",
    [
        lambda i: f"{('IMG', 'DSC')[i // 2 % 2]}_{i // 4:04}",
        lambda i: f"{RNG.integers(1e9)}_{RNG.integers(1e9):x}_{'mnzbco'[i // 2 % 6]}",
        lambda i: f"{(('beagle', 'poodle'), ('manx', 'siamese'))[i % 2][i // 2 % 2]}/{i // 4}",
        lambda i: f"{('old', 'new')[i // 2 % 2]}_{('dog', 'cat')[i % 2]}{i // 4}",
        lambda i: f"photo ({i // 2})",
        lambda i: f"leaf_{i // 2:03}",
        lambda i: f"cam{i // 2 % 3}_{i}",
        lambda i: f"n0{(2099601, 2123045)[i % 2]}_{i // 2}",
    ],
)
def test_everyday_names_make_no_groups(tmp_path, name):
    for i in range(60):
        save(tmp_path / ("dog", "cat")[i % 2] / f"{name(i)}.png")
    assert not any(prepared(tmp_path).manifest["group"])


def test_a_few_subjects_stay_whole_and_too_few_are_refused(tmp_path):
    subject_of = write(tmp_path / "four", "{label}/mouse{s}/{t}", subjects=4, takes=10)
    assert_whole(prepared(tmp_path / "four"), subject_of)
    write(tmp_path / "two", "{label}/patient{s}_{t}", subjects=2, takes=10)
    with pytest.raises(UserError, match="No group can be held out.*patient1.*ignore_groups"):
        prepared(tmp_path / "two")
    assert prepared(tmp_path / "two", ignore_groups=True).manifest.is_tested.sum() == 4


def test_spellings_of_a_subject_are_one_and_a_later_file_of_it_counts_as_seen(tmp_path):
    write(tmp_path / "old", "{label}/patient{s:02}_{t}")
    save(tmp_path / "old/a/Patient_1_9.png")
    old = prepared(tmp_path / "old")
    assert len(set(old.manifest.clusters)) == 12
    for name in ("a/patient 3 again", "b/patient40", "a/x", "b/y", "a/z", "b/w"):
        save(tmp_path / f"new/{name}.png")
    new = prepared(tmp_path / "new")
    past = TrainedOn.of(old.dataset, np.ones(len(old.manifest), bool))
    is_seen = past.among(new.dataset, new.manifest.clusters)
    assert new.manifest["name"][is_seen].tolist() == ["a/patient 3 again.png"]


def test_numbers_of_any_length_and_spelling_line_up(tmp_path):
    subject_of = {}
    for s, t in np.ndindex(12, 3):
        name = f"{'ab'[s % 2]}/rat{'_' * (t % 2)}{5**s}-{('A0SK', '3C', 'BH')[t]}.png"
        save(tmp_path / name)
        subject_of[name] = s
    assert_twelve_whole(prepared(tmp_path), subject_of)


def test_given_splits_may_count_afresh_but_not_share_a_subject(tmp_path):
    for split in ("train", "test"):
        write(tmp_path / "afresh" / split, "{label}/shot{s}_{t}")
    assert prepared(tmp_path / "afresh").manifest.is_tested.sum() == 48
    write(tmp_path / "shared/train", "{label}/mouse{s}_{t}")
    write(tmp_path / "shared/test", "{label}/mouse{s}_1{t}")
    with pytest.raises(UserError, match="several splits: 'mouse1'.*come from a part of the name"):
        prepared(tmp_path / "shared")


def table_of_clips(root, **columns):
    names = [f"{i}.png" for i in range(60)]
    for name in names:
        save(root / name)
    table = pd.DataFrame({"file": names, "class": ["ab"[i // 3 % 2] for i in range(60)]})
    table.assign(**columns).to_csv(root / "clips.csv", index=False)
    return {name: i // 3 for i, name in enumerate(names)}


@pytest.mark.parametrize("heading", ["fsID", "rat", "src_file"])
def test_a_column_of_ids_makes_groups_and_an_age_does_not(tmp_path, heading):
    ids = np.arange(60) // 3 + 700
    subject_of = table_of_clips(tmp_path, age=RNG.integers(20, 30, 60), **{heading: ids})
    data = prepared(tmp_path)
    assert_whole(data, subject_of)
    assert f"share the column {heading!r}" in data.kept_together()
    assert not any(prepared(tmp_path, group_column="none").manifest["group"])


@pytest.mark.parametrize("values", [FIRST_NAMES[:10], range(10)])
def test_a_column_that_lists_its_values_in_blocks_makes_groups(tmp_path, values):
    table_of_clips(tmp_path, wsi=np.repeat(values, 6))
    assert_whole(prepared(tmp_path), {f"{i}.png": i // 6 for i in range(60)})


@pytest.mark.parametrize(
    "scheme", ["{label}/D{t:02}_SA{s:02}_R1", "{label}/a{t}_s{s}_t1", "{label}/S{t}P{s}R1"]
)
def test_two_numbered_parts_that_cross_get_a_question(tmp_path, scheme):
    for take in (1, 2):
        write(tmp_path, scheme[:-1] + str(take), takes=6, crosses=True)
    with pytest.raises(UserError, match="may name the subjects"):
        prepared(tmp_path)


@pytest.mark.parametrize(
    ("name", "subjects"),
    [
        (lambda s, t, label: f"{FIRST_NAMES[s]}_{label[0]}{t + 1:02}", 4),
        (lambda s, t, label: f"{FIRST_NAMES[s]}_{t}", 3),
        (lambda s, t, label: f"{('front', 'left', 'top')[t % 3]}_{2 * s + t // 3 + 1}", 6),
        (lambda s, t, label: f"{t + 1:02}_{FIRST_NAMES[s][:2]}", 8),
        (lambda s, t, label: f"{s + 3:02}{'ab'[t % 2]}{t + 1:02}{label[0]}{'xy'[s % 2]}", 8),
        (
            lambda s, t, label: f"Ses0{s + 1}{'FM'[t % 2]}_{('imp', 'act')[s * t % 2]}{t}_{t % 2}",
            5,
        ),
    ],
)
def test_a_subject_among_other_codes_gets_a_question_with_a_true_answer(tmp_path, name, subjects):
    subject_of = {}
    for label in ("joy", "fear"):
        for s, t in np.ndindex(subjects, 6):
            file = f"{label}/{name(s, t, label)}.png"
            save(tmp_path / file)
            subject_of[file] = (s, t // 3) if "front" in name(s, 0, label) else s
    with pytest.raises(UserError, match="may name the subjects") as question:
        prepared(tmp_path)

    def finds_the_subjects(pattern):
        manifest = prepared(tmp_path, pattern=pattern).manifest
        pairs = set(zip(map(subject_of.get, manifest["name"]), manifest["group"], strict=True))
        return len(pairs) == len(set(subject_of.values())) == len(set(manifest["group"]))

    answers = re.findall(r"`pattern=(.*?)`", str(question.value))
    assert sum(map(finds_the_subjects, answers)) == 1


def test_a_letter_before_some_subjects_does_not_shift_the_other_parts(tmp_path):
    subject_of = {}
    for s, t, cell in np.ndindex(12, 5, 2):
        name = f"{('ill', 'well')[s % 2]}/UID_{'H' * (s % 2)}{s // 2 + 1}_{t + 1}_{cell + 1}.png"
        save(tmp_path / name)
        subject_of[name] = s
    assert_whole(prepared(tmp_path), subject_of)


@pytest.mark.parametrize("prefix", ["Copy of ", "batch2-", "new_"])
def test_a_prefix_on_some_names_neither_makes_a_group_nor_parts_one(tmp_path, prefix):
    subject_of = {}
    for s, t in np.ndindex(12, 5):
        name = f"{'ab'[s % 2]}/{prefix * (t > 2)}{1800 + 7 * s}_{t}.png"
        save(tmp_path / name)
        subject_of[name] = s
    assert_twelve_whole(prepared(tmp_path), subject_of)


def test_the_prefix_aug_leaves_its_original_whole(tmp_path):
    subject_of = write(tmp_path, "{label}/{s}_{t}") | write(tmp_path, "{label}/aug_{s}_{t}")
    assert_twelve_whole(prepared(tmp_path), subject_of)


def test_splits_may_part_a_number_that_only_duplicates_share_but_not_a_subjects(tmp_path):
    for (shift, label), number in product(enumerate(["cat", "dog"]), range(15)):
        is_tested = (number + shift) % 5 == 0
        folder = f"{('train', 'test')[is_tested]}/{label}"
        for copy in range(1 if is_tested else 3):
            save(tmp_path / "duplicates" / folder / f"{number}_aug{copy}.png")
            save(tmp_path / "takes" / folder / f"{number}_{copy}.png")
    manifest = prepared(tmp_path / "duplicates").manifest
    assert (len(set(manifest.clusters)), manifest.is_tested.sum()) == (30, 6)
    with pytest.raises(UserError, match="several splits"):
        prepared(tmp_path / "takes")


@pytest.mark.parametrize(
    "form",
    [
        "WhatsApp Image %Y-%m-%d at %H.%M.%S",
        "Screenshot from %Y-%m-%d %H-%M-%S",
        "vlcsnap-%Y-%m-%d-%Hh%Mm%Ss123",
        "IMG_%Y%m%d_%H%M%S",
        "IMG-%Y%m%d-WA00%H",
        "%Y_0%H%M%S",
        "%H0px-%j%M%S",
    ],
)
def test_times_and_sizes_in_names_do_not_undo_the_datas_own_splits(tmp_path, form):
    seconds = np.random.default_rng(0).integers(2e8, size=200)
    for i, moment in enumerate(pd.to_datetime(1.5e9 + seconds, unit="s")):
        save(tmp_path / ("train", "test")[i > 159] / "ab"[i % 2] / f"{moment:{form}}.png")
    assert prepared(tmp_path).manifest.is_tested.sum() == 40


@pytest.mark.parametrize("form", ["%Y-%m-%d_%H-%M-%S_P{s}", "%Y%m%d_%H%M%S_{name}"])
def test_the_person_behind_a_time_is_the_subject(tmp_path, form):
    subject_of = {}
    for i, moment in enumerate(pd.date_range("2024-03-01", periods=96, freq="4007s")):
        stem = moment.strftime(form.format(s=i % 12 + 1, name=FIRST_NAMES[i % 12]))
        name = f"{'ab'[i // 12 % 2]}/{stem}.png"
        save(tmp_path / name)
        subject_of[name] = i % 12
    assert_whole(prepared(tmp_path), subject_of)


def test_days_that_each_have_one_class_stay_whole(tmp_path):
    subject_of = write(tmp_path, "{label}/IMG_202403{s:02}_1015{t:02}")
    assert_whole(prepared(tmp_path), subject_of)


def test_a_few_numbers_behind_each_samples_own_may_be_ratings(tmp_path):
    for i in range(80):
        save(tmp_path / f"all/{'ab'[i % 2]}/{i}_{i % 8 + 1}.png")
        save(tmp_path / f"split/{('train', 'test')[i > 55]}/{'ab'[i % 2]}/{i}_{i % 8 + 1}.png")
    with pytest.raises(UserError, match="may name the subjects.*ignore_groups"):
        prepared(tmp_path / "all")
    assert not any(prepared(tmp_path / "split").manifest["group"])


def test_a_few_words_before_one_number_are_not_numbered_subjects(tmp_path):
    write(tmp_path, "{label}/SOB_x{label}-14-{hash}-{t}")
    assert len(set(prepared(tmp_path).manifest.clusters)) == 12


def test_a_number_behind_several_words_makes_groups(tmp_path):
    subject_of = {}
    for view in ("left", "right", "front"):
        subject_of |= write(tmp_path, f"{{label}}/{view}_40{{s}}", takes=1)
    assert_whole(prepared(tmp_path), subject_of)


@pytest.mark.parametrize("name", ["subject{s}_{k}", "subject{s}/session{k}", "S0{s}R0{k}"])
def test_a_label_for_each_step_beats_the_paths_which_give_the_subjects(tmp_path, name):
    subject_of = {}
    for s, k in np.ndindex(6, 3):
        path = tmp_path / f"{name.format(s=s + 1, k=k + 1)}.csv"
        path.parent.mkdir(exist_ok=True)
        steps = pd.DataFrame(RNG.normal(size=(200, 2)), columns=["ax", "ay"])
        steps.assign(label=np.arange(200) // 50 % 2).to_csv(path, index=False)
        subject_of[path.relative_to(tmp_path).as_posix()] = s
    manifest = prepared(tmp_path, window=16).manifest
    assert manifest.classes == ["0", "1"]
    subjects = [subject_of[file] for file in manifest["file"]]
    assert pd.Series(manifest["split"]).groupby(subjects).nunique().max() == 1


def test_official_folds_stay_whole(tmp_path):
    folds = np.arange(60) // 12 + 1
    table_of_clips(tmp_path, fold=folds)
    fold_of = {f"{i}.png": fold for i, fold in enumerate(folds)}
    data = prepared(tmp_path)
    assert_whole(data, fold_of)
    assert data.sizes() == "36 train, 12 validation, 12 test"
    manifest = prepared(tmp_path, folds=5).manifest
    assert manifest["fold"].tolist() == [fold_of[name] for name in manifest["name"]]


@pytest.mark.parametrize("where", ["array", "table", "list"])
def test_groups_beside_arrays(tmp_path, where):
    subjects = np.arange(60) // 5
    arrays = {"x": RNG.normal(size=(60, 20)), "y": subjects % 2}
    np.savez(tmp_path / "data.npz", **arrays, **({"rat": subjects} if where == "array" else {}))
    if where == "table":
        pd.DataFrame({"Patient": subjects, "age": 50}).to_csv(tmp_path / "meta.csv", sep=";")
    if where == "list":
        np.savetxt(tmp_path / "subject_train.txt", subjects, "%d")
    assert_whole(prepared(tmp_path), {f"sample {i}": s for i, s in enumerate(subjects)})


def windows_of(recordings, hop, length=64):
    starts = range(0, recordings.shape[1] - length + 1, hop)
    return np.float32([each[start : start + length] for each in recordings for start in starts])


@pytest.mark.parametrize("hop", [8, 32])
@pytest.mark.parametrize("are_scaled", [False, True])
def test_windows_that_were_cut_beforehand_stay_together(hop, are_scaled):
    x = windows_of(RNG.normal(size=(10, 64 + 5 * hop)).cumsum(axis=1), hop)
    if are_scaled:
        x = (x - x.mean(axis=1, keepdims=True)) / x.std(axis=1, keepdims=True)
    subjects = RNG.permutation(60)
    data = prepared((x[subjects], subjects // 6 % 2))
    assert_whole(data, {f"sample {i}": row // 6 for i, row in enumerate(subjects)})
    assert len(set(data.manifest.clusters)) == 10


def test_a_class_of_one_recording_is_split_in_time_and_its_manifest_followed(tmp_path):
    x = windows_of(RNG.normal(size=(2, 64 + 99 * 16)), 16)
    np.savez(tmp_path / "x.npz", x=x, y=np.arange(200) // 100)
    data = prepared(tmp_path / "x.npz")
    rows = data.manifest["row"]
    test, train = (rows[data.manifest["split"] == split] for split in ("test", "train"))
    is_same_class = test[:, None] // 100 == train // 100
    assert np.abs(test[:, None] - train)[is_same_class].min() >= 4
    assert len(test) >= 20 and len(train) >= 100
    kc.inspect_dataset(tmp_path / "x.npz", manifest=tmp_path / "m.csv")
    assert_same(data, prepared(tmp_path / "m.csv"))


def test_new_windows_that_overlap_trained_ones_count_as_seen():
    recordings = RNG.normal(size=(24, 200))
    labels = np.arange(24) % 2
    old = prepared((recordings[:, 64:128], labels))
    past = TrainedOn.of(old.dataset, np.ones(24, bool))
    starts = np.tile([0, 30, 100, 130], 6)
    new = prepared(
        (np.array([x[i : i + 64] for x, i in zip(recordings, starts, strict=True)]), labels)
    )
    is_seen = past.among(new.dataset, new.manifest.clusters)
    assert is_seen.tolist() == np.isin(starts, [30, 100]).tolist()


def test_no_overlap_is_lost_among_thousands_of_short_windows():
    recordings = gaussian_filter(RNG.normal(size=(60, 64 + 49 * 32)), (0, 2))
    data = prepared((windows_of(recordings, 32), np.arange(3000) // 50 % 2))
    assert len(set(data.manifest.clusters)) == 60


def test_steady_tones_do_not_overlap():
    steps = np.arange(200) + RNG.integers(100, size=(40, 1))
    x = np.sin(steps * np.pi / np.repeat([12, 20], 20)[:, None]) * RNG.uniform(1, 2, (40, 1))
    assert not any(prepared((x, np.arange(40) // 20)).manifest["group"])


def test_trains_of_pulses_do_not_overlap():
    x = np.tile([0.0, 0.0, 1.0, 0.0], (60, 150))
    x[:, :32] += RNG.normal(0, 0.002, 32) * RNG.uniform(0.5, 2, (60, 32))
    x[:, 400:432] += x[::-1, :32] - x[:, 100:132]
    x[:, 2::4] += RNG.normal(0, 0.002, (60, 150))
    assert not any(prepared((x, np.arange(60) % 2)).manifest["group"])


def test_tiles_stay_with_their_image_whatever_their_names(tmp_path):
    subject_of = {}
    numbers = iter(RNG.permutation(54))
    for image in range(6):
        pixels = RNG.integers(256, size=(64, 64))
        for row, column in np.ndindex(3, 3):
            name = f"{'ab'[image % 2]}/{next(numbers)}.png"
            save(tmp_path / name, pixels[16 * row :, 16 * column :][:32, :32])
            subject_of[name] = image
    assert_whole(prepared(tmp_path), subject_of)


def test_a_single_stack_is_split_in_blocks(tmp_path):
    stack = gaussian_filter(RNG.normal(size=(40, 24, 24)), (0.8, 2, 2))
    for z, plane in enumerate(stack / stack.std()):
        save(tmp_path / f"images/{z}.png", np.clip(128 + 40 * plane, 0, 255))
        save(tmp_path / f"masks/{z}.png", plane > 0)
    manifest = prepared(tmp_path).manifest
    depths = np.array([int(name.removesuffix(".png")) for name in manifest["name"]])
    test, train = (depths[manifest["split"] == split] for split in ("test", "train"))
    assert np.abs(test[:, None] - train).min() > 1 and len(train) >= 24


def test_splits_below_any_folder_of_inputs_are_kept(tmp_path):
    for split, city, i in product(["train", "val"], range(5), range(3)):
        name = f"{split}/{FIRST_NAMES[city + 5 * (split == 'val')]}/{split}{city}{i}.png"
        save(tmp_path / "left" / name)
        save(tmp_path / "truth" / name, RNG.integers(2, size=(6, 6)))
    manifest = prepared(tmp_path, masks="truth").manifest
    assert ["val/" in file for file in manifest["file"]] == (manifest["given"] != "train").tolist()
