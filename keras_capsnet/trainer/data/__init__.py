"""From users' files to batches, in five steps.

1. `detect/` looks at the data once, and describes it in a `Layout`.
2. `readers/` follow a layout, and return a `Dataset`: pictures, labels, groups and given splits.
3. `preparing.py` decodes the pictures into `Samples`, as a model's `InputContract` says.
4. `splits.py` finds the groups, and decides what is trained on, held out and left out.
5. `Batches` shuffles and augments the samples.
"""
