"""Django's own `@task` serves for work that is simply put off. Duebook's adds schedules, types, keys and locks."""

from datetime import date
from decimal import Decimal
from uuid import UUID

import httpx
from django.conf import settings
from django.core.mail import send_mail

import duebook
from duebook.django import get_book
from shop.models import Customer

try:
    from django.tasks import task
except ImportError:  # before Django 6: pip install django-tasks
    from django_tasks import task


def mail(customer_id: UUID | str, subject: str) -> None:
    send_mail(subject, "", "shop@example.com", [Customer.objects.get(id=customer_id).email])


@task
def send_welcome(customer_id: str) -> None:
    mail(customer_id, "Welcome")


@duebook.task
def send_digest(customer_id: UUID) -> None:
    mail(customer_id, "Your daily digest")


@duebook.task
def send_invoice(customer_id: UUID, month: date, fee: Decimal) -> None:
    mail(customer_id, f"Invoice for {month:%B}: {fee * Decimal('1.2'):.2f} with tax")


@duebook.task
def invoice_everyone() -> None:
    month = duebook.current().due_at.date().replace(day=1)
    for customer in Customer.objects.all():  # the key makes it safe to run this again
        arguments = {"customer_id": customer.id, "month": month, "fee": customer.monthly_fee}
        get_book().defer(send_invoice, arguments=arguments, key=f"invoice/{customer.id}/{month}")


@duebook.task(queue="crm")
def sync_customer(customer_id: UUID) -> None:
    reply = httpx.put(f"{settings.CRM_URL}/customers/{customer_id}")
    if reply.status_code == 429:
        raise duebook.Retry(after=int(reply.headers["Retry-After"]))
    if reply.status_code == 404:
        raise duebook.Fail("The CRM does not know this customer.")
    reply.raise_for_status()


# The worker declares these as it starts.
schedules = [duebook.Plan(invoice_everyone, cron="0 18 L * *", key="shop/invoices")]
