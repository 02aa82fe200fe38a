from uuid import uuid4

from django.db import models


class Customer(models.Model):
    id = models.UUIDField(primary_key=True, default=uuid4)
    email = models.EmailField()
    monthly_fee = models.DecimalField(max_digits=8, decimal_places=2)
