"""Tasks that only count their runs, in a module that a worker's process can import at no cost."""

import itertools

import duebook

ran = itertools.count()


def count_one():
    next(ran)


async def count_one_async():
    next(ran)


noop = duebook.task(count_one)
noop_async = duebook.task(count_one_async)
