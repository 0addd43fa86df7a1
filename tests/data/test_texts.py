"""Texts and sequences: their layouts, their tokens, and which of them stay together."""

import gzip
import unicodedata

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import keras_capsnet as kc
from keras_capsnet.errors import UserError
from keras_capsnet.models.contract import InputContract
from keras_capsnet.preprocessing import preprocessor_for
from keras_capsnet.trainer.data.inputs import inputs_of
from keras_capsnet.trainer.opening import requested
from keras_capsnet.trainer.request import Request
from keras_capsnet.trainer.training.data import prepare

RNG = np.random.default_rng(0)
WORDS = ["red", "green", "blue", "small", "large", "old", "new", "café", "quiet", "loud", "wet"]
TEXTS = [f'{" ".join(RNG.permutation(WORDS)[:6])}, said "number {i}"' for i in range(40)]
TABLE = pd.DataFrame({"text": TEXTS, "label": ["yes", "no"] * 20})


def prepared(path, **flags):
    request = Request(dataset=path, **flags)
    return prepare(request, requested(request))


def read(path, **flags):
    manifest = requested(Request(dataset=path, **flags))
    labels = (label for (label,) in manifest["label"])
    return sorted(zip(map(str.strip, inputs_of(manifest).texts), labels, strict=True))


def dna(length, rng=RNG):
    return "".join(rng.choice(list("ACGT"), length))


def reverse_complement(letters):
    return letters[::-1].translate(str.maketrans("ACGT", "TGCA"))


def fasta(sequences):
    return "".join(f">s{i} a note\n{each}\n" for i, each in enumerate(sequences))


def unquoted(path, header):
    rows = [TABLE.columns] * header + TABLE.to_numpy().tolist()
    path.write_text("".join(f"{label}\t{text}\r\n" for text, label in rows), "utf-8")


SAVED = {
    "plain.csv": lambda path: TABLE.to_csv(path, index=False),
    "indexed.csv": lambda path: TABLE.to_csv(path),
    "excel.csv": lambda path: TABLE.to_csv(path, sep=";", index=False, encoding="utf-8-sig"),
    "wide.tsv": lambda path: TABLE.to_csv(path, sep="\t", index=False, encoding="utf-16"),
    "bare.csv": lambda path: TABLE.to_csv(path, index=False, header=False),
    "unquoted.tsv": lambda path: unquoted(path, header=True),
    "bare.txt": lambda path: unquoted(path, header=False),
    "titled.csv": lambda path: path.write_text(
        f"My survey,\n,\n{TABLE.to_csv(index=False)}", "utf-8"
    ),
    "marked.csv": lambda path: path.write_text(f"sep=,\n{TABLE.to_csv(index=False)}", "utf-8"),
    "asked.csv": lambda path: TABLE.to_csv(
        path, index=False, header=["How did you like it?", "ok"]
    ),
    "book.xlsx": lambda path: TABLE.to_excel(path, index=False),
    "lines.jsonl": lambda path: TABLE.to_json(path, orient="records", lines=True),
    "frame.parquet": lambda path: TABLE.to_parquet(path),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_table_as_people_save_it(tmp_path, name):
    SAVED[name](tmp_path / name)
    assert read(tmp_path / name) == read(tmp_path) == sorted(map(tuple, TABLE.to_numpy()))


def test_class_folders_of_text_files(tmp_path):
    for i, (text, label) in enumerate(TABLE.to_numpy()):
        (tmp_path / label).mkdir(exist_ok=True)
        (tmp_path / label / f"{i}.txt").write_text(f"{text}\n", "utf-8")
    assert read(tmp_path) == sorted(map(tuple, TABLE.to_numpy()))


def test_two_columns_of_writing_are_a_question(tmp_path):
    TABLE.assign(title=TEXTS[::-1]).to_csv(tmp_path / "t.csv", index=False)
    with pytest.raises(UserError, match="writing in the columns 'text', 'title'"):
        read(tmp_path)
    assert (f"{TEXTS[-1]}\n{TEXTS[0]}", "yes") in read(tmp_path, columns=["title", "text"])


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ('"never closed,yes', "quote left open"),
        (",yes", "t.csv:42 is empty"),
        ("a b c,", "line 42"),
        ("one, two,yes", "line 42 has more cells"),
    ],
)
def test_a_bad_row_is_named(tmp_path, row, message):
    (tmp_path / "t.csv").write_text(f"{TABLE.to_csv(index=False)}{row}\n", "utf-8")
    with pytest.raises(UserError, match=message):
        read(tmp_path / "t.csv")


def test_captions_of_missing_images_are_no_data_set(tmp_path):
    TABLE.assign(file=[f"{i}.png" for i in range(40)]).to_csv(tmp_path / "t.csv", index=False)
    with pytest.raises(UserError, match="lists files that are not in"):
        read(tmp_path / "t.csv")


def test_the_vocabulary_has_no_word_that_only_the_test_has(tmp_path):
    TABLE[:30].to_csv(tmp_path / "train.csv", index=False)
    TABLE[30:].assign(text=lambda x: x.text + " secret").to_csv(tmp_path / "test.csv", index=False)
    vocabulary = prepared(tmp_path).contract.vocabulary
    assert set(vocabulary) == {"[PAD]", "[UNK]", *WORDS, ",", "said", '"', "number"}


