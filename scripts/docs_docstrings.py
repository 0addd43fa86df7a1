"""Lets mkdocstrings read two habits of our docstrings that Google's style lacks."""

import re
from typing import Any

import griffe

# Several arguments with one description, such as "    use_bias, leaky: As in ...".
SHARED = re.compile(r"^    (?:\w+,\s+)+\w+:", re.MULTILINE)
DOCTEST = re.compile(r"^>>> .*(?:\n.+)*", re.MULTILINE)


class Docstrings(griffe.Extension):
    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        if obj.docstring:
            # Griffe would take what follows an ordinary space for a type.
            text = SHARED.sub(lambda m: "    " + "\u2005".join(m[0].split()), obj.docstring.value)
            obj.docstring.value = DOCTEST.sub(r"```pycon\n\g<0>\n```", text)
