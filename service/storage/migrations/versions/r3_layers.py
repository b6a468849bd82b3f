"""Store the groups of grouped models, in layers that versions share."""

import sqlalchemy as sa
from alembic import op

revision = "3"
down_revision = "2"


def upgrade() -> None:
    name = sa.String(128).with_variant(sa.String(128, collation="C"), "postgresql")
    op.create_table(
        "version_layers",
        sa.Column("name", name, primary_key=True),
        sa.Column("version", sa.Integer, primary_key=True),
        sa.Column("layer", sa.String(32), primary_key=True),
        sa.Index("ix_version_layers_layer", "name", "layer"),
    )
    op.create_table(
        "layer_pages",
        sa.Column("name", name, primary_key=True),
        sa.Column("layer", sa.String(32), primary_key=True),
        sa.Column("part", sa.String(16), primary_key=True),
        sa.Column("position", sa.Integer, primary_key=True),
        sa.Column("data", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "retired_layers",
        sa.Column("name", name, primary_key=True),
        sa.Column("since", sa.BigInteger, primary_key=True),
        sa.Column("layer", sa.String(32), primary_key=True),
    )
