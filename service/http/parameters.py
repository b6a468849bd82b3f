"""The types of path and query parameters that several routes take."""

from typing import Annotated

from fastapi import Path, Query

from fitline.options import ALIAS_PATTERN, NAME_PATTERN, REFERENCE_PATTERN

ModelName = Annotated[str, Path(pattern=NAME_PATTERN, examples=["demo"])]
AliasName = Annotated[str, Path(pattern=ALIAS_PATTERN, examples=["production"])]
Reference = Annotated[
    str,
    Path(pattern=REFERENCE_PATTERN, examples=["demo"], description="name, name@3 or name@alias"),
]
Limit = Annotated[int, Query(ge=1, le=1000)]
NamePart = Annotated[str, Query(pattern="^[A-Za-z0-9._-]{0,128}$")]
