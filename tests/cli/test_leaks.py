"""With labels that images say nothing about, every honest test scores chance."""

import shutil

import keras
import numpy as np
import pytest
from drawn import scene
from PIL import Image
from run_files import files_in, read_csv
from stand_ins import runs_without_saved_model

import keras_capsnet as kc
from keras_capsnet.trainer.cli.main import main

# A model that learns sixty images by heart in moments.
BY_HEART = ["--preset", "mnist", "--conv-filters", 16, "--primary-types", 4, "--no-decoder"]
BY_HEART += ["--routings", 1, "--shift", 0, "--epochs", 3, "--epoch-steps", 80, "--no-report"]
BY_HEART += ["--learning-rate", 0.003]


def write_scenes(root, seed, count=60):
    rng = np.random.default_rng(seed)
    for number in range(count):
        (folder := root / "abcd"[number % 4]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(scene(rng, 24)).save(folder / f"{seed}-{number}.png")
    return root


def with_copies(root):
    for path in list(root.glob("*/*.png")):
        shutil.copy(path, path.with_stem(f"{path.stem} (2)"))
        Image.open(path).resize((40, 40)).save(path.with_name(f"small{path.stem}.jpg"))
    return root


def assert_chance(test):
    low, high = test["accuracy_interval"]
    assert low < 0.25 < high


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    root = tmp_path_factory.mktemp("base")
    flags = ["--dataset", write_scenes(root / "data", 0), "--out", root / "run", *BY_HEART]
    with runs_without_saved_model():
        assert main(["train", *map(str, flags)]) == 0
    run = kc.open_run(root / "run")
    assert run.history["accuracy"][-1] > 0.9  # So a leak would show.
    return run


@pytest.fixture
def data(base):
    return base.path.parent / "data"


def test_copies_stay_on_one_side(cli, tmp_path):
    data = with_copies(write_scenes(tmp_path / "data", 1))
    result = cli("train", "--dataset", data, "--out", tmp_path / "run", *BY_HEART)
    assert "180 images make 60 groups" in result.err and "over 12 groups" in result.out
    assert_chance(kc.open_run(tmp_path / "run").metrics["test"])


@pytest.mark.long
def test_copies_stay_in_one_fold_under_a_backbone(cli, tmp_path):
    layers = [keras.Input((6, 6, 3)), keras.layers.Flatten()]
    keras.Sequential(layers).save(backbone := tmp_path / "net.keras")
    flags = ["--backbone", backbone, "--folds", 3, "--epochs", 25, "--routings", 1, "--no-report"]
    data = with_copies(write_scenes(tmp_path / "data", 1))
    cli("train", "--dataset", data, "--out", tmp_path / "run", *flags)
    run = kc.open_run(tmp_path / "run")
    assert run.history["accuracy"][-1] > 0.9
    assert_chance(run.metrics["test"])
    assert cli("evaluate", run.path, "--json").json() == run.metrics["test"]


def test_a_file_in_a_run_folder_counts_as_that_run(cli, base, data, tmp_path):
    inside = cli("evaluate", base.path / "model.keras", "--dataset", data, "--json").json()
    assert inside == base.metrics["test"] and inside["overlap_with_training"] == "none"

    lone = shutil.copy(base.path / "model.keras", tmp_path)
    assert (
        "unknown whether the model, or a file that it began from, was trained"
        in cli("evaluate", lone, "--dataset", data).out
    )
    both = cli("evaluate", base.path, lone, "--json").json()
    assert (both["samples"], both["models"], both["overlap_with_training"]) == (12, 2, "unknown")


def test_resized_copies_in_other_data_are_left_out(cli, base, data, tmp_path):
    other = write_scenes(tmp_path, 2, 20)
    for path in data.glob("*/*"):
        Image.open(path).resize((50, 40)).save(other / path.parent.name / f"{path.stem}.jpg")
    found = cli("evaluate", base.path, "--dataset", other, "--json").json()
    assert (found["samples"], found["left_out"]) == (36, {"trained_on": 44})
    assert_chance(found)


def test_augmented_copies_in_other_data_are_known_by_name(cli, base, data, tmp_path):
    for path in data.glob("*/*"):
        (folder := tmp_path / path.parent.name).mkdir(exist_ok=True)
        Image.open(path).rotate(30).save(folder / f"{path.stem}_png.rf.00ff.jpg")
    found = cli("evaluate", base.path, "--dataset", tmp_path, "--json").json()
    assert (found["samples"], found["left_out"]) == (16, {"trained_on": 44})


@pytest.mark.usefixtures("eagerly")
def test_an_ensemble_is_tested_on_what_none_has_seen(cli, base, data, tmp_path):
    flags = [*BY_HEART, "--epochs", 1, "--epoch-steps", 1, "--split-seed", 1, "--test-split", 0.5]
    other = tmp_path / "b"
    cli("train", "--dataset", data, "--out", other, *flags)
    seen = len(files_in(base.path, "test") & files_in(other, "train"))
    assert seen
    for arguments in ([other], [other / "model.keras"], [other, "--dataset", data]):
        found = cli("evaluate", base.path, *arguments, "--json").json()
        assert (found["samples"], found["left_out"]) == (12 - seen, {"trained_on": seen})


@pytest.mark.long
def test_what_a_base_has_learned_is_never_tested_on(cli, base, data, tmp_path):
    flags = ["--dataset", data, "--epochs", 1, "--epoch-steps", 5, "--no-report", "--no-decoder"]
    cli("train", *flags, "--init-from", base.path, "--folds", 3, "--out", tmp_path / "heir")
    heir = kc.open_run(tmp_path / "heir")
    assert (heir.metrics["test"]["samples"], heir.metrics["left_out"]) == (16, {"trained_on": 44})
    tested = {row["file"].split("/")[-1] for row in read_csv(heir.path / "predictions.csv")}
    assert len(tested) == 16 and not tested & files_in(base.path, "train")

    # The heir's last model has seen the rest, apart from its validation split.
    flags += ["--init-from", heir.path, "--out", tmp_path / "third"]
    shutil.copytree(data, seen := tmp_path / "seen")
    for name in files_in(heir.path, "validation"):
        next(seen.glob(f"*/{name}")).unlink()
    assert "Nothing is left to test on" in cli("train", *flags, "--dataset", seen, status=2).err


@pytest.mark.usefixtures("eagerly")
def test_a_group_that_was_trained_on_is_known_in_a_new_table(cli, tmp_path):
    def table(name, seed):
        files = sorted(write_scenes(tmp_path / name, seed).glob("*/*"))
        rows = (f"{path},{path.parent.name},P{number // 3}" for number, path in enumerate(files))
        (tmp_path / f"{name}.csv").write_text("\n".join(["file,label,patient_id", *rows]))
        return tmp_path / f"{name}.csv"

    flags = [*BY_HEART, "--epochs", 1, "--epoch-steps", 1, "--validation-split", 0]
    result = cli("train", "--dataset", table("first", 3), "--out", tmp_path / "run", *flags)
    assert "groups in column 'patient_id'" in result.err
    found = cli("evaluate", tmp_path / "run", "--dataset", table("later", 4), "--json").json()
    assert (found["samples"], found["groups"], found["left_out"]) == (12, 4, {"trained_on": 48})


def test_the_packages_models_know_their_training_digits(cli, digits, tmp_path):
    x, y = (np.concatenate([digits[i][:30], digits[i + 2][:20]]) for i in (0, 1))
    np.savez(tmp_path / "mixed.npz", x=x, y=y)
    found = cli("evaluate", "compact:mnist", "--dataset", tmp_path / "mixed.npz", "--json").json()
    assert (found["samples"], found["left_out"]) == (20, {"trained_on": 30})


def test_the_samples_are_stored_and_read_back(cli, base, data, tmp_path):
    assert len(read_csv(base.path / "samples.csv")) == 60
    moved = shutil.copytree(data, tmp_path / "moved")
    (moved / "test.txt").write_text("a/0-0.png\nb/0-1.png\n")
    assert kc.inspect_dataset(moved)["splits"]["test"] == 2
    assert cli("evaluate", base.path, "--dataset", moved, "--json").json() == base.metrics["test"]


@pytest.mark.usefixtures("eagerly")
def test_a_run_follows_its_samples_whatever_is_added(cli, tmp_path):
    files = sorted(write_scenes(tmp_path / "data", 5, 20).glob("*/*"))
    table, run = tmp_path / "data/labels.csv", tmp_path / "run"

    def write_table(label_of):
        rows = [f"{path.parent.name}/{path.name},{label_of(path)}" for path in files]
        table.write_text("\n".join(["file,label", *rows]))

    write_table(lambda path: path.parent.name)
    flags = [*BY_HEART, "--epochs", 1, "--epoch-steps", 1, "--validation-split", 0]
    cli("train", "--dataset", table, "--out", run, *flags)
    stored, tested = kc.open_run(run).metrics["test"], files_in(run, "test")

    files = sorted(write_scenes(tmp_path / "data", 6, 8).glob("*/*"))
    write_table(lambda path: path.parent.name)
    assert cli("evaluate", run, "--json").json() == stored
    cli("train", "--out", run, "--resume", "--epochs", 2)
    assert files_in(run, "test") == tested
    assert [each["support"] for each in kc.open_run(run).metrics["test"]["classes"]] == [1] * 4

    def assert_stops():
        cli("evaluate", run, status=2)
        cli("train", "--out", run, "--resume", "--epochs", 3, status=2)

    sample = next(path for path in files if path.name in tested and path.parent.name == "a")
    write_table(lambda path: "b" if path == sample else path.parent.name)
    assert_stops()
    write_table(lambda path: path.parent.name)
    Image.open(sample).rotate(90).save(sample)
    assert_stops()
    sample.unlink()
    assert_stops()


@pytest.mark.usefixtures("eagerly")
def test_other_data_beside_a_runs_own_is_not_taken_for_it(cli, tmp_path):
    files = sorted(write_scenes(tmp_path / "project/data", 5, 30).glob("*/*"))

    def table(name, paths, header="file,label"):
        rows = [f"data/{path.parent.name}/{path.name},{path.parent.name}" for path in paths]
        (tmp_path / "project" / name).write_text("\n".join([header, *rows]))
        return tmp_path / "project" / name

    run, flags = tmp_path / "project/run", [*BY_HEART, "--epochs", 1, "--epoch-steps", 1]
    cli("train", "--dataset", table("own.csv", files[3:]), "--out", run, *flags)
    stored = kc.open_run(run).metrics["test"]
    tested = [path for path in files if path.name in str(files_in(run, "test"))]

    def evaluated(dataset, *flags, status=0):
        return cli("evaluate", run, "--dataset", dataset, "--json", *flags, status=status)

    assert (
        evaluated(table("new.csv", files[:3], "file,a"), "--label-column", "a").json()["samples"]
        == 3
    )
    assert evaluated(table("some.csv", tested[:1])).json()["samples"] == 1
    assert (
        "gone.png"
        in evaluated(table("bad.csv", [*files, files[0].with_name("gone.png")]), status=2).err
    )
    assert (
        "does not hold"
        in cli(
            "train", "--out", run, "--resume", "--dataset", tmp_path / "project/new.csv", status=2
        ).err
    )
    assert evaluated(table("again.csv", files[3:])).json() == stored

    moved = (tmp_path / "project").rename(tmp_path / "moved")
    assert cli("evaluate", moved / "run", "--json").json() == stored
