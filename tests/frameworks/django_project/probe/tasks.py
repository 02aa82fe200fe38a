import django
from asgiref.sync import sync_to_async
from django.db import connection

import duebook

if django.VERSION >= (6,):
    from django.tasks import task
else:
    from django_tasks import task

ran = []


class Trouble(Exception):
    pass


@task
def add(a, b=0):
    ran.append(a)
    return a + b


@task
async def add_later(a, b):
    return a + b


@task
def broken():
    try:
        raise KeyError("first")
    except KeyError as cause:
        raise Trouble("two\nlines: here") from cause


@task(takes_context=True)
def twice(context):
    if context.attempt == 1:
        raise duebook.Retry(after=0)
    return [context.attempt, context.task_result.id]


@task
def query():
    with connection.cursor() as cursor:
        cursor.execute("SELECT 7")
        return cursor.fetchone()[0]


@duebook.task(max_retries=0)
async def query_async():
    return await sync_to_async(query.func)()
