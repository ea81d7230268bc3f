"""The Celery application, and the worker's one task."""

# mypy: allow-untyped-decorators

from celery import Celery  # type: ignore[import-untyped]
from django.core.cache import cache
from django.db import transaction
from django.db.models import F

app = Celery("shop")
app.config_from_object("django.conf:settings", namespace="CELERY")


@app.task
def ship(order_id: str) -> None:
    # Celery imports this module before it sets Django up.
    from flowtap.lab.app.shop.models import Order, Product

    with transaction.atomic():
        order = Order.objects.select_for_update().get(id=order_id)
        Product.objects.filter(id=order.product_id).update(stock=F("stock") - 1)
        order.shipped = True
        order.save()
    cache.delete(f"price:{order.product.slug}")
