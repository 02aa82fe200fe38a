import json

from django.db import connection, transaction
from django.http import JsonResponse
from django.urls import path
from django.views.decorators.http import require_POST

import duebook
from duebook.django import get_book
from shop.models import Customer
from shop.tasks import send_digest, send_welcome, sync_customer


@require_POST
def sign_up(request):
    form = json.loads(request.body)
    try:
        with transaction.atomic():  # the customer, the mail and the digest are kept together, or none is
            customer = Customer.objects.create(email=form["email"], monthly_fee=form["monthly_fee"])
            send_welcome.enqueue(str(customer.id))
            get_book().within(connection).add(
                send_digest,
                cron="0 8 * * *",
                tz=form["zone"],
                arguments={"customer_id": customer.id},
                key=f"digest/{customer.id}",
            )
    except duebook.Refused as refusal:  # an unknown zone
        return JsonResponse({"detail": refusal.message}, status=422)
    return JsonResponse({"id": customer.id})


@require_POST
def sync(request, customer_id):
    handle = get_book().defer(
        sync_customer, arguments={"customer_id": customer_id}, lock=f"sync:{customer_id}"
    )
    return JsonResponse({"task": handle.id})


urlpatterns = [path("customers", sign_up), path("customers/<uuid:customer_id>/sync", sync)]
