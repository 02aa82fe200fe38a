"""`manage.py duebook`."""
