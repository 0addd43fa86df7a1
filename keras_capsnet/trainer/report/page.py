"""`report.html`. Each task has a module for its page, whose sentences are in `templates/`."""

from keras_capsnet.trainer.report.classification import write_report
from keras_capsnet.trainer.report.evaluated import Evaluated, Origin
from keras_capsnet.trainer.report.segmentation import write_mask_report

__all__ = ["Evaluated", "Origin", "write_mask_report", "write_report"]
