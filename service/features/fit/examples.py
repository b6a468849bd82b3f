"""The bodies that "Try it out" starts with."""

from importlib.resources import files

import orjson

ROWS = {"X": [[1], [2], [3], [4], [5]], "y": [2.1, 2.9, 4.2, 4.8, 6.1]}
EXPORT = orjson.loads(files("service.features.fit").joinpath("example_export.json").read_bytes())
