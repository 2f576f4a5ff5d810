"""Runs Cog, with these names in scope for the comments in the README and the manual."""

import sys

from cogapp import Cog

from scripts import figures
from scripts.api_reference import api
from scripts.captures import console, file_above, python_above, screenshot
from scripts.operator_tables import onnx_operators, torch_operators

__all__ = [
    "api",
    "console",
    "figures",
    "file_above",
    "onnx_operators",
    "python_above",
    "screenshot",
    "torch_operators",
]

if __name__ == "__main__":
    # Cog's own markers are triple brackets, which occur in the types of the API reference.
    options = ["--markers=cog: :cog cog-end", "-P", "-p", "from scripts.manual import *"]
    sys.exit(Cog().main(["cog", *options, *sys.argv[1:]]))
