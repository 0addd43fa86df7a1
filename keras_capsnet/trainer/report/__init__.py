"""The pages that a run and a comparison write. `keras_capsnet.report` draws their plots."""
