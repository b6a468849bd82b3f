"""Numbered pages of models and of versions, with their totals, for people to leaf through."""

from dataclasses import dataclass
from typing import Any

import orjson

from service.storage.database import Database, run
from service.storage.store import aliases_of, resolve

# LIKE would need its wildcards escaped, and the two databases share no other search.
_MATCHING = "(:text = '' OR replace(lower(name), :text, '') != lower(name))"
_MODEL_COUNT = f"SELECT count(DISTINCT name) FROM versions WHERE {_MATCHING}"
_MODELS = f"""SELECT brief FROM versions JOIN (
        SELECT name, max(version) AS version FROM versions WHERE {_MATCHING}
        GROUP BY name ORDER BY name LIMIT :size OFFSET :skip
    ) AS newest USING (name, version) ORDER BY name"""
_VERSION_COUNT = "SELECT count(*) FROM versions WHERE name = :name"
_VERSIONS = """SELECT brief FROM versions WHERE name = :name
    ORDER BY version DESC LIMIT :size OFFSET :skip"""
_ALIASED = """SELECT brief FROM versions WHERE name = :name
    AND version IN (SELECT version FROM aliases WHERE name = :name)
    ORDER BY version DESC LIMIT :size"""


@dataclass
class Listing:
    total: int
    size: int
    # A number past the end means the last page.
    page: int
    briefs: list[dict[str, Any]]

    def __post_init__(self) -> None:
        self.pages = max(1, -(-self.total // self.size))
        self.page = min(self.page, self.pages)
        self.skip = self.size * (self.page - 1)


def browse_models(database: Database, search: str, size: int, page: int) -> Listing:
    """The newest version of each name that contains `search`, in name order."""
    with database.snapshot() as connection:
        [(total,)] = run(connection, _MODEL_COUNT, text=search.lower())
        listing = Listing(total, size, page, [])
        rows = run(connection, _MODELS, text=search.lower(), size=size, skip=listing.skip)
    listing.briefs = [orjson.loads(brief) for (brief,) in rows]
    return listing


def browse_versions(database: Database, name: str, size: int, page: int = 1) -> Listing:
    """Newest first, each with its `aliases`. The first page adds older ones that aliases hold."""
    with database.snapshot() as connection:
        resolve(connection, name)
        [(total,)] = run(connection, _VERSION_COUNT, name=name)
        listing = Listing(total, size, page, [])
        rows = run(connection, _VERSIONS, name=name, size=size, skip=listing.skip)
        rows += run(connection, _ALIASED, name=name, size=size) if listing.page == 1 else []
        aliases = aliases_of(connection, name)
    briefs = {each["version"]: each for each in (orjson.loads(brief) for (brief,) in rows)}
    listing.briefs = [
        brief | {"aliases": [alias for alias, held in aliases.items() if held == version]}
        for version, brief in briefs.items()
    ]
    return listing
