"""A backend for Django's tasks framework. A Django task is run by a Duebook task, deferred with its arguments."""

import importlib
import re
import traceback
from datetime import UTC, datetime
from functools import cache
from typing import Any, TypedDict, cast

import django
from django.apps import apps
from django.conf import settings
from django.utils import timezone
from django.utils.module_loading import import_string

import duebook
from duebook.django.books import POLICIES, database_of, get_book, named_store, options_of

# Django 6 took the framework in from the package django-tasks, which a project may still be using.
_BACKPORT = django.VERSION < (6,) or "django_tasks" in settings.INSTALLED_APPS
_base, _backends, _exceptions, _signals = (
    importlib.import_module(f"{'django_tasks' if _BACKPORT else 'django.tasks'}.{part}")
    for part in ("base", "backends.base", "exceptions", "signals")
)
_normalise = import_string(f"{'django_tasks.utils' if _BACKPORT else 'django.utils.json'}.normalize_json")
_Status = _base.TaskResultStatus
_STATUS_OF = {
    "scheduled": _Status.READY,
    "waiting": _Status.READY,
    "running": _Status.RUNNING,
    "completed": _Status.SUCCESSFUL,
}

_known: dict[str, Any] = {}  # Django's tasks, by their functions' paths


class _Call(TypedDict):
    """The arguments of the Duebook task."""

    task: str
    args: list[Any]
    kwargs: dict[str, Any]
    using: dict[str, Any]
    enqueued_at: str
    run_after: str | None


class Backend(_backends.BaseTaskBackend):  # type: ignore[name-defined,misc]
    supports_defer = supports_async_task = supports_get_result = supports_priority = True

    def __init__(self, alias: str, params: dict[str, Any]) -> None:
        super().__init__(alias, params)
        given = options_of(alias)
        # Django's tasks are not written to be run twice, so they are retried only on request.
        self._policies: dict[str, Any] = {"max_retries": 0} | {
            name: given[name] for name in POLICIES if name in given
        }

    def validate_task(self, task: Any) -> None:
        """Django calls this as each task is defined, which is how a worker learns of it."""
        super().validate_task(task)
        _known.setdefault(task.module_path, task)
        _runner(task.module_path)

    def enqueue(self, task: Any, args: Any, kwargs: Any) -> Any:
        self.validate_task(task)
        now, run_after = datetime.now(UTC), task.run_after
        if run_after is not None and timezone.is_naive(run_after):
            run_after = timezone.make_aware(run_after)
        call = _Call(
            task=task.module_path,
            args=_normalise(args),
            kwargs=_normalise(kwargs),
            using={"backend": self.alias, "queue_name": task.queue_name, "priority": int(task.priority)},
            enqueued_at=now.isoformat(),
            run_after=run_after and run_after.isoformat(),
        )
        options: Any = self._policies | {
            "arguments": call,
            "queue": task.queue_name,
            "label": task.module_path,
        }
        if task.priority:
            options["priority"] = int(task.priority)
        try:
            plan = duebook.Plan(
                _runner(task.module_path), **options, **{"at": run_after} if run_after else {"after": 0}
            )
            schedule = self._add(plan)
        except duebook.Refused as refusal:
            if refusal.code != "not_future":
                raise
            schedule = self._add(duebook.Plan(_runner(task.module_path), after=0, **options))
        result = _result(call, schedule.id, _Status.READY, task)
        _signals.task_enqueued.send(type(self), task_result=result)
        return result

    def _add(self, plan: duebook.Plan) -> duebook.Schedule:
        """In the transaction that is open, if the store is in the same database."""
        book, database = get_book(self.alias), database_of(self.alias)
        if database.in_atomic_block and database.vendor == "postgresql" and "://" in book.location:
            database.validate_no_broken_transaction()
            try:
                return book.within(database).add_plan(plan)
            except duebook.Refused as refusal:
                if refusal.code != "invalid_connection" or not named_store(self.alias):
                    raise
        return book.add_plan(plan)

    def get_result(self, result_id: str) -> Any:
        book = get_book(self.alias)
        try:
            schedule = book.schedule(str(result_id))
            state, fires = book.handle(schedule).status(), book.fires(schedule, limit=1)
        except duebook.Refused:
            raise _exceptions.TaskResultDoesNotExist(result_id) from None
        call = schedule.work.get("arguments")
        if not isinstance(call, dict) or call.keys() != _Call.__required_keys__:
            raise _exceptions.TaskResultDoesNotExist(result_id)
        status = _STATUS_OF.get(state, _Status.FAILED)
        result = _result(cast(_Call, call), schedule.id, status)
        fire = fires[0] if fires else None
        if fire is not None:
            _began(result, fire.attempt, fire.started_at)
            _set(
                result,
                finished_at=_local(fire.ended_at) if result.is_finished else None,
                _return_value=fire.result,
            )
        error = fire and fire.error
        if (error and status != _Status.SUCCESSFUL) or status == _Status.FAILED:
            result.errors.append(_error(error or f"The task was {state}."))
        return result


