"""A Django project whose background work is all Duebook's.

export PGDATABASE=app PGHOST=localhost PGUSER=app CRM_URL=http://localhost:9000 SMTP_PORT=1025
python manage.py migrate
python manage.py duebook queue crm --rate 5/s
python manage.py duebook serve &
python manage.py runserver
"""

import os

from django.core.management import execute_from_command_line

if __name__ == "__main__":
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "settings")
    execute_from_command_line()
