"""A web application with a worker inside it. Run it with: uvicorn web_lifespan:app

It also runs under a pre-forking server: the book is opened before the fork, and each process starts its own worker.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

import duebook

book = duebook.open()  # DUEBOOK_STORE


@duebook.task(queue="mail")
async def welcome(user: str) -> str:
    return f"Welcome, {user}!"


@duebook.task
def tidy() -> None:
    print("Tidying up")


@asynccontextmanager
async def lifespan(app: Starlette) -> AsyncIterator[None]:
    book.add(tidy, cron="0 3 * * *", key="tidy")  # the key makes one schedule, however many processes start
    async with book.serving():
        yield


async def sign_up(request: Request) -> JSONResponse:
    user = request.path_params["user"]
    # Adding waits for the disk, so it is kept off the event loop.
    handle = await run_in_threadpool(book.defer, welcome, arguments={"user": user}, key=f"welcome:{user}")
    return JSONResponse({"id": handle.id, "greeting": await handle.result_async(timeout=30)})


app = Starlette(routes=[Route("/users/{user}", sign_up, methods=["POST"])], lifespan=lifespan)
