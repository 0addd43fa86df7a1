"""Measurements, which keep their full depth: signals, pictures of many bands, and volumes.

They are found, divided and batched as pictures are. Only these steps are their own: `formats.py`
reads a file, `archives.py` the UCR and UEA archives, `source.py` lists and decodes the samples,
`windows.py` cuts long recordings and scenes, and `augmentation.py` varies them in training.
"""
