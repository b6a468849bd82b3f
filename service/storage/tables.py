"""The tables, as the newest migration leaves them."""

import sqlalchemy as sa

REVISION, REVISION_TABLE = "2", "fitline_version"

# PostgreSQL would otherwise sort names by the locale, unlike SQLite and the cursors.
_NAME = sa.String(128).with_variant(sa.String(128, collation="C"), "postgresql")

metadata = sa.MetaData()

# A row outlives its versions, so that a version number is never used twice.
names = sa.Table(
    "names",
    metadata,
    sa.Column("name", _NAME, primary_key=True),
    sa.Column("last_version", sa.Integer, nullable=False),
    # What the name's latest fit asked for. Appends follow it, and imports leave it alone.
    sa.Column("keep_versions", sa.Integer),
)
versions = sa.Table(
    "versions",
    metadata,
    sa.Column("name", _NAME, primary_key=True),
    sa.Column("version", sa.Integer, primary_key=True),
    sa.Column("brief", sa.LargeBinary, nullable=False),
    sa.Column("description", sa.LargeBinary, nullable=False),
)
contents = sa.Table(
    "contents",
    metadata,
    sa.Column("name", _NAME, primary_key=True),
    sa.Column("version", sa.Integer, primary_key=True),
    sa.Column("format", sa.Integer, nullable=False),
    sa.Column("parameters", sa.LargeBinary, nullable=False),
    sa.Column("statistics", sa.LargeBinary, nullable=False),
)
# The rest of the statistics of each version from `since` up to, but not including, `until`.
content_pieces = sa.Table(
    "content_pieces",
    metadata,
    sa.Column("name", _NAME, primary_key=True),
    sa.Column("until", sa.Integer, primary_key=True),
    sa.Column("since", sa.Integer, primary_key=True),
    sa.Column("position", sa.Integer, primary_key=True),
    sa.Column("digest", sa.LargeBinary, nullable=False),
    sa.Column("data", sa.LargeBinary, nullable=False),
)
aliases = sa.Table(
    "aliases",
    metadata,
    sa.Column("name", _NAME, primary_key=True),
    sa.Column("alias", _NAME, primary_key=True),
    sa.Column("version", sa.Integer, nullable=False),
)
receipts = sa.Table(
    "receipts",
    metadata,
    sa.Column("key", sa.String(64), primary_key=True),
    sa.Column("fingerprint", sa.String(64), nullable=False),
    sa.Column("expires", sa.Double, nullable=False, index=True),
    sa.Column("reply", sa.LargeBinary, nullable=False),
)
jobs = sa.Table(
    "jobs",
    metadata,
    sa.Column("id", sa.String(32), primary_key=True),
    sa.Column("status", sa.String(16), nullable=False, index=True),
    sa.Column("created_at", sa.String(32), nullable=False),
    sa.Column("progress", sa.Double, nullable=False),
    sa.Column("attempts", sa.Integer, nullable=False),
    # When the lease of an unfinished job ends, or when a finished one is forgotten.
    sa.Column("deadline", sa.Double, nullable=False),
    sa.Column("request", sa.LargeBinary, nullable=False),
    sa.Column("outcome", sa.LargeBinary),
)
job_pieces = sa.Table(
    "job_pieces",
    metadata,
    sa.Column("id", sa.String(32), primary_key=True),
    sa.Column("position", sa.Integer, primary_key=True),
    sa.Column("data", sa.LargeBinary, nullable=False),
)
