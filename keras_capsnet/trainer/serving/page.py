"""The server's front page, and its answer to a file that is dropped there."""

import re
import tempfile
from pathlib import Path

from keras_capsnet.errors import UserError
from keras_capsnet.models.classifier import Classifier
from keras_capsnet.ops.device import stock_ops
from keras_capsnet.preprocessing import viewer_for
from keras_capsnet.trainer.report.rendering import TEMPLATES
from keras_capsnet.trainer.tasks import task_of_model


def front(name: str, model: Classifier, limit: int) -> str:
    viewer = viewer_for(model.contract)
    return TEMPLATES.get_template("serving.html").render(name=name, viewer=viewer, limit=limit)


def answer(model: Classifier, name: str, content: bytes) -> str:
    """Return the part of the page that shows the answers for a file. Only its ending is trusted."""
    (ending,) = re.findall(r"(?:\.[A-Za-z\d]{1,8}){0,2}\Z", name)[:1]
    # The fused kernel would take seconds to compile.
    with tempfile.TemporaryDirectory() as folder, stock_ops():
        path = Path(folder, f"file{ending}")
        path.write_bytes(content)
        try:
            shown = task_of_model(model).shown(model, str(path))
        except UserError as error:
            raise UserError(str(error).replace(str(path), name or "The file")) from None
    shown = [each._replace(name=each.name.replace(str(path), name)) for each in shown]
    return TEMPLATES.get_template("answers.html").render(shown=shown)
