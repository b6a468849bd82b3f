"""Numbered pages of models and of versions, with their totals, for people to leaf through."""

from dataclasses import dataclass
from typing import Any

from service.storage.database import run
from service.storage.store import Store, aliases_of, resolve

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


def browse_models(store: Store, search: str, size: int, page: int) -> Listing:
    """The newest version of each name that contains `search`, in name order."""
    with store.database.snapshot() as connection:
        [(total,)] = run(connection, _MODEL_COUNT, text=search.lower())
        listing = Listing(total, size, page, [])
        rows = run(connection, _MODELS, text=search.lower(), size=size, skip=listing.skip)
    listing.briefs = store.briefs(brief for (brief,) in rows)
    return listing


def browse_versions(store: Store, name: str, size: int, page: int = 1) -> Listing:
    """Newest first, each with its `aliases`. The first page adds older ones that aliases hold."""
    with store.database.snapshot() as connection:
        resolve(connection, name)
        [(total,)] = run(connection, _VERSION_COUNT, name=name)
        listing = Listing(total, size, page, [])
        rows = run(connection, _VERSIONS, name=name, size=size, skip=listing.skip)
        rows += run(connection, _ALIASED, name=name, size=size) if listing.page == 1 else []
        aliases = aliases_of(connection, name)
    briefs = {each["version"]: each for each in store.briefs(brief for (brief,) in rows)}
    listing.briefs = [
        brief | {"aliases": [alias for alias, held in aliases.items() if held == version]}
        for version, brief in briefs.items()
    ]
    return listing
