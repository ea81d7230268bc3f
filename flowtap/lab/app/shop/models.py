"""What the shop keeps, beside Django's own tables."""

# mypy: allow-subclassing-any

import uuid

from django.db import models


class Product(models.Model):
    name = models.CharField(max_length=80)
    slug = models.SlugField(unique=True)
    stock = models.IntegerField()

    def __str__(self) -> str:
        return str(self.name)


class Order(models.Model):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    product = models.ForeignKey(Product, on_delete=models.CASCADE)
    shipped = models.BooleanField(default=False)
