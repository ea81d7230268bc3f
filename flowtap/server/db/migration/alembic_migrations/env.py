"""Connect alembic to Neutron's database, with a version table of our own."""

from alembic import context

from flowtap.server.db.migration import VERSION_TABLE, is_ours
from flowtap.server.neutron_private import (
    DBConnection,
    get_metadata,
    process_revision_directives,
)

database = context.config.neutron_config.database  # type: ignore[attr-defined]

if context.is_offline_mode():
    context.configure(
        url=database.connection,
        dialect_name=None if database.connection else database.engine,
        version_table=VERSION_TABLE,
    )
    with context.begin_transaction():
        context.run_migrations()
else:
    given = context.config.attributes.get("connection")
    with DBConnection(database.connection, given) as connection:
        context.configure(
            connection=connection,
            target_metadata=get_metadata(),
            include_object=is_ours,
            process_revision_directives=process_revision_directives,
            version_table=VERSION_TABLE,
        )
        with context.begin_transaction():
            context.run_migrations()
