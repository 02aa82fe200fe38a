"""A task that is given as a function runs as that function, and as no other."""

import os
import subprocess
import sys

import pytest

import duebook

SERVICE = """
import sys, duebook

@duebook.task({options})
def {name}():
    return {who!r}

def main(store, what):
    with duebook.open(store) as book:
        book.run_due() if what == "serve" else book.defer({name})

if __name__ == "__main__":
    main(*sys.argv[1:])
"""


@pytest.fixture
def service(tmp_path):
    def write(path, who, name="cleanup", options=""):
        file = tmp_path / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(SERVICE.format(who=who, name=name, options=options))

    return write


@pytest.fixture
def do(tmp_path):
    def do(what, module, cwd="."):
        start = (
            [module]
            if module.endswith(".py")
            else ["-c", f"import sys, {module} as m; m.main(*sys.argv[1:])"]
        )
        command = [sys.executable, "-B", *start, tmp_path / "s.db", what]
        subprocess.run(command, cwd=tmp_path / cwd, check=True, env=os.environ, timeout=60)
        with duebook.open(tmp_path / "s.db") as book:
            return [fire.result or fire.state for fire in book.fires()]

    return do


@pytest.mark.parametrize(
    ("path", "module", "cwd"),
    [("{}.py", "{}.py", "."), ("{}/jobs.py", "{}.jobs", "."), ("{}/tasks/cleanup.py", "tasks.cleanup", "{}")],
)
def test_one_services_function_is_not_run_as_anothers(service, do, path, module, cwd):
    for who in ("billing", "users"):
        service(path.format(who), who)
    do("defer", module.format("billing"), cwd.format("billing"))
    assert do("serve", module.format("users"), cwd.format("users")) == ["waiting"]
    assert do("serve", module.format("billing"), cwd.format("billing")) == ["billing"]


def test_a_task_is_the_same_in_the_next_release_and_however_its_file_is_imported(service, do):
    service("releases/1/shop/jobs.py", "old")
    service("releases/2/shop/jobs.py", "new")
    do("defer", "jobs.py", "releases/1/shop")
    assert do("serve", "shop.jobs", "releases/2") == ["new"]


@pytest.mark.parametrize(("path", "alias"), [("billing.py", "cleanup"), ("upkeep.py", "billing.cleanup")])
def test_an_alias_takes_over_what_was_deferred_before_a_rename_or_a_move(service, do, path, alias):
    service("billing.py", "old")
    do("defer", "billing")
    service(path, "new", name="tidy_up", options=f"aliases=[{alias!r}]")
    assert do("serve", path) == ["new"]


def test_an_alias_answers_to_a_bare_name_but_gives_way_to_a_task_so_called(book):
    duebook.task(name="heir", aliases=["departed", "living"])(lambda: "heir")
    duebook.task(name="living")(lambda: "living")
    handles = book.defer("departed"), book.defer("living")
    book.run_due()
    assert [handle.result(0) for handle in handles] == ["heir", "living"]


def test_methods_of_one_name_each_run_as_themselves(book):
    handles = book.defer(Mail.empty_out), book.defer(Cache.empty_out), book.defer("empty_out")
    book.run_due()
    assert [handles[0].result(0), handles[1].result(0), handles[2].status()] == ["mail", "cache", "waiting"]


class Mail:
    @staticmethod
    @duebook.task
    def empty_out():
        return "mail"


class Cache:
    @staticmethod
    @duebook.task
    def empty_out():
        return "cache"
