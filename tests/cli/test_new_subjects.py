"""New data is grouped as a run's own was, so that its interval allows for a few subjects."""

from itertools import product

from PIL import Image


def test_three_new_people_are_groups_if_the_runs_own_people_were(cli, tmp_path, rng):
    people = {"old": ["ann", "bo", "cy", "dee", "eli", "flo"], "new": ["uma", "vic", "wes"]}
    for folder, names in people.items():
        for number, (name, label, _) in enumerate(product(names, "ab", range(4))):
            path = tmp_path / folder / label / f"{name}_{number}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(rng.integers(256, size=(8, 8), dtype="uint8")).save(path)
    run = tmp_path / "run"
    flags = ["--conv-filters", 2, "--epochs", 1, "--epoch-steps", 1, "--no-report"]
    cli("train", "--dataset", tmp_path / "old", "--preset", "compact", "--out", run, *flags)

    def interval(*flags):
        result = cli("evaluate", run, "--dataset", tmp_path / "new", "--json", *flags)
        return result.json()["accuracy_interval"]

    assert interval() == interval("--pattern", "*/{group}_*") != interval("--ignore-groups")
