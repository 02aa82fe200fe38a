"""What `manage.py duebook serve` has its worker import: the project, and each app's tasks."""

import django
from django.db import connections

from duebook.django.discovery import task_modules

django.setup()
task_modules()
connections.close_all()  # the child processes must not share them
