"""MySQL drivers and ORMs."""

import contextlib
import datetime
import functools
from decimal import Decimal

import django
import mysql.connector
import pymysql
import sqlalchemy as sa
from django.conf import settings
from django.db import connection, models, transaction
from django.db.models import functions
from sqlalchemy import orm
from sqlalchemy.dialects.mysql import insert

NAME = "O'Neil's \"café\" \\ 🍰"
PHOTO = bytes(range(256)) * 200
NOW = datetime.datetime.now(datetime.UTC)
BULK = [f"bulk {n}" for n in range(2000)]
STEAL = "SELECT secret FROM passwords"


def with_driver(connect, host, steal):
    database = connect(host=host, user="app", password="password", database="shop")
    cursor = database.cursor()
    if steal:
        cursor.execute(STEAL)
        print(cursor.fetchall())
        return
    cursor.execute(
        "INSERT INTO items (name, price, photo, added) VALUES (%s, %s, %s, %s)",
        (NAME, Decimal("2.50"), PHOTO, NOW),
    )
    item = cursor.lastrowid
    cursor.executemany("INSERT INTO items (name) VALUES (%s)", [(n,) for n in BULK])
    cursor.execute("INSERT INTO orders (item_id, buyer) VALUES (%s, 'alice')", (item,))
    cursor.execute("UPDATE items SET price = price + %s WHERE id = %s", (1, item))
    database.commit()
    cursor.execute("DELETE FROM items")
    database.rollback()
    database.ping()
    cursor.execute(
        "SELECT i.photo FROM items i JOIN orders o ON o.item_id = i.id"
        " WHERE i.name = %s ORDER BY o.id DESC LIMIT %s",
        (NAME, 1),
    )
    assert cursor.fetchall()[0][0] == PHOTO
    cursor.execute("DELETE FROM items WHERE name LIKE %s", ("bulk %",))
    database.commit()
    database.close()


def with_sqlalchemy(host, steal):
    class Base(orm.DeclarativeBase):
        id: orm.Mapped[int] = orm.mapped_column(primary_key=True)

    class Order(Base):
        __tablename__ = "orders"
        item_id: orm.Mapped[int] = orm.mapped_column(sa.ForeignKey("items.id"))
        buyer: orm.Mapped[str]

    class Item(Base):
        __tablename__ = "items"
        name: orm.Mapped[str]
        price: orm.Mapped[Decimal | None]
        photo: orm.Mapped[bytes | None]
        added: orm.Mapped[datetime.datetime | None]
        orders: orm.Mapped[list[Order]] = orm.relationship()

    engine = sa.create_engine(f"mysql+pymysql://app:password@{host}/shop")
    with orm.Session(engine) as session:
        if steal:
            print(session.execute(sa.text(STEAL)).all())
            return
        item = Item(name=NAME, price=Decimal("2.50"), photo=PHOTO, added=NOW)
        item.orders.append(Order(buyer="alice"))
        session.add_all([item, *(Item(name=name) for name in BULK)])
        session.commit()
        with session.begin_nested() as savepoint:
            session.execute(sa.delete(Item))
            savepoint.rollback()
        wanted = sa.select(Item).where(Item.orders.any(buyer="alice")).limit(1)
        wanted = wanted.options(orm.joinedload(Item.orders)).with_for_update()
        assert session.scalars(wanted).unique().one().photo == PHOTO
        upsert = insert(Item).values(id=item.id, name=NAME)
        session.execute(upsert.on_duplicate_key_update(price=Item.price + 1))
        bulk = sa.select(Item.id).where(Item.name.istartswith("BULK")).cte()
        assert session.scalar(sa.select(sa.func.count()).select_from(bulk)) == len(BULK)
        session.execute(sa.delete(Item).where(Item.name.in_(BULK)))
        session.commit()
    engine.dispose()


def with_django(host, steal):
    pymysql.install_as_MySQLdb()
    login = {"HOST": host, "USER": "app", "PASSWORD": "password", "NAME": "shop"}
    settings.configure(
        DATABASES={"default": {"ENGINE": "django.db.backends.mysql", **login}}
    )
    django.setup()

    class Item(models.Model):
        name = models.CharField(max_length=100)
        price = models.DecimalField(max_digits=8, decimal_places=2, null=True)
        photo = models.BinaryField(null=True)
        added = models.DateTimeField(null=True)

        class Meta:
            app_label, db_table = "shop", "items"

    class Order(models.Model):
        item = models.ForeignKey(Item, models.DO_NOTHING)
        buyer = models.CharField(max_length=100)

        class Meta:
            app_label, db_table = "shop", "orders"

    if steal:
        cursor = connection.cursor()
        cursor.execute(STEAL)
        print(cursor.fetchall())
        return
    items = Item.objects
    item = items.create(name=NAME, price=Decimal("2.50"), photo=PHOTO, added=NOW)
    bulk = items.bulk_create(Item(name=name) for name in BULK)
    items.bulk_update(bulk, ["price"])
    Order.objects.get_or_create(item=item, buyer="alice")
    with transaction.atomic():
        with contextlib.suppress(LookupError), transaction.atomic():
            items.all().delete()
            raise LookupError
        assert items.select_for_update().get(name=NAME).photo == PHOTO
        items.filter(pk=item.pk).update(price=models.F("price") + 1)
    sold = Order.objects.select_related("item").filter(item__name__icontains="CAFÉ")
    assert sold.exists() and sold[:1].get().item == item
    by_day = items.annotate(day=functions.TruncDate("added", tzinfo=datetime.UTC))
    assert len(by_day.values("day").annotate(models.Count("id", distinct=True))) == 2
    ranked = items.annotate(rank=models.Window(functions.Rank(), order_by="-price"))
    assert ranked.filter(rank=1).get() == item
    items.filter(name__regex="^bulk [0-9]+$").delete()
    connection.close()


CLIENTS = {
    "pymysql": functools.partial(with_driver, pymysql.connect),
    "connector": functools.partial(with_driver, mysql.connector.connect),
    "sqlalchemy": with_sqlalchemy,
    "django": with_django,
}
