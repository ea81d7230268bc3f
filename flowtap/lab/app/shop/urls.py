"""The shop's pages."""

from typing import Any
from uuid import UUID

from django.contrib import admin
from django.core.cache import cache
from django.http import JsonResponse
from django.shortcuts import get_object_or_404, redirect
from django.urls import path
from django.views.decorators.csrf import ensure_csrf_cookie
from django.views.decorators.http import require_POST

from flowtap.lab.app import pricing
from flowtap.lab.app.shop.models import Order, Product
from flowtap.lab.app.shop.tasks import ship


def catalogue(request: Any) -> Any:
    slugs = Product.objects.values_list("slug", flat=True)
    return JsonResponse({"products": list(slugs)})


def product(request: Any, slug: str) -> Any:
    found = get_object_or_404(Product, slug=slug)
    cents = cache.get_or_set(f"price:{slug}", lambda: pricing.call("Quote", slug))
    return JsonResponse(
        {"id": found.id, "name": found.name, "stock": found.stock, "cents": cents}
    )


def place_order(request: Any) -> Any:
    wanted = get_object_or_404(Product, slug=request.POST["product"])
    made = Order.objects.create(product=wanted)
    ship.delay(str(made.id))
    return redirect("order", made.id)


def order(request: Any, id: UUID) -> Any:
    return JsonResponse({"shipped": get_object_or_404(Order, id=id).shipped})


urlpatterns = [
    path("", catalogue),
    path("products/<slug:slug>/", ensure_csrf_cookie(product)),
    path("orders/", require_POST(place_order)),
    path("orders/<uuid:id>/", order, name="order"),
    path("admin/", admin.site.urls),
]
