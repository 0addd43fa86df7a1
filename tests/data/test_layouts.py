"""Data sets as people download them are read rightly, or refused with the cause."""

import json
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from layouts import NAMES, Writer, hot, opened, pixels_of, third
from PIL import Image

import keras_capsnet as kc
from keras_capsnet.errors import UserError
from keras_capsnet.models.contract import Depth
from keras_capsnet.recipe import DataRecipe
from keras_capsnet.trainer.data.sources import stored_arrays
from keras_capsnet.trainer.opening import fingerprint
from keras_capsnet.trainer.runs.legacy.format_3 import read_layout

#: What a run of format 3 stored of each case in `READ`.
STORED = json.loads(Path(__file__).with_name("layouts_of_format_3.json").read_text("utf-8"))

NUMBERS, ALL, TWO = ["0", "1", "2"], {"train": 30}, {"train": 30, "test": 30}
THREE, THIRDS = {**TWO, "validation": 30}, {"train": 18, "validation": 6, "test": 6}
FIFTH = {"train": 24, "test": 6}
PIXELS = ",".join(f"pixel{number}" for number in range(144))
TREE, FLAT = "{name}/{id}.png", "{id}.png"
READ = {}


def case(name, *steps, classes=NAMES, splits=ALL, **flags):
    """The last step's result is the data set."""
    READ[name] = pytest.param(steps, classes, splits, flags, id=name)


def pictures(*patterns, **options):
    return lambda w: w.pictures(*patterns, **options)


def table(name, header, line, files=FLAT):
    return lambda w: w.table(name, header, line, files)


def folder(w):
    return w.root


def white_ink(pixels):
    return np.dstack([np.full_like(pixels, 255)] * 3 + [pixels])


case("zip", pictures("pets/" + TREE), lambda w: w.archive("zip"))
case("wrapper", pictures("v1/" + TREE))
case("prefixed", pictures("seg_train/seg_train/" + TREE, "seg_test/seg_test/" + TREE), splits=TWO)
case(
    "doubled",
    pictures("training_set/training_set/" + TREE, "test_set/test_set/" + TREE),
    splits=TWO,
)
case("unlabelled test", pictures("train/" + TREE, "test/unknown/{id}.png"))
case("avif", pictures("{name}/{id}.avif"))
case("white ink", pictures(TREE, change=white_ink))
case(
    "parts",
    table("m.csv", "image_id,dx", lambda r: f"{r.id},{r.name}", "images_part_{half}/{id}.png"),
    folder,
)
case("one-hot", table("t.csv", "filename,cat,dog,fox", lambda r: f"{r.id}.png,{hot(r)}"))
case(
    "one-hot classes",
    table("t.csv", "file,class_0,class_1,class_2", lambda r: f"{r.id}.png,{hot(r)}"),
    classes=["class_0", "class_1", "class_2"],
)
case(
    "one-hot tag",
    table("t.csv", "file,car,tag,van", lambda r: f"{r.id}.png,{hot(r)}"),
    classes=["car", "tag", "van"],
)
case(
    "blank test",
    table("t.csv", "file,label,split", lambda r: f"{r.id}.png,{r.name * (r.i < 8)},{third(r)}"),
    splits={"train": 18, "validation": 6},
)
case(
    "usage",
    table("t.csv", "filename,label,Usage", lambda r: f"{r.id}.png,{r.name},{third(r)}"),
    splits=THIRDS,
)
case("ids", table("t.csv", "id,label", lambda r: f"{r.id},{r.name}"))
case("pandas index", table("t.csv", ",id,label", lambda r: f"{r.i},{r.id}.png,{r.name}"))
case(
    "signs",
    table("t.csv", "Width,Height,ClassId,Path", lambda r: f"12,12,{r.c},{r.id}.png"),
    classes=NUMBERS,
)
case(
    "pixels",
    lambda w: w.table("t.csv", "label," + PIXELS, lambda r: f"{r.name},{w.pixels(r)}", None),
)
case("3 channels first", lambda w: w.npz(x=np.moveaxis(w.rgb(), -1, 1), y=w.y), classes=NUMBERS)
case("4 channels first", lambda w: w.npz(x=np.stack([w.x()] * 4, 1), y=w.y), classes=NUMBERS)
case("flat", lambda w: w.npz(x=w.x().reshape(30, 144, 1), y=w.y), classes=NUMBERS)
case("signed", lambda w: w.npz(x=w.x() / 127.5 - 1, y=w.y), classes=NUMBERS)
case("just over 1", lambda w: w.npz(x=w.x() / 254 * 1.0000001, y=w.y), classes=NUMBERS)
case("12-bit array", lambda w: w.npz(x=w.x().astype("uint16") * 16, y=w.y), classes=NUMBERS)
case("16-bit array", lambda w: w.npz(x=w.x().astype("uint16") * 257, y=w.y), classes=NUMBERS)
case(
    "MedMNIST",
    lambda w: w.npz(
        **{
            f"{s}_{k}": v
            for s in ("train", "val", "test")
            for k, v in (("images", w.x()), ("labels", w.y[:, None]))
        }
    ),
    classes=NUMBERS,
    splits=THREE,
)
case(
    "SVHN",
    lambda w: [
        w.mat(f"{s}_32x32.mat", X=np.moveaxis(w.rgb(), 0, -1), y=w.y[:, None])
        for s in ("train", "test", "extra")
    ],
    folder,
    classes=NUMBERS,
    splits=TWO,
)

