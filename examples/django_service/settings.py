import os

SECRET_KEY = "only an example"
ALLOWED_HOSTS = ["localhost", "127.0.0.1"]
ROOT_URLCONF = "shop.views"
INSTALLED_APPS = ["duebook.django", "shop"]

# libpq reads the host, the user and the password from PGHOST, PGUSER and PGPASSWORD. Duebook follows this database.
DATABASES = {"default": {"ENGINE": "django.db.backends.postgresql", "NAME": os.environ["PGDATABASE"]}}
TASKS = {"default": {"BACKEND": "duebook.django.Backend", "OPTIONS": {"max_retries": 3}}}

EMAIL_PORT = int(os.environ["SMTP_PORT"])
CRM_URL = os.environ["CRM_URL"]
