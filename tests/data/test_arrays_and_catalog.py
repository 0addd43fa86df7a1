import gzip
import io
import socket

import numpy as np
import pytest
import requests
from layouts import by_split, opened, pixels_of
from prepared import prepared

import keras_capsnet as kc
from keras_capsnet.errors import UserError
from keras_capsnet.trainer.data.sources import catalog

X = np.random.default_rng(0).integers(0, 256, (6, 5, 4), "uint8")
Y = np.array([0, 1, 2, 0, 1, 2], "uint8")


def idx(array):
    return bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()


def read_npz(tmp_path, **arrays):
    np.savez(tmp_path / "data.npz", **arrays)
    return opened(str(tmp_path / "data.npz"))


def test_the_bundled_sample():
    source = opened("mnist-sample")
    assert source.classes == list("0123456789")
    assert pixels_of(by_split(source)["train"], (28, 28)).shape == (4000, 28, 28, 1)
    assert np.bincount(by_split(source)["test"].labels).tolist() == [100] * 10


@pytest.mark.parametrize("x", [X, X[..., None], X / 255, X.astype("float32"), X.astype("int64")])
@pytest.mark.parametrize("y", [Y, Y[:, None], Y + 1.0, np.eye(3)[Y], np.array(list("abc"))[Y]])
def test_forms_of_npz(tmp_path, x, y):
    part = by_split(read_npz(tmp_path, X_train=x, y_train=y))["train"]
    np.testing.assert_array_equal(pixels_of(part, (5, 4))[..., 0], X)
    np.testing.assert_array_equal(part.labels, Y)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"images": X}, "x_train and y_train. It holds: images"),
        ({"x": X, "y": Y, "x_val": X}, "validation labels are missing"),
        ({"x": X, "y": Y[1:]}, "6 images but 5 labels"),
        ({"x": np.zeros((6, 2, 3, 8, 8, 8)), "y": Y}, "suits no volume"),
        ({"x": X - 100.0, "y": Y}, "Scale them"),
        ({"x": X / 50, "y": Y}, "Scale them"),
        ({"x": X, "y": Y, "x_test": X / 255, "y_test": Y}, "of one split end at 1"),
        ({"x": X * np.nan, "y": Y}, "from nan"),
        ({"x": X, "y": Y - 1.0}, "Sample 0 has -1.0, which is out of range"),
        ({"x": X, "y": Y.astype(object)}, "Cannot read y"),
    ],
)
def test_wrong_npz(tmp_path, arrays, message):
    with pytest.raises(UserError, match=message):
        pixels_of(read_npz(tmp_path, **arrays), (5, 4))


@pytest.mark.parametrize("dtype", ["bool", "uint8", "float32"])
def test_black_and_white_npz(tmp_path, dtype):
    pixels = pixels_of(read_npz(tmp_path, x=(X > 99).astype(dtype), y=Y), (5, 4))
    np.testing.assert_array_equal(pixels[..., 0], 255 * (X > 99))


def test_idx_files_packed_or_not(tmp_path):
    (tmp_path / "train-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx(X)))
    (tmp_path / "train-labels-idx1-ubyte.gz").write_bytes(idx(Y))
    (tmp_path / "t10k-images.idx3-ubyte").write_bytes(idx(X[:2]))
    (tmp_path / "t10k-labels.idx1-ubyte").write_bytes(idx(Y[:2]))
    parts = by_split(opened(str(tmp_path)))
    np.testing.assert_array_equal(pixels_of(parts["train"], (5, 4))[..., 0], X)
    np.testing.assert_array_equal(parts["test"].labels, Y[:2])

    (tmp_path / "t10k-images.idx3-ubyte").write_bytes(idx(X[:2])[:-1])
    with pytest.raises(UserError, match="damaged: it has 39 of 40 values"):
        opened(str(tmp_path))


@pytest.mark.parametrize(
    ("dataset", "message"),
    [("fashion-mnist", "Did you mean 'fashion_mnist'"), ("./nowhere", "does not exist")],
)
def test_unknown_data_sets(dataset, message):
    with pytest.raises(UserError, match=message):
        opened(dataset)


def test_a_failed_download_says_where_to_put_the_files(tmp_path, monkeypatch):
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        for name in ("http_proxy", "https_proxy"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{unanswered.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "")
        with pytest.raises(UserError, match="train-images-idx3-ubyte.gz") as error:
            opened("mnist", data_dir=tmp_path)
    assert str(tmp_path / "downloads" / "manual") in str(error.value)


def test_a_download_is_probed_as_it_will_be_fetched(monkeypatch):
    asked = []
    monkeypatch.setattr(requests.Session, "send", lambda *_, **o: asked.append(o) or io.BytesIO())
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", "company.pem")
    catalog._require_connection("https://127.0.0.1/data.gz")
    assert asked[0]["verify"] == "company.pem"


def test_emnist_comes_upright_and_without_its_unused_classes(tmp_path, monkeypatch):
    import tensorflow_datasets as tfds

    class Letters(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            label = tfds.features.ClassLabel(num_classes=37)
            features = {"image": tfds.features.Image(shape=(4, 4, 1)), "label": label}
            return tfds.core.DatasetInfo(
                builder=self, features=tfds.features.FeaturesDict(features)
            )

        def _split_generators(self, manager):
            return {"train": self._generate_examples()}

        def _generate_examples(self):
            yield from ((i, {"image": X[0, :4].T[..., None], "label": i + 1}) for i in range(26))

    monkeypatch.setattr(Letters, "name", "emnist")
    monkeypatch.setattr(catalog, "_builder", lambda *_: Letters(data_dir=tmp_path))
    source = opened("emnist/letters")
    assert source.classes == [str(number) for number in range(1, 27)]
    np.testing.assert_array_equal(pixels_of(source, (4, 4))[0, ..., 0], X[0, :4])


def test_a_catalog_data_set_keeps_images_with_their_labels(tmp_path):
    import tensorflow_datasets as tfds

    class FlatShades(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            label = tfds.features.ClassLabel(names=["dark", "mid", "light"])
            features = {"photo": tfds.features.Image(shape=(None, None, 1)), "shade": label}
            return tfds.core.DatasetInfo(
                builder=self,
                features=tfds.features.FeaturesDict(features),
                supervised_keys=("photo", "shade"),
            )

        def _split_generators(self, manager):
            return {"train": self._generate_examples()}

        def _generate_examples(self):
            for i in range(30):
                yield i, {"photo": np.full((5 + i, 9, 1), i % 3 * 100, "uint8"), "shade": i % 3}

    data = prepared("flat_shades", data_dir=tmp_path, image_size=4)
    assert data.manifest.classes == ["dark", "mid", "light"]
    splits = data.splits()
    assert {name: len(s) for name, s in splits.items()} == {"train": 21, "validation": 3, "test": 6}
    for samples in splits.values():
        shades = samples.read(np.arange(len(samples)))[0][:, 0, 0, 0]
        np.testing.assert_array_equal(shades, samples.labels * 100)
    backwards = data.manifest.only(np.arange(30)[::-3])
    np.testing.assert_array_equal(pixels_of(backwards, (4, 4))[:, 0, 0, 0], backwards.labels * 100)
    kc.inspect_dataset("flat_shades", data_dir=tmp_path, manifest=tmp_path / "all.csv")
    again = opened(tmp_path / "all.csv")
    np.testing.assert_array_equal(*(pixels_of(each, (4, 4)) for each in (again, data.manifest)))