# Laid out like these public data sets.
case(
    "TensorFlow flowers",
    pictures("flower_photos/" + TREE),
    lambda w: w.text("flower_photos/LICENSE.txt", "cat/p0.png CC-BY by A\ncat/p1.png CC-BY by B"),
    lambda w: w.archive("gztar"),
)
case(
    "Intel scenes",
    pictures(
        "seg_train/seg_train/" + TREE, "seg_test/seg_test/" + TREE, "seg_pred/seg_pred/" + FLAT
    ),
    splits=TWO,
)
case(
    "ASL alphabet",
    pictures(
        "asl_alphabet_train/asl_alphabet_train/" + TREE,
        "asl_alphabet_test/asl_alphabet_test/" + FLAT,
    ),
)
case(
    "Tiny ImageNet",
    pictures(
        "tiny-200/train/{name}/images/" + FLAT,
        "tiny-200/val/images/v" + FLAT,
        "tiny-200/test/images/t" + FLAT,
    ),
    table(
        "tiny-200/val/val_annotations.txt",
        "",
        lambda r: f"v{r.id}.png\t{r.name}\t0\t{r.i}\t11\t11",
        None,
    ),
    lambda w: w.text("tiny-200/wnids.txt", "cat\ndog\nfox\n"),
    folder,
    splits=TWO,
)
case(
    "Imagenette",
    pictures("imagenette2/{third}/" + TREE),
    table(
        "imagenette2/noisy.csv",
        "path,noisy_labels_0,is_valid",
        lambda r: f"{third(r)}/{r.name}/{r.id}.png,{r.name},{r.i > 5}",
        None,
    ),
    folder,
    splits=THIRDS,
)
case(
    "Food-101",
    pictures("food-101/images/" + TREE),
    table("food-101/meta/train.txt", "", lambda r: f"{r.name}/{r.id}", None),
    folder,
)
case(
    "CUB-200",
    table("CUB/images.txt", "", lambda r: f"{r.id[1:]} {r.name}/{r.id}.png", "CUB/images/" + TREE),
    table("CUB/image_class_labels.txt", "", lambda r: f"{r.id[1:]} {r.c + 1}", None),
    table("CUB/train_test_split.txt", "", lambda r: f"{r.id[1:]} {int(r.i < 8)}", None),
    folder,
    splits=FIFTH,
)
case(
    "Stanford dogs",
    pictures("images/Images/" + TREE),
    lambda w: w.text("annotations/Annotation/cat/p0"),
    folder,
)
case(
    "State Farm",
    table(
        "driver_imgs_list.csv",
        "driver,classname,img",
        lambda r: f"d{r.i},{r.name},{r.id}.png",
        "imgs/train/" + TREE,
    ),
    pictures("imgs/test/t" + FLAT),
)
case(
    "GTSRB",
    table(
        "Train.csv",
        "Width,Height,ClassId,Path",
        lambda r: f"12,12,{r.c},Train/{r.c}/{r.id}.png",
        "Train/{c}/" + FLAT,
    ),
    pictures("Test/t" + FLAT, "Meta/{c}.png"),
    classes=NUMBERS,
)
case(
    "Kaggle CIFAR-10",
    table("trainLabels.csv", "id,label", lambda r: f"{r.c}{r.i},{r.name}", "train/{c}{i}.png"),
    table("sampleSubmission.csv", "id,label", lambda r: f"{r.c}{r.i},cat", "test/{c}{i}.png"),
    folder,
)
case(
    "dog breeds",
    table("labels.csv", "id,breed", lambda r: f"{r.id},{r.name}", "train/" + FLAT),
    pictures("test/t" + FLAT),
)
case(
    "APTOS",
    table("train.csv", "id_code,diagnosis", lambda r: f"{r.id},{r.c}", "train_images/" + FLAT),
    table("test.csv", "id_code", lambda r: f"t{r.id}", "test_images/t" + FLAT),
    folder,
    classes=NUMBERS,
)
case(
    "cassava",
    table("train.csv", "image_id,label", lambda r: f"{r.id}.png,{r.c}", "train_images/" + FLAT),
    classes=NUMBERS,
)
case(
    "plant pathology",
    table("train.csv", "image_id,cat,dog,fox", lambda r: f"{r.id},{hot(r)}", "images/" + FLAT),
    folder,
)
case(
    "ISIC",
    table(
        "GroundTruth.csv",
        "image,cat,dog,fox",
        lambda r: f"{r.id},{hot(r, ',', '0.0', '1.0')}",
        "Input/" + FLAT,
    ),
)
case(
    "HAM10000",
    table(
        "meta.csv",
        "image_id,dx,dx_type,age",
        lambda r: f"{r.id},{r.name},histo,{r.i}",
        "HAM_images_part_{half}/" + FLAT,
    ),
    folder,
    label_column="dx",
)
case(
    "NIH chest",
    table(
        "Data_Entry.csv",
        "Image Index,Finding Labels,Age,View",
        lambda r: f"{r.id}.png,{r.name},{r.i},PA",
        "images_00{half}/images/" + FLAT,
    ),
    label_column="Finding Labels",
)
case(
    "CheXpert",
    table(
        "train.csv",
        "Path,Sex,cat,dog,fox",
        lambda r: f"CheXpert/train/{r.id}/view1.png,F,{hot(r, ',', '', '1.0')}",
        "train/{id}/view1.png",
    ),
    label_column="cat:fox",
)
case(
    "CelebA",
    table(
        "list_attr.csv",
        "image_id,cat,dog,fox",
        lambda r: f"{r.id}.png,{hot(r, ',', '-1')}",
        "img_align/img_align/" + FLAT,
    ),
    folder,
)
case(
    "Roboflow",
    *(
        table(
            f"{s}/_classes.csv",
            "filename, cat, dog, fox",
            lambda r: f"{r.id}.png, {hot(r, ', ')}",
            f"{s}/" + FLAT,
        )
        for s in ("train", "valid", "test")
    ),
    folder,
    splits=THREE,
)
case(
    "Hugging Face",
    *(
        table(
            f"{s}/metadata.csv", "file_name,label", lambda r: f"{r.id}.png,{r.name}", f"{s}/" + FLAT
        )
        for s in ("train", "test")
    ),
    folder,
    splits=TWO,
)
case(
    "525 birds",
    table(
        "birds.csv",
        "class id,filepaths,labels,data set",
        lambda r: f"{r.c},{third(r)}/{r.name}/{r.id}.png,{r.name},{third(r)}",
        "{third}/" + TREE,
    ),
    splits=THIRDS,
)
case(
    "fastai",
    table("t.csv", "name,label,is_valid", lambda r: f"{r.id}.png,{r.name},{r.i > 7}"),
    splits=FIFTH,
)
case(
    "Caffe list",
    table("train.txt", "", lambda r: f"my {r.id}.png {r.c}", "my " + FLAT),
    classes=NUMBERS,
)
case(
    "FGVC aircraft",
    table("variant_train.txt", "", lambda r: f"{r.id} big {r.name}", "images/" + FLAT),
    classes=[f"big {name}" for name in NAMES],
)
case(
    "Oxford pets",
    table(
        "list.txt",
        "#Image CLASS-ID SPECIES\n#ID: 1:37",
        lambda r: f"{r.id} {r.c} {r.i % 2}",
        "images/" + FLAT,
    ),
    label_column="2",
    classes=NUMBERS,
)
case(
    "MXNet list",
    table("train.lst", "", lambda r: f"{r.id[1:]}\t{r.c}\t{r.id}.png"),
    label_column="2",
    classes=NUMBERS,
)
case(
    "digit recognizer",
    lambda w: w.table("train.csv", "label," + PIXELS, lambda r: f"{r.c},{w.pixels(r)}", None),
    lambda w: w.table("test.csv", PIXELS, w.pixels, None),
    folder,
    classes=NUMBERS,
)
case(
    "MNIST in CSV",
    lambda w: [
        w.table(f"mnist_{s}.csv", "", lambda r: f"{r.c},{w.pixels(r)}", None)
        for s in ("train", "test")
    ],
    folder,
    label_column="1",
    classes=NUMBERS,
    splits=TWO,
)
case(
    "FER-2013",
    lambda w: w.table(
        "fer.csv",
        "emotion,pixels,Usage",
        lambda r: f"{r.c},{w.pixels(r, ' ')},{third(r, ('Training', 'PublicTest', 'PrivateTest'))}",
        None,
    ),
    classes=NUMBERS,
    splits=THIRDS,
)
case(
    "hmnist",
    lambda w: w.table(
        "t.csv",
        ",".join(map(str, range(432))) + ",label",
        lambda r: ",".join(map(str, [*np.repeat(w.picture(r.c), 3), r.c])),
        None,
    ),
    classes=NUMBERS,
)
case(
    "Kuzushiji",
    lambda w: [
        w.npz(f"kmnist-{s}-{k}.npz", v)
        for s in ("train", "test")
        for k, v in (("imgs", w.x()), ("labels", w.y))
    ],
    folder,
    classes=NUMBERS,
    splits=TWO,
)
case(
    "sign language digits",
    lambda w: w.npy(X=w.x() / 255, Y=np.eye(3)[w.y]) / "X.npy",
    classes=NUMBERS,
)
case(
    "Olivetti",
    lambda w: w.npy(olivetti_faces=w.x() / 255, olivetti_faces_target=w.y),
    classes=NUMBERS,
)
case(
    "scikit-learn digits",
    lambda w: w.npz(data=w.x().reshape(30, -1) // 15.5, target=w.y),
    classes=NUMBERS,
)
case(
    "CIFAR rows",
    lambda w: w.npz(data=np.moveaxis(w.rgb(), -1, 1).reshape(30, -1), labels=w.y),
    classes=NUMBERS,
)
case(
    "mnist-original",
    lambda w: w.mat("m.mat", data=w.x().reshape(30, -1).T, label=w.y[None] * 1.0),
    classes=NUMBERS,
)
case(
    "torchvision MNIST",
    lambda w: [w.idx(f"MNIST/raw/{s}", w.x()) for s in ("train", "t10k")],
    folder,
    classes=NUMBERS,
    splits=TWO,
)
case("EMNIST", lambda w: w.idx("emnist-letters-train", w.x().swapaxes(1, 2)), classes=NUMBERS)
case(
    "Oxford pets, whole",
    pictures("annotations/trimaps/" + FLAT, change=np.zeros_like),
    table("annotations/list.txt", "", lambda r: f"{r.id} {r.c} 1", "images/" + FLAT),
    folder,
    label_column="2",
    classes=NUMBERS,
)
case("BUSI", pictures(TREE), pictures("{name}/{id}_mask.png", change=np.zeros_like))
case(
    "COVID",
    pictures("{name}/images/" + FLAT),
    pictures("{name}/masks/" + FLAT, change=np.zeros_like),
)
case(
    "JSON lines",
    table("metadata.jsonl", "", lambda r: f'{{"file_name": "{r.id}.png", "label": "{r.name}"}}'),
    folder,
)
case(
    "MIT indoor",
    pictures("Images/" + TREE),
    *(
        table(
            f"{s}Images.txt",
            "",
            lambda r, s=s: f"{r.name}/{r.id}.png" * ((r.i < 8) == (s == "Train")),
            None,
        )
        for s in ("Train", "Test")
    ),
    folder,
    splits={"train": 24, "test": 6},
)


def fifth(r):
    return "train" if r.i < 8 else "test"


def listing(name, wanted, pattern=TREE):
    return table(name, "", lambda r: pattern.format(**r._asdict()) * wanted(r), None)


def outline(pixels):
    return np.uint8(255 * (pixels < 128))


LISTS = [listing(f"{s}.txt", lambda r, s=s: fifth(r) == s) for s in ("train", "test")]
HOLDOUT = pictures("train/" + TREE, "val/" + TREE, "holdout/" + TREE)
STALE = [pictures("images/" + TREE), *LISTS, lambda w: (w.root / "images/cat/p0.png").unlink()]
WARDS = table("t.csv", "file,label", lambda r: f"{r.id}.png,{r.name}", "ward{half}/" + FLAT)

case("classes in file names", pictures("train/{name}.{i}.png", "test1/{c}{i}.png"))
case("and in the test's", pictures("train/{name}.{i}.png", "test/{name}.{i}.png"), splits=TWO)
case("12-bit files", pictures(TREE, change=lambda p: p.astype("uint16") * 16))
case("divided twice", lambda w: w.npz(x=w.x() / 255 / 255, y=w.y), classes=NUMBERS)
case("lists beside the classes", pictures(TREE), *LISTS, folder, splits=FIFTH)
case("lists ignored", pictures(TREE), *LISTS, folder, split_column="none")
case("only a test list", pictures(TREE), LISTS[1], folder, splits=FIFTH)
case("splits in classes", pictures("{name}/{third}/" + FLAT), splits=THIRDS)
case("evaluation", pictures("train/" + TREE, "val/" + TREE, "evaluation/" + TREE), splits=THREE)
case("holdout named", HOLDOUT, test_set="holdout", splits=THREE)
case("holdout left out", HOLDOUT, test_set="none", splits={"train": 30, "validation": 30})
case("the table's labels", WARDS, folder, label_column="label")
case("masks by stem", pictures("{name}/{id}.jpg"), pictures(TREE, change=outline))
case(
    "a split in a table beside",
    table("t.csv", "file,is_valid", lambda r: f"{r.name}/{r.id}.png,{r.i > 7}", TREE),
    folder,
    splits=FIFTH,
)
case(
    "eval arrays",
    lambda w: w.npz(x_train=w.x(), y_train=w.y, x_eval=w.x(), y_eval=w.y),
    classes=NUMBERS,
    splits=TWO,
)
case(
    "aligned with spaces",
    table("t.csv", "", lambda r: f"{r.id}.png   {('0.25', '1.0')[r.i % 2]:<8}{r.name}"),
    label_column="3",
)
case(
    "MATLAB's rows",
    lambda w: w.mat("faces.mat", fea=w.x().reshape(30, -1, order="F"), gnd=w.y[:, None]),
    classes=NUMBERS,
)
case(
    "prose beside arrays",
    lambda w: w.mat("data.mat", x=w.x(), y=w.y),
    lambda w: w.text("README.txt", "data.mat holds the pictures\ndata.mat has the labels too\n"),
    folder,
    classes=NUMBERS,
)
case(
    "a class called train",
    table("t.csv", "file,bus,car,train", lambda r: f"{r.id}.png,{hot(r)}"),
    classes=["bus", "car", "train"],
)

case(
    "eval table",
    *(
        table(f"{s}.csv", "file,label", lambda r, s=s: f"{s}{r.id}.png,{r.name}", s + FLAT)
        for s in ("train", "val", "eval")
    ),
    folder,
    splits=THREE,
)
case(
    "splits as numbers",
    table("t.csv", "file,label,split", lambda r: f"{r.id}.png,{r.name},{int(r.i > 7)}"),
    test_set="1",
    splits=FIFTH,
)
case("converted since", table("t.csv", "file,label", lambda r: f"{r.id}.dcm,{r.name}"))
case(
    "groups beside named files",
    table("t.csv", "file,patient_id", lambda r: f"{r.name}.{r.i}.png,{r.i}", "{name}.{i}.png"),
    folder,
)

LABELS = table("labels.csv", "file,label", lambda r: f"{r.id}.png,{r.name}")
FLAT_LISTS = (("train_val_list.txt", "train"), ("test_list.txt", "test"))
case(
    "lists beside a table",
    LABELS,
    *(listing(name, lambda r, s=s: fifth(r) == s, FLAT) for name, s in FLAT_LISTS),
    folder,
    splits=FIFTH,
)
case(
    "a test list beside a table",
    LABELS,
    listing("test.txt", lambda r: r.i > 7, FLAT),
    folder,
    splits=FIFTH,
)
case(
    "lists in a folder",
    pictures(TREE),
    *(listing(f"splits/{s}list01.txt", lambda r, s=s: fifth(r) == s) for s in ("train", "test")),
    folder,
    splits=FIFTH,
)
case(
    "only the test is marked",
    table("t.csv", "file,label,split", lambda r: f"{r.id}.png,{r.name},{'test' * (r.i > 7)}"),
    splits=FIFTH,
)
case("masks with a prefix", pictures(TREE), pictures("{name}/mask_{id}.png", change=outline))

case(
    "tags beside the classes",
    table(
        "t.csv", "file,label", lambda r: f"{r.name}/{r.id}.png,{'old;' * (r.i < 3)}{r.name}", TREE
    ),
    folder,
)

# The figures are true all the same.
DOUBTFUL = {
    "on every picture": (
        [table("t.csv", "file,labels", lambda r: f"{r.id}.png,{r.name};pet")],
        "teach nothing: 'pet'",
    ),
    "faint": ([pictures(TREE, change=lambda p: 100 + p // 20)], "no contrast"),
}

REFUSED = {
    "no labels": (
        [table("t.csv", "file,width", lambda r: f"{r.id}.png,{r.c}")],
        "`label_column=width`",
    ),
    "only groups": (
        [table("t.csv", "file,group", lambda r: f"{r.id}.png,{r.c}")],
        "the labels or the groups.*`label_column=group`",
    ),
    "people may be the classes": (
        [table("t.csv", "file,subject,pose", lambda r: f"{r.id}.png,{r.name},{r.i % 2}")],
        "subject .* the labels or the groups",
    ),
    "groups that cross": (
        [table("t.csv", "file,label,patient,video", lambda r: f"{r.id}.png,{r.c},{r.i},{r.c}")],
        "`group_column`",
    ),
    "NaN": (
        [table("t.csv", "file,label", lambda r: f"{r.id}.png,{r.name if r.i else 'NaN'}")],
        "'NaN' stands for a missing label",
    ),
    "one row too many": (
        [table("t.csv", "file,label\np0.png,dog", lambda r: f"{r.id}.png,{r.name}")],
        "second label: line 3: 'p0.png'.*`label_separator",
    ),
    "parts of a download": (
        [pictures("images/" + FLAT, "examples/" + FLAT)],
        "parts of a download",
    ),
    "a split in a list": (
        [table("split.txt", "", lambda r: f"{r.i} 1", TREE), folder],
        "split.txt is named like a split.*`split_column=none`",
    ),
    "a stale line": ([*STALE, folder], "train.txt .* line 1: 'cat/p0.png'.*`skip_unreadable`"),
    "a holdout folder": ([HOLDOUT], "'holdout'.*`test_set=holdout`"),
    "holdout arrays": (
        [lambda w: w.npz(x_train=w.x(), y_train=w.y, x_holdout=w.x(), y_holdout=w.y)],
        "`test_set=holdout`",
    ),
    "spaces": (
        [table("t.csv", "file,tags", lambda r: f"{r.id}.png,{['a b', 'c b', 'a d'][r.c]}")],
        "label_separator",
    ),
    "shared subfolders": (
        [pictures("colour/" + TREE, "grey/" + TREE)],
        "all have the subfolders cat.*`classes=colour grey`",
    ),
    "examples beside": (
        [pictures("all/" + TREE, "shown/{name}.png")],
        "all has most of the samples.*give their folder",
    ),
    "table beside": ([WARDS, folder], "t.csv sorts.*`label_column=label`.*`label_column=none`"),
    "labels are splits": (
        [table("t.csv", "file,label", lambda r: f"{r.id}.png,{third(r)}")],
        "named like splits",
    ),
    "the test is the training split": (
        [lambda w: w.npz(x_train=(x := w.x()), y_train=w.y, x_test=x, y_test=w.y)],
        "no training \\w+.*30 the same as a held-out",
    ),
    "groups of other files": (
        [
            table(
                "t.csv",
                "file,subj_id",
                lambda r: f"{r.name}/{r.id if r.i else 'x'}.png,{r.i}",
                TREE,
            ),
            folder,
        ],
        "line 2: 'cat/x.png'",
    ),
    "only patients": ([lambda w: w.npz(images=w.x(), patient_id=w.y)], "`group_column`"),
    "an array of splits": ([lambda w: w.npz(x=w.x(), y=w.y, split=w.y)], "`split_column=none`"),
    "labels of no width": ([lambda w: w.npz(x=w.x(), y=np.zeros((30, 0)))], "labels cannot be"),
    "a class of masks": (
        [pictures(TREE), pictures("cat GT/" + FLAT, change=outline)],
        "`classes=cat dog fox`",
    ),
    "splits in JSON": (
        [pictures(TREE), lambda w: w.text("splits.json", "{}"), folder],
        "`split_column=none`",
    ),
    "indices of a split": ([lambda w: w.npz(x=w.x(), y=w.y, test_idx=w.y)], "`split_column=none`"),
    "merged cells": (
        [
            table(
                "t.csv", "file,label,patient", lambda r: f"{r.id}.png,{r.c},{r.id * (r.i % 2 == 0)}"
            )
        ],
        "merged cells",
    ),
    "study arms": (
        [
            table(
                "t.csv",
                "file,label,group,patient_id",
                lambda r: f"{r.id}.png,{r.c},{r.i % 2},{r.i}",
            )
        ],
        "`group_column`",
    ),
    "MATLAB 7.3": (
        [lambda w: w.text("x.mat", "MATLAB 7.3 MAT-file".ljust(124) + "\0\2IM" + "\0" * 400)],
        "may be damaged",
    ),
    "an id that may be the label": (
        [table("t.csv", "image,species_id,source", lambda r: f"{r.id}.png,{r.c},s{r.i % 2}")],
        "species_id .*source",
    ),
    "two columns of numbers": (
        [
            table(
                "t.csv",
                "id,scan,label",
                lambda r: f"{r.id[1:]},{29 - int(r.id[1:])},{r.name}",
                None,
            ),
            lambda w: [Image.new("L", (4, 4)).save(w.path(f"{i}.png")) for i in range(30)],
            folder,
        ],
        "`file_column`",
    ),
    "cameras are no classes": (
        [pictures("IMG_{c}{i}.png", "DSC{c}{i}.png")],
        "no images in class folders",
    ),
    "nested copy": (
        [lambda w: [Writer(w.root / p).pictures(TREE) for p in ("", "all")], folder],
        "in other classes too",
    ),
    "which label": (
        [table("t.csv", "file,dx,age", lambda r: f"{r.id}.png,{r.name},{r.i}")],
        r"dx \('cat', 'dog'.*`label_column`",
    ),
    "which file": (
        [
            pictures("m" + FLAT),
            table("t.csv", "left,right,label", lambda r: f"{r.id}.png,m{r.id}.png,{r.name}"),
        ],
        "`file_column`",
    ),
    "two files of one name": (
        [
            pictures("a/" + FLAT),
            table("t.csv", "id,label", lambda r: f"{r.id},{r.name}", "b/" + FLAT),
        ],
        "may be any of a/p0.png, b/p0.png",
    ),
    "a missing first id": (
        [table("t.csv", "lost,cat", lambda r: f"{r.id},{r.name}")],
        "line 1: 'lost'",
    ),
    "ids as labels": (
        [table("t.csv", "file,price", lambda r: f"{r.id}.png,{r.id[1:]}")],
        "classes, or a number to predict",
    ),
    "ids as class numbers": (
        [table("t.csv", "file,label", lambda r: f"{r.id}.png,{r.id[1:]}")],
        "class of its own",
    ),
    "the same labels": (
        [table("t.csv", "file,labels", lambda r: f"{r.id}.png,a;b")],
        "the same labels",
    ),
    "one picture": ([pictures(TREE, change=np.zeros_like)], "All 30 \\w+ are the same"),
    "label first or last": (
        [lambda w: w.table("t.csv", "", lambda r: f"{r.c},{w.pixels(r)}", None)],
        "`label_column=1` or",
    ),
    "two tables": (
        [
            table("a.csv", "id,label", lambda r: f"{r.id},{r.name}"),
            table("b.csv", "id,label", lambda r: f"{r.id},{r.i}"),
            folder,
        ],
        "several tables",
    ),
    "a pickle": ([lambda w: w.npy(x=np.array([{}]), y=w.y)], "Cannot read"),
}


@pytest.fixture
def write(tmp_path):
    writer = Writer(tmp_path / "data")
    return lambda steps: str([step(writer) for step in steps][-1])


@pytest.mark.parametrize(("steps", "classes", "splits", "flags"), READ.values())
def test_every_image_gets_its_class_and_its_split(
    write, steps, classes, splits, flags, caplog, request
):
    manifest = opened(path := write(steps), **flags)
    assert manifest.classes == classes
    assert Counter(manifest["given"]) == splits
    bands = pixels_of(manifest, (12, 12))[..., 0].reshape(len(manifest), 3, -1).mean(axis=-1)
    np.testing.assert_array_equal(bands > 128, np.eye(3)[manifest.labels])
    assert fingerprint(replace(manifest, cache={})) == fingerprint(manifest)
    if layout := STORED.get(request.node.callspec.id):
        assert fingerprint(read_layout(layout, DataRecipe(dataset=path))) == fingerprint(manifest)
    assert [record.message for record in caplog.records if record.levelname == "WARNING"] == []


@pytest.mark.parametrize(("steps", "message"), DOUBTFUL.values(), ids=DOUBTFUL)
def test_doubtful_data_gets_a_warning(write, steps, message):
    assert re.search(message, " ".join(kc.inspect_dataset(write(steps))["warnings"]))


@pytest.mark.parametrize(("steps", "message"), REFUSED.values(), ids=REFUSED)
def test_meaningless_or_ambiguous_data_is_refused(write, steps, message):
    with pytest.raises(UserError, match=message):
        kc.inspect_dataset(write(steps))


def test_clean_data_gets_no_warning():
    found = kc.inspect_dataset("mnist-sample")
    assert found["splits"] == {"train": 3600, "validation": 400, "test": 1000}
    assert found["warnings"] == found["ignored"] == []


@pytest.mark.parametrize(
    ("steps", "flags", "left_out"),
    [
        ([*STALE, folder], {"skip_unreadable": True}, {"missing": 1}),
        ([HOLDOUT], {"test_set": "none"}, {"unlisted": 30}),
        ([pictures(TREE)], {"classes": ["cat", "fox"]}, {"other_classes": 10}),
        ([pictures("train/" + TREE, "test/unknown/" + FLAT)], {}, {"unlabelled": 30}),
        ([pictures("{name}/{id}.jpg"), pictures(TREE, change=outline)], {}, {"masks": 30}),
        ([pictures(TREE, "{name}/{id}_seg.png")], {}, {"masks": 30}),
        ([lambda w: w.npz(x=w.x()[[29, *range(1, 30)]], y=w.y)], {}, {"conflicting_labels": 2}),
        (
            [pictures(TREE), lambda w: w.text("cat/p0.png"), folder],
            {"skip_unreadable": True},
            {"unreadable": 1},
        ),
        ([pictures("{name}/{id}.jpg", TREE)], {}, {}),
    ],
)
def test_what_is_left_out_is_counted_by_reason(write, steps, flags, left_out):
    assert kc.inspect_dataset(write(steps), **flags)["left_out"] == left_out


@pytest.mark.parametrize(
    "steps",
    [
        [pictures("{name}/patient_P{c}{i}/a.png", "{name}/patient_P{c}{i}/b.png")],
        [pictures("{name}/P{c}{i}/a.png", "{name}/P{c}{i}/b.png")],
        [pictures("{name}/subject{c}{i}_slice1.png", "{name}/subject{c}{i}_slice2.png")],
        [
            pictures("b" + FLAT),
            table(
                "t.csv",
                "file,label,anon_patient_id",
                lambda r: f"{r.id}.png,{r.c},{r.id[1:]}\nb{r.id}.png,{r.c},{r.id[1:]}.0",
            ),
        ],
        [
            pictures("b" + FLAT),
            table("labels.csv", "file,label", lambda r: f"{r.id}.png,{r.c}\nb{r.id}.png,{r.c}"),
            table("patients.csv", "file,MRN", lambda r: f"{r.id}.png,{r.id}\nb{r.id}.png,{r.id}"),
            folder,
        ],
    ],
)
def test_groups_as_people_write_them(write, steps):
    found = kc.inspect_dataset(write(steps))
    assert (sum(found["splits"].values()), found["groups"]) == (60, 30)


def test_unused_arrays_are_listed(write):
    arrays = [lambda w: w.npz(x_train=w.x(), y_train=w.y, x_extra=w.x(), y_extra=w.y)]
    assert opened(write(arrays)).unused == ("x_extra", "y_extra")


def test_a_stored_layout_refuses_data_of_another(write):
    write([pictures("train/" + TREE, "val/" + TREE, "evaluation/" + TREE)])
    for other in (
        write([lambda w: w.npz(x=w.x(), y=w.y)]),
        write([lambda w: w.root / "train"]),
        "mnist",
    ):
        with pytest.raises(UserError, match="not laid out as it was"):
            read_layout(STORED["evaluation"], DataRecipe(dataset=other))


def test_classes_that_the_user_lists_are_classes(write):
    path = write([pictures("images/" + TREE, "labels/" + TREE)])
    assert kc.inspect_dataset(path, classes=["labels", "images"])["classes"] == ["labels", "images"]


def test_a_stored_layout_is_followed_whatever_is_added(write, tmp_path):
    path = write(READ["avif"].values[0])
    before = opened(path)
    write([*LISTS, table("t.csv", "file,label", lambda r: f"{r.id}.png,{r.i % 2}", None)])
    assert fingerprint(read_layout(STORED["avif"], DataRecipe(dataset=path))) == fingerprint(before)


def test_lists_of_numbers_are_several_labels(write):
    path = write(
        [table("t.csv", "file,labels", lambda r: f'{r.id}.png,"{[r.c, 3][: r.i % 2 + 1]}"')]
    )
    dataset = opened(path)
    assert dataset.classes == list("0123")
    assert dataset.labels.sum(axis=0).tolist() == [10, 10, 10, 15]


def test_svhn_writes_zero_as_ten(write):
    x, y = np.full((32, 32, 3, 10), 99, "uint8"), np.arange(1, 11)[:, None]
    dataset = opened(write([lambda w: w.mat("test_32x32.mat", X=x, y=y)]))
    assert dataset.labels.tolist() == [*range(1, 10), 0]


def test_affnist_has_each_digit_once(write):
    def batch(name, count):
        content = {"image": np.zeros((1600, count), "uint8"), "label_int": np.arange(count)}
        return lambda w: w.mat(f"{name}.mat", affNISTdata=content)

    steps = [batch("training", 5), batch("validation", 2), batch("training_and_validation", 7)]
    assert Counter(opened(write([*steps, folder]))["given"]) == {"train": 5, "validation": 2}


@pytest.mark.parametrize("name", ["pixels", "FER-2013", "mnist-original", "CIFAR rows"])
def test_rows_are_read_again_in_any_order(write, name):
    manifest = opened(write(READ[name].values[0]))
    chosen = np.array([29, 3, 4, 0])
    again = stored_arrays(replace(manifest, cache={}).only(chosen))
    expected = np.concatenate(stored_arrays(manifest))[chosen]
    np.testing.assert_array_equal(np.concatenate(again), expected)
    for change in ({"row": manifest["row"] + 30}, {"file": "lost.csv"}, {"format": ""}):
        with pytest.raises(UserError):
            stored_arrays(replace(manifest, cache={}).assign(**change))


def test_a_manifest_among_the_data_is_not_read(write):
    lines = table("old.csv", "file,label,left_out", lambda r: f"{r.name}/{r.id}.png,{r.i},", TREE)
    manifest = opened(write([lines, folder]))
    assert (manifest.classes, manifest.unused) == (NAMES, ("old.csv",))


def test_heic_is_read_or_names_its_decoder(tmp_path):
    from keras_capsnet.preprocessing.formats.images import read_image

    if "HEIF" in Image.OPEN:
        Image.new("RGB", (16, 16), "red").save(tmp_path / "a.heic")
        assert read_image(tmp_path / "a.heic", Depth()).pixels[0, 0, 0, 0] > 240
    else:
        (tmp_path / "a.heic").write_bytes(b"\0\0\0\x18ftypheic")
        with pytest.raises(UserError, match="pip install pillow-heif"):
            read_image(tmp_path / "a.heic", Depth())
