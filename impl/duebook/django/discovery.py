"""Finding a project's tasks."""

from importlib import import_module
from types import ModuleType

from django.apps import apps
from django.conf import settings
from django.utils.module_loading import module_has_submodule


def task_modules() -> dict[str, ModuleType]:
    """Import each app's `tasks` module, and return them by the apps' labels."""
    if any("duebook" in entry.get("BACKEND", "") for entry in getattr(settings, "TASKS", {}).values()):
        import_module("duebook.django.backend")  # which runs the Django tasks that are kept elsewhere
    return {
        app.label: import_module(f"{app.name}.tasks")
        for app in apps.get_app_configs()
        if module_has_submodule(app.module, "tasks")
    }
