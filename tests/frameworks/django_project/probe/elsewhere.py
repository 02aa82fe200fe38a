"""A module that no worker imports as it starts."""

from probe.tasks import task


@task
def hidden():
    return "found"
