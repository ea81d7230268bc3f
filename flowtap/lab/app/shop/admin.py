"""Put the shop's tables in Django's admin."""

from django.contrib import admin

from flowtap.lab.app.shop.models import Order, Product

admin.site.register(Product, list_display=["name", "stock"], search_fields=["name"])
admin.site.register(Order, list_display=["id", "product", "shipped"])
