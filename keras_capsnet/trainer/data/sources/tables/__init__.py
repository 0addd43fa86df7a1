"""Tables of files or of values.

`search.py` finds a `Table` (`table.py`). `columns.py` and `values.py` give its columns their roles,
and `labels.py` refuses labels that are unclear.
"""
