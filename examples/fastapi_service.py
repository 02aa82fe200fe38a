"""A FastAPI and SQLAlchemy service whose background work is all Duebook's.

    export DATABASE_URL=postgresql+psycopg://app@localhost/app CRM_URL=http://localhost:9000 SMTP_PORT=1025
    uvicorn fastapi_service:app

Every replica serves tasks. `duebook status --store $DATABASE_URL` shows them.
"""

import asyncio
import os
import smtplib
from contextlib import asynccontextmanager
from datetime import date
from decimal import Decimal
from uuid import UUID, uuid4

import httpx
from fastapi import FastAPI, HTTPException
from pydantic import BaseModel
from sqlalchemy import select
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

import duebook

engine = create_async_engine(os.environ["DATABASE_URL"], pool_pre_ping=True)
Session = async_sessionmaker(engine, expire_on_commit=False)
book = duebook.AsyncBook(duebook.open(os.environ["DATABASE_URL"]))
crm = httpx.AsyncClient(base_url=os.environ["CRM_URL"])


class Base(DeclarativeBase):
    pass


class Customer(Base):
    __tablename__ = "customers"
    id: Mapped[UUID] = mapped_column(primary_key=True)
    email: Mapped[str]
    monthly_fee: Mapped[Decimal]


async def mail(customer_id: UUID, subject: str) -> None:
    async with Session() as session:
        customer = await session.get_one(Customer, customer_id)

    def send() -> None:
        with smtplib.SMTP("localhost", int(os.environ["SMTP_PORT"])) as smtp:
            smtp.sendmail("shop@example.com", customer.email, f"Subject: {subject}\n\n")

    await asyncio.to_thread(send)


@duebook.task
async def send_welcome(customer_id: UUID) -> None:
    await mail(customer_id, "Welcome")


@duebook.task
async def send_digest(customer_id: UUID) -> None:
    await mail(customer_id, "Your daily digest")


@duebook.task
async def send_invoice(customer_id: UUID, month: date, fee: Decimal) -> None:
    await mail(customer_id, f"Invoice for {month:%B}: {fee * Decimal('1.2'):.2f} with tax")


@duebook.task
async def invoice_everyone() -> None:
    month = duebook.current().due_at.date().replace(day=1)
    async with Session() as session:
        customers = (await session.scalars(select(Customer))).all()
    for customer in customers:  # the key makes it safe to run this again
        arguments = {"customer_id": customer.id, "month": month, "fee": customer.monthly_fee}
        await book.defer(send_invoice, arguments=arguments, key=f"invoice/{customer.id}/{month}")


@duebook.task(queue="crm")
async def sync_customer(customer_id: UUID) -> None:
    reply = await crm.put(f"/customers/{customer_id}")
    if reply.status_code == 429:
        raise duebook.Retry(after=int(reply.headers["Retry-After"]))
    if reply.status_code == 404:
        raise duebook.Fail("The CRM does not know this customer.")
    reply.raise_for_status()


@asynccontextmanager
async def lifespan(app: FastAPI):
    async with engine.begin() as connection:
        await connection.run_sync(Base.metadata.create_all)
    await book.set_queue("crm", rate="5/s")
    await book.add(invoice_everyone, cron="0 18 L * *", key="invoices")
    async with book, book.serving():
        yield


app = FastAPI(lifespan=lifespan)


class SignUp(BaseModel):
    email: str
    zone: str
    monthly_fee: Decimal


@app.post("/customers")
async def sign_up(form: SignUp) -> dict[str, UUID]:
    customer = Customer(id=uuid4(), email=form.email, monthly_fee=form.monthly_fee)
    arguments = {"customer_id": customer.id}
    try:
        async with (
            Session.begin() as session
        ):  # the customer, the mail and the digest are kept together, or none is
            session.add(customer)
            await book.within(session).defer(send_welcome, arguments=arguments)
            await book.within(session).add(
                send_digest, cron="0 8 * * *", tz=form.zone, arguments=arguments, key=f"digest/{customer.id}"
            )
    except duebook.Refused as refusal:  # an unknown zone
        raise HTTPException(422, refusal.message) from refusal
    return {"id": customer.id}


@app.post("/customers/{customer_id}/sync")
async def sync(customer_id: UUID) -> dict[str, int]:
    handle = await book.defer(
        sync_customer, arguments={"customer_id": customer_id}, lock=f"sync:{customer_id}"
    )
    return {"task": handle.id}
