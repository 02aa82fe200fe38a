"""The entry in INSTALLED_APPS."""

from collections.abc import Callable
from functools import partial
from typing import Any

from django.apps import AppConfig
from django.conf import settings
from django.db import connections

from duebook.django.books import close_books


class DuebookConfig(AppConfig):  # type: ignore[misc]
    name, label = "duebook.django", "duebook"

    def ready(self) -> None:
        # PostgreSQL will not drop a test database that a book is connected to, and Django sends no signal first.
        for alias in settings.DATABASES:
            creation = connections[alias].creation
            creation.destroy_test_db = partial(_after_closing_books, creation.destroy_test_db)


def _after_closing_books(destroy: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    close_books()
    return destroy(*args, **kwargs)
