"""A project for test_django.py, which runs `probe.checks` under Django's own test runner."""

import json
import os

SECRET_KEY = "test"
INSTALLED_APPS = ["duebook.django", "probe"]
DATABASES = {"default": json.loads(os.environ["PROBE_DATABASE"])}
TASKS = {"default": {"BACKEND": "duebook.django.Backend", "QUEUES": ["default", "mail"]}}