@cache
def _runner(path: str) -> duebook.Task[..., Any]:
    """A worker imports each app's `tasks` module, so those tasks go by their own names. Others are found by path."""
    package, _, module = path.rpartition(".")[0].rpartition(".")
    discovered = module == "tasks" and apps.apps_ready and apps.is_installed(package)
    return duebook.task(name=path)(_run) if discovered or not apps.apps_ready else _run_by_path


def _run(**given: Any) -> Any:
    attempt, call = duebook.current(), cast(_Call, given)
    result = _result(call, attempt.schedule_id, _Status.RUNNING)
    _began(result, attempt.attempt, datetime.now(UTC))
    sender = type(result.task.get_backend())
    _signals.task_started.send(sender, task_result=result)
    context = [_base.TaskContext(task_result=result)] if result.task.takes_context else []
    try:
        value = _normalise(result.task.call(*context, *call["args"], **call["kwargs"]))
    except Exception as problem:
        if isinstance(problem, duebook.Fail) or (attempt.is_last and not isinstance(problem, duebook.Retry)):
            result.errors.append(_error(traceback.format_exc()))
            _set(result, status=_Status.FAILED, finished_at=timezone.now())
            _signals.task_finished.send(sender, task_result=result)
        raise
    _set(result, status=_Status.SUCCESSFUL, finished_at=timezone.now(), _return_value=value)
    # The work is done, whatever a receiver makes of it.
    _signals.task_finished.send_robust(sender, task_result=result)
    return value


_run_by_path = duebook.task(name="django_task")(_run)


def _as_enqueued(call: _Call) -> Any:
    path = call["task"]
    if path not in _known:
        importlib.import_module(path.rpartition(".")[0])
    task = _known.get(path) or import_string(path)  # it may have been declared for another backend
    if not isinstance(task, _base.Task):
        raise TypeError(f"{path} is not a Django task.")
    run_after = _local(datetime.fromisoformat(call["run_after"])) if call["run_after"] else None
    return task.using(**call["using"], run_after=run_after)


def _result(call: _Call, schedule_id: int, status: Any, task: Any = None) -> Any:
    return _base.TaskResult(
        task=task or _as_enqueued(call),
        id=str(schedule_id),
        status=status,
        enqueued_at=_local(datetime.fromisoformat(call["enqueued_at"])),
        started_at=None,
        last_attempted_at=None,
        finished_at=None,
        args=call["args"],
        kwargs=call["kwargs"],
        backend=call["using"]["backend"],
        errors=[],
        worker_ids=[],
    )


def _began(result: Any, attempts: int, at: datetime | None) -> None:
    result.worker_ids.extend(["duebook"] * attempts)  # Django counts attempts by these
    _set(result, started_at=_local(at), last_attempted_at=_local(at))


def _set(result: Any, **fields: object) -> None:
    for name, value in fields.items():
        object.__setattr__(result, name, value)  # as Django's own backends do


def _local(moment: datetime | None) -> datetime | None:
    return moment if moment is None or settings.USE_TZ else timezone.make_naive(moment)


def _error(text: str) -> Any:
    """The exception's class is on the line that follows a traceback's last frame."""
    named = re.findall(r'^  File ".*\n(?:  .*\n)*([\w.]+)(?::|$)', text, re.MULTILINE)
    name = named[-1] if named else "Exception"
    return _base.TaskError(exception_class_path=name if "." in name else f"builtins.{name}", traceback=text)
