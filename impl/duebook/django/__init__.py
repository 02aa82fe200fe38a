"""Duebook in a Django project: add "duebook.django" to INSTALLED_APPS, and name "duebook.django.Backend" in TASKS."""

from typing import TYPE_CHECKING

from duebook.django.books import get_book as get_book
from duebook.django.books import use_book as use_book

if TYPE_CHECKING:
    from duebook.django.backend import Backend as Backend


def __getattr__(name: str) -> object:
    if name == "Backend":  # on demand, as the rest works without Django's tasks framework
        from duebook.django.backend import Backend

        return Backend
    raise AttributeError(f"module 'duebook.django' has no attribute {name!r}")