def test_a_folds_model_takes_a_word_that_it_has_not_trained_on_for_unknown():
    model = kc.CapsNet.from_preset("text", input_shape=(3,), value_range=(0, 9), conv_filters=4)
    (layer,) = model.unadapted_layers()
    layer.adapt([np.array([[2, 3, 0], [2, 3, 4]])])
    scores = model.predict_on_batch(np.array([[2, 5, 0], [2, 4, 0], [2, 9, 0], [2, 3, 0]]))
    assert np.allclose(scores[0], scores[1:3]) and not np.allclose(scores[0], scores[3], atol=1e-7)


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("Don't STOP!", ["don", "'", "t", "stop", "!"]),
        ("\ufeffÜber\u00a0Привет\tЁж\n", ["über", "привет", "ёж"]),
        ("我爱GPU。", ["我", "爱", "gpu", "。"]),
        ("नमस्ते दुनिया", ["नमस्ते", "दुनिया"]),
        ("한국어 좋다🙂", ["한국어", "좋다", "🙂"]),
    ],
)
def test_any_language_has_tokens_however_its_accents_are_stored(text, tokens):
    vocabulary = ("[PAD]", "[UNK]", *tokens)
    reader = preprocessor_for(InputContract((6, 1), None, kind="text", vocabulary=vocabulary))
    expected = [*range(2, 2 + len(tokens)), 1, 0, 0, 0][:6]
    for form in ("NFC", "NFD"):
        assert reader.encoded([unicodedata.normalize(form, f"{text} other")]).numpy().tolist() == [
            expected
        ]


def test_word_pieces_take_the_longest_start():
    vocabulary = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "un", "una", "##ble", "##b", "cafe", "!")
    reader = preprocessor_for(InputContract((6, 1), None, kind="text", vocabulary=vocabulary))
    graph = tf.function(reader.encoded, [tf.TensorSpec((None,), tf.string)], autograph=False)
    found = graph(tf.constant(["Unable CAFÉ", "unx!", "", "! ! ! ! !"])).numpy().tolist()
    assert found == [[2, 5, 6, 8, 3, 0], [2, 1, 9, 3, 0, 0], [2, 3, 0, 0, 0, 0], [2, 9, 9, 9, 9, 3]]


def test_fasta_as_it_comes_gives_the_same_inputs(tmp_path):
    classes = {name: [dna(RNG.integers(70, 90)) + "N" for _ in range(10)] for name in ("a", "b")}
    clean, messy = tmp_path / "clean", tmp_path / "messy"
    clean.mkdir(), messy.mkdir()
    for name, own in classes.items():
        (clean / f"{name}.fa").write_text(fasta(own))
        text = fasta(f"{x[:60].lower()}\n{x[60:-1].replace('T', 'U')}R\n" for x in own)
        (messy / f"{name}.fasta.gz").write_bytes(gzip.compress(text.replace("\n", "\r\n").encode()))
    first, second = (prepared(folder) for folder in (clean, messy))
    assert first.manifest.classes == second.manifest.classes == ["a", "b"]
    assert first.contract.vocabulary == ("[PAD]", "[UNK]", *"ACGT")
    assert first.dataset.samples.digests().tolist() == second.dataset.samples.digests().tolist()


@pytest.mark.parametrize(
    "form", ["{split}/{label}.fa", "{label}_{split}.fna", "{label}/{split}.txt"]
)
def test_the_paths_of_fasta_files_give_classes_and_splits(tmp_path, form):
    for split in ("train", "test"):
        for label in ("coding", "non_coding"):
            path = tmp_path / form.format(split=split, label=label)
            path.parent.mkdir(exist_ok=True)
            path.write_text(fasta(dna(30) for _ in range(8 if split == "train" else 3)))
    found = kc.inspect_dataset(tmp_path)
    assert found["classes"] == ["coding", "non_coding"] and found["counts"]["test"] == [3, 3]


@pytest.mark.parametrize("seed", range(3))
def test_relatives_share_a_cluster_and_strangers_with_one_primer_do_not(tmp_path, seed):
    rng = np.random.default_rng(seed)
    rows = []
    for own in (dna(200, rng) for _ in range(30)):
        mutant = "".join(x if rng.random() > 0.03 else rng.choice(list("ACGT")) for x in own)
        rows += [own, f"{mutant}A", reverse_complement(own), own[40:] + dna(40, rng)]
    primer = dna(120, rng)
    table = {"sequence": [primer + x for x in rows], "label": rng.integers(2, size=120)}
    pd.DataFrame(table).to_csv(tmp_path / "t.csv", index=False)
    manifest = prepared(tmp_path).manifest
    assert manifest.shared("kind") == "sequence"
    families = manifest.clusters.reshape(30, 4)
    assert (families == families[:, :1]).all() and len(set(families[:, 0])) == 30


def test_variants_of_one_sequence_are_parted_only_on_request(tmp_path):
    wild = dna(400)
    mutants = [f"{wild[:i]}N{wild[i + 1 :]}" for i in range(0, 400, 5)]
    table = pd.DataFrame({"target_sequence": mutants, "activity": RNG.random(80)})
    table.to_csv(tmp_path / "t.csv", index=False)
    with pytest.raises(UserError, match="variants of one"):
        prepared(tmp_path)
    assert prepared(tmp_path, ignore_groups=True).manifest.is_tested.sum() == 16


def test_codes_beside_prose_are_a_question(tmp_path):
    TABLE.assign(code=[dna(10) for _ in TEXTS]).to_csv(tmp_path / "t.csv", index=False)
    with pytest.raises(UserError, match="writing in the columns 'text', 'code'"):
        read(tmp_path)


def test_proteins_have_their_own_letters(tmp_path):
    letters = list("ACDEFGHIKLMNPQRSTVWY")
    for name in "ab":
        (tmp_path / f"{name}.faa").write_text(
            fasta("".join(RNG.choice(letters, 50)) for _ in range(9))
        )
    assert prepared(tmp_path).contract.vocabulary[2:] == tuple(letters)
