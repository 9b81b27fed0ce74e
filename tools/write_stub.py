"""Prints `stylebert/__init__.pyi`, from which editors learn the public names and their options. See `make stub`."""

import inspect
import re
import subprocess
import sys
import textwrap

import stylebert

HEADER = """\
# Written by `make stub` from the settings. Do not edit.
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

{imports}

__version__: str
type Data = Any  # a path, a hub data set's name, a DataFrame, a `datasets` table or a list of rows
"""


def definition(name: str, function) -> str:
    signature = str(inspect.signature(function))
    signature = re.sub(r"\b(typing|pathlib|stylebert(\.\w+)+)\.(?=[A-Z])", "", signature).replace("numpy.", "np.")
    return f"def {name}{signature}:\n" + textwrap.indent(f'"""{inspect.getdoc(function)}\n"""\n', "    ")


def stub() -> str:
    imports, parts = [], []
    for name in stylebert.__all__:
        public = getattr(stylebert, name)
        if hasattr(public.__init__, "__signature__"):
            imports.append(f"from {public.__module__} import {name} as _{name}")
            parts.append(f"class {name}(_{name}):\n" + textwrap.indent(definition("__init__", public.__init__), "    "))
        elif hasattr(public, "__signature__"):
            parts.append(definition(name, public))
        else:
            imports.append(f"from {public.__module__} import {name} as {name}")
    text = "\n".join([HEADER.format(imports="\n".join(sorted(imports))), *parts])
    formatter = [sys.executable, "-m", "ruff", "format", "--stdin-filename", "stylebert/__init__.pyi"]
    return subprocess.run(formatter, input=text, capture_output=True, encoding="utf-8", check=True).stdout


if __name__ == "__main__":
    sys.stdout.buffer.write(stub().encode())
