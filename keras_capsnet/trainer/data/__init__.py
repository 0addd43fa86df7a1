"""From users' files to batches.

1. `sources/` recognises the layout, and lists the samples in a `Manifest`.
2. `inputs/` adds what depends on their kind, such as windows.
3. `loader.py` decodes each sample once, into a `Store`.
4. `groups.py` and `splits.py` decide what is trained on, held out and left out.
5. `Batches` shuffles and augments the samples.
"""
