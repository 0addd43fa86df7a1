"""A classifier's answers for new files, and their saliency maps."""

import itertools
import logging
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from keras_capsnet.errors import some
from keras_capsnet.models.capsnet import has_decoder
from keras_capsnet.models.classifier import Classifier, class_names
from keras_capsnet.preprocessing import viewer_for
from keras_capsnet.report.drawing import as_image
from keras_capsnet.report.views import heated
from keras_capsnet.saliency import explain
from keras_capsnet.tasks import Numbers, OneLabel
from keras_capsnet.trainer.data.inputs import batches_of_files, inputs_for
from keras_capsnet.trainer.data.new_samples import NewSamples, batches_of
from keras_capsnet.trainer.report.rendering import TEMPLATES, write_text
from keras_capsnet.utils.atomic import replacing
from keras_capsnet.utils.outputs import make_output_folder

log = logging.getLogger(__name__)

_SHOWN = 20


def label_rows(model: Classifier, new: NewSamples, all_scores: bool) -> Iterator[list[str]]:
    """Yield a header, and a row for each label of each sample, the highest score first."""
    classes = class_names(model)
    shows_probabilities = all_scores and model.calibration is not None
    header = ["file", "label", "score"]
    if all_scores:
        header += [f"score_{name}" for name in classes]
    if shows_probabilities:
        header += ["probability", *(f"probability_{name}" for name in classes), "unfamiliar"]
    yield header

    def cells(found: dict[str, Any], row: int, label: int | None) -> list[str]:
        scores = [f"{score:.4f}" for score in found["scores"][row]]
        answer = ["", ""] if label is None else [classes[label], scores[label]]
        if all_scores:
            answer += scores
        if shows_probabilities:
            chances = [f"{chance:.4f}" for chance in found["probabilities"][row]]
            answer += ["" if label is None else chances[label], *chances]
            answer.append(str(found["unfamiliar"][row]).lower())
        return answer

    unfamiliar: list[str] = []
    for names, inputs in batches_of(new, model.contract):
        found = model.assess(inputs)
        unfamiliar += itertools.compress(names, found.get("unfamiliar", ()))
        is_present = np.asarray(model.present(found["scores"]))
        for row, name in enumerate(names):
            ranked = np.argsort(-found["scores"][row], kind="stable")
            for label in ranked[is_present[row, ranked]].tolist() or [None]:
                yield [name, *cells(found, row, label)]
    if unfamiliar:
        log.warning(
            "These inputs are unfamiliar, so their labels may mean nothing. About 5% of ordinary "
            f"ones are flagged too: {some(unfamiliar)}"
        )


def first_samples(model: Classifier, file: str) -> Iterator[tuple[str, np.ndarray, dict[str, Any]]]:
    """Yield each of a file's first samples: its name, it as a batch, and its views by title."""
    viewer = viewer_for(model.contract)
    names, inputs = next(batches_of_files([file], model.contract))
    for name, x in zip(names[:_SHOWN], inputs[:, None], strict=False):
        views = {} if viewer.written(x[0]) else {"what the model sees": viewer.view(x[0])}
        if has_decoder(model):
            views["its reconstruction"] = viewer.view(model.reconstruct(x)[0])
        yield name, x, views


def write_maps(model: Classifier, files: Sequence[str], folder: Path) -> Iterator[list[str]]:
    """Write a map for each sample in `files`. Yield a header, and each answer with its map."""
    make_output_folder(folder)
    contract = model.contract
    viewer = viewer_for(contract)
    texts = dict(inputs_for(contract.kind).texts_in_files(files, contract))
    yield ["file", "label", "map"]
    for names, inputs in batches_of_files(files, contract):
        scores = model.predict(inputs, verbose=0)
        explained = np.asarray(
            (Numbers() if model.task == Numbers() else OneLabel()).present(scores)
        )
        for row, number in np.argwhere(explained):
            name, x, answer = names[row], inputs[row], class_names(model)[number]
            (heat,) = explain(model, x[None], [number])
            stem = _free_stem(name, folder)
            with replacing(folder / f"{stem}.npy") as draft:
                np.save(draft, heat)
            if tokens := viewer.written(x, texts.get(name, "")):
                parts = {"file": name, "answer": answer, "tokens": zip(tokens, heat, strict=False)}
                path = folder / f"{stem}.html"
                write_text(
                    path, TEMPLATES.get_template("marked.html").render(viewer=viewer, **parts)
                )
            else:
                with replacing(path := folder / f"{stem}.png") as draft:
                    as_image(heated(contract, x, heat), side=4096).save(draft, "PNG")
            yield [name, answer, str(path)]


def _free_stem(name: str, folder: Path) -> str:
    """Files in different folders may share a name, and no map is overwritten."""
    plain = re.sub(r"[^\w.-]+", "_", Path(name).name).rstrip("_")
    stems = (f"{plain}.map{n if n > 1 else ''}" for n in itertools.count(1))
    return next(
        s for s in stems if not any((folder / f"{s}.{e}").exists() for e in ("png", "html", "npy"))
    )
