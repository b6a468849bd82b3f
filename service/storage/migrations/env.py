"""Alembic's entry point. The caller holds the connection, its transaction and its lock."""

from alembic import context

from service.storage.migrations import REVISION_TABLE

connection = context.config.attributes["connection"]
context.configure(connection=connection, transactional_ddl=True, version_table=REVISION_TABLE)
context.run_migrations()
