"""Data with a label for each pixel. Its inputs are found, read and divided as any others are.

`files.py` reads and writes one mask, `source.py` gives each input its mask, and `cases.py` keeps
both at their own size, and draws the patches to train on.
"""
