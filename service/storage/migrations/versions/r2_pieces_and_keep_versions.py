"""Store statistics in pieces, and keep_versions with the name. Briefs say what their R² is."""

import orjson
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
    _mark_unusual_briefs()


def _mark_unusual_briefs() -> None:
    connection, changes = op.get_bind(), []
    everything = sa.text("SELECT name, version, brief, description FROM versions")
    for row in connection.execute(everything.execution_options(yield_per=16)):
        options = orjson.loads(row.description)["options"]
        form = {
            "fit_intercept": options.get("fit_intercept", True),
            "log_target": options.get("log_target", False),
        }
        if form["log_target"] or not form["fit_intercept"]:
            brief = orjson.dumps(orjson.loads(row.brief) | form)
            changes.append({"name": row.name, "version": row.version, "brief": brief})
    update = sa.text("UPDATE versions SET brief = :brief WHERE name = :name AND version = :version")
    if changes:
        connection.execute(update, changes)
