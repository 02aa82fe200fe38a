"""Two owners whose sessions have one id."""

import pytest

import duebook

REMINDER = {"prompt": "private", "after_seconds": 60}


@pytest.fixture
def ann(book):
    return book.for_owner("ann")


@pytest.fixture(params=["bob", None])
def other(book, request):
    return book.for_owner(request.param) if request.param else book


def test_what_an_owners_tools_make_is_that_owners(ann):
    reply = duebook.Tools(ann, "chat").cron_create(prompt="p", every_seconds=60, max_duration_seconds=600)
    assert (reply["session"], reply["created_by"]) == ("chat", "chat")
    assert [(each.id, each.owner) for each in ann.schedules()] == [(reply["id"], "ann")]


def test_nobody_else_lists_changes_or_deletes_it(ann, other):
    duebook.Tools(ann, "chat").schedule_create(**REMINDER)
    stranger = duebook.Tools(other, "chat")
    assert stranger.schedule_list(include_ended=True)["schedules"] == []
    for name in ("schedule_list", "schedule_pause", "schedule_trigger", "schedule_edit", "schedule_delete"):
        assert stranger.call(name, {"id": 1})["code"] == "schedule_not_found"
    assert ann.schedule(1).state == "active"


def test_a_prompt_reaches_only_its_owner(book, ann, clock):
    duebook.Tools(ann, "chat").schedule_create(**REMINDER)
    clock.advance("1m")
    with duebook.Inbox(book.for_owner("bob"), "chat") as theirs, duebook.Inbox(ann, "chat") as hers:
        assert theirs.take() == []
        assert "private" in hers.take()[0].text


def test_a_jobs_output_is_read_only_by_its_owners_sessions(book, ann, other):
    book.add(duebook.Job("echo ann"), after="1h", owner="ann")
    book.add(duebook.Job("echo nobody"), after="1h")
    hers = duebook.Tools(ann, "any")
    assert [hers.job_output(id=each)["ok"] for each in (1, 2)] == [True, False]
    assert duebook.Tools(other, "any").job_output(id=1)["code"] == "schedule_not_found"


def test_a_stop_and_a_resume_command_are_one_owners(book, ann, other, clock):
    duebook.Tools(ann, "chat").schedule_create(**REMINDER)
    other.hosting.describe("chat", duebook.Job("cat"))
    assert ann.hosting.session("chat").resume is None
    other.hosting.stop("chat")
    assert ann.schedule(1).state == "active"
    assert [(each.id, each.owner, each.state) for each in ann.hosting.sessions()] == [("chat", "ann", "cold")]


@pytest.mark.parametrize("how", [{"session": "chat"}, {"sessions": "ch*"}])
def test_an_owners_prompt_that_was_stored_under_the_bare_id_still_reaches_them(book, ann, how):
    book._engine.add([duebook.Plan(duebook.Prompt("chat", "old"), after=0, owner="ann")])
    with duebook.Inbox(book.for_owner("bob"), **how) as theirs, duebook.Inbox(ann, **how) as hers:
        assert (len(theirs.take()), len(hers.take())) == (0, 1)
