"""Store statistics in pieces, and keep_versions with the name."""

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"


def upgrade() -> None:
    # Left empty: a stored version does not say whether its value came from a fit or an import.
    op.add_column("names", sa.Column("keep_versions", sa.Integer))
    name = sa.String(128).with_variant(sa.String(128, collation="C"), "postgresql")
    op.create_table(
        "content_pieces",
        sa.Column("name", name, primary_key=True),
        sa.Column("until", sa.Integer, primary_key=True),
        sa.Column("since", sa.Integer, primary_key=True),
        sa.Column("position", sa.Integer, primary_key=True),
        sa.Column("digest", sa.LargeBinary, nullable=False),
        sa.Column("data", sa.LargeBinary, nullable=False),
    )
