"""From users' files to batches, in four steps.

1. A reader finds a `Dataset`: class names, and for each `Split` its `Pictures` and labels.
2. `selection.py` picks the classes, and holds out the splits that the data lacks.
3. `preparing.py` decodes each split into `Samples`, which have the model's size.
4. `Batches` shuffles and augments them.
"""
