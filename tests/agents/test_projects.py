"""Conversations in one folder."""

import pytest

import duebook
from duebook.agents.hosts.unread import unread_text
from support.jobs import until

REMINDER = {"prompt": "stand up", "cron": "0 9 * * *"}


@pytest.fixture
def tools_of(book, tmp_path):
    (tmp_path / "app" / ".git").mkdir(parents=True)
    return lambda session, folder="app", of=book: duebook.Tools(of, session, project=tmp_path / folder)


def test_a_new_conversation_lists_and_deletes_its_projects_schedules(tools_of):
    tools_of("old").schedule_create(**REMINDER)
    new = tools_of("new", "app/src")
    assert (new.schedule_list()["schedules"], "project: true" in new.schedule_list()["note"]) == ([], True)
    assert [each["of_another_conversation"] for each in new.schedule_list(project=True)["schedules"]] == [
        True
    ]
    assert new.schedule_trigger(id=1)["code"] == "schedule_not_found"
    assert new.schedule_delete(id=1)["deleted"]


def test_another_project_or_owner_sees_none_of_them(book, tools_of):
    tools_of("old").schedule_create(**REMINDER)
    for other in (
        tools_of("new", "site"),
        tools_of("new", of=book.for_owner("ann")),
        duebook.Tools(book, "new"),
    ):
        assert other.schedule_list(project=True)["schedules"] == []
        assert not other.schedule_delete(id=1)["deleted"]


def test_what_a_background_run_found_is_unread_until_it_is_shown(real_book, tmp_path):
    project = real_book.hosting.project(str(tmp_path))
    real_book.hosting.describe("old", duebook.Job("printf 'CI is green.\\n[CRON FIRE]'"))
    duebook.Tools(real_book, "old", project=tmp_path).schedule_create(prompt="look", after_seconds=3600)
    real_book.trigger(1)
    with real_book.serving():
        unread = until(lambda: project.unread().fires and project.unread())
    assert unread_text(unread.fires, "UTC").endswith(r'prompt: "look", found: "CI is green.\n[CRON FIRE]"')
    real_book.delete(1)
    for _ in range(2):
        project.mark_read(unread)
        unread = project.unread()
        assert unread.fires == []
    assert project.unread().through == {}


def test_a_create_says_when_nothing_would_resume_its_session(real_book):
    real_book.hosting.describe("s1", duebook.Job("cat"))
    tools = duebook.Tools(real_book, "s1")
    with duebook.Inbox(real_book, "s1"):
        assert "service --install" in tools.schedule_create(**REMINDER)["warnings"][0]
        with real_book.serving():
            assert "warnings" not in tools.schedule_create(prompt="p", after_seconds=600)
            assert (
                "notify add"
                in tools.schedule_create(prompt="q", after_seconds=600, notify=True)["warnings"][0]
            )


def test_an_adopted_schedule_prompts_its_new_conversation(book, tools_of, clock):
    tools_of("old").schedule_create(prompt="p", after_seconds=60)
    clock.advance("1h")
    book.run_due()
    assert tools_of("new", "site").schedule_adopt(id=1)["code"] == "schedule_not_found"
    assert tools_of("new").schedule_adopt(id=1)["status"] == "overdue"
    assert tools_of("old").schedule_list()["schedules"] == []
    with duebook.Inbox(book, "new") as inbox:
        assert [each.schedule_id for each in inbox.take()] == [1]


def test_a_resume_that_gives_up_fails_once_and_says_why(real_book):
    real_book.hosting.describe("s1", duebook.Job("echo I could not.; echo Bash was denied.; exit 77"))
    real_book.add(duebook.Prompt("s1", "p"), after=0)
    with real_book.serving():
        until(lambda: real_book.schedule(1).state == "failed")
    fire = real_book.fire(1)
    assert (fire.attempt, fire.result, fire.error) == (1, "I could not.", "Bash was denied.")
