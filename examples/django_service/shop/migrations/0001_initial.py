from uuid import uuid4

from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True
    operations = (
        migrations.CreateModel(
            "Customer",
            [
                ("id", models.UUIDField(primary_key=True, default=uuid4, serialize=False)),
                ("email", models.EmailField()),
                ("monthly_fee", models.DecimalField(max_digits=8, decimal_places=2)),
            ],
        ),
    )
