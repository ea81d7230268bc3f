"""ORMs that make their own tables, and then compare them with their models."""

import django
import pymysql
import sqlalchemy as sa
from alembic import autogenerate, migration, operations
from django.conf import settings
from django.core import management


def with_alembic(host, steal):
    model = sa.MetaData()
    key = {"primary_key": True}
    sa.Table("authors", model, sa.Column("id", sa.Integer, **key))
    sa.Table(
        "posts",
        model,
        sa.Column("id", sa.Integer, **key),
        sa.Column("title", sa.String(80), unique=True, comment="In 'title case'"),
        sa.Column("state", sa.Enum("draft", "public"), server_default="draft"),
        sa.Column("author", sa.ForeignKey("authors.id", ondelete="CASCADE")),
    )
    engine = sa.create_engine(f"mysql+pymysql://app:password@{host}/blog")
    with engine.begin() as connection:
        model.create_all(connection)
        context = migration.MigrationContext.configure(connection)
        change = operations.Operations(context)
        change.add_column("posts", sa.Column("tags", sa.JSON))
        assert autogenerate.compare_metadata(context, model)
        change.drop_column("posts", "tags")
        change.rename_table("posts", "articles")


def with_django(host, steal):
    pymysql.install_as_MySQLdb()
    login = {"HOST": host, "USER": "app", "PASSWORD": "password", "NAME": "blog"}
    settings.configure(
        DATABASES={"default": {"ENGINE": "django.db.backends.mysql", **login}},
        INSTALLED_APPS=[f"django.contrib.{app}" for app in ("auth", "contenttypes")],
    )
    django.setup()
    for command in ("migrate", "inspectdb", "migrate auth zero"):
        management.call_command(*command.split())


CLIENTS = {"alembic": with_alembic, "django_migrate": with_django}
