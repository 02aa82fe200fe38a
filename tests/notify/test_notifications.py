"""The courier is driven by hand on a manual clock; its senders, Apprise and the servers are real."""

import json
import logging

import pytest

import duebook
from duebook.core.records import Offer, Outcome
from duebook.notify import targets
from duebook.notify.courier import Courier
from duebook.notify.heartbeat import Heartbeat
from duebook.report.problems import problems_of
from support.cli import Cli
from support.docs import run_examples
from support.receivers import SECRET, Mailbox, Webhook
from support.watching import broken, fine, idle_worker, until


@pytest.fixture
def clock():
    return duebook.ManualClock()


@pytest.fixture
def book(location, clock, monkeypatch):
    monkeypatch.setattr(Courier, "start", lambda courier: None)  # so that its workers send nothing
    with duebook.open(location, clock=clock) as book:
        yield book


@pytest.fixture
def cli(tmp_path):
    with Cli(tmp_path / "duebook.db", tmp_path) as cli:
        yield cli


@pytest.fixture
def hook():
    with Webhook() as hook:
        yield hook


def look(book, hurry=False):
    """One round of a new courier, as after a restart, until its senders have recorded how it went."""
    Courier(book._engine.store).look(hurry)
    until(lambda: all(target.sender is None for target in book.reader.targets().all()))
    return book.reader.targets().all()


def gathered(book):
    Courier(book._engine.store).look()
    return book.reader.targets().all()[0].gathered


def test_a_burst_of_failures_is_one_message_which_outlasts_a_refusal(book, clock):
    with Webhook(503) as hook, Mailbox() as mailbox:
        for url in (hook.url, mailbox.url):
            book.reader.targets().add(url)
        for _ in range(2):
            book.add_many(duebook.Plan(broken, after=0, arguments={"text": "no <b>"}) for _ in range(260))
            book.run_due()
            clock.advance(3)
            assert [target.tried for target in look(book)] == [0, 0]
        clock.advance(5)
        first, second = look(book)
        assert (first.waiting, "503" in first.error, second.waiting) == (520, True, 0)
        assert look(book)[0].failures == 1  # it is not tried again at once
        clock.advance(2)
        assert [target.waiting for target in look(book)] == [0, 0]
        clock.advance("1h")
        look(book)
    ((posted,), (mail,)) = hook.messages, mailbox.messages
    assert posted["title"] == mail["Subject"] == "Duebook: 520 fires failed"
    assert "(watched_broken) failed in fire" in posted["message"]
    assert "ValueError: no <b> (and 519 more like it)" in posted["message"]
    assert "ValueError: no <b>" in mail.get_body(("plain",)).get_content()


def test_status_names_a_target_that_refuses_and_a_good_test_brings_its_message(book, hook):
    hook.refusals = [503]
    book.reader.targets().add(hook.url)
    book.defer(broken)
    book.run_due()
    look(book, hurry=True)
    (problem,) = [each for each in problems_of(book.reader.status()) if each.code == "notify"]
    assert "503" in problem.message and SECRET not in repr(problem)
    book.reader.targets().test()
    assert (look(book)[0].waiting, len(hook.messages)) == (0, 2)


def test_a_message_whose_sender_died_is_sent_again(book, clock, monkeypatch):
    with Webhook() as hook:
        book.reader.targets().add(hook.url)
        book.defer(broken)
        book.run_due()
        with monkeypatch.context() as patch:
            patch.setattr(Courier, "_spawn", lambda courier, sender: None)
            Courier(book._engine.store).look(hurry=True)
        clock.advance_ms(targets.SENDING_MS)
        assert look(book)[0].sent == len(hook.messages) == 1


def test_a_message_is_bounded_and_names_each_kind_of_trouble(book, hook):
    book.reader.targets().add(hook.url)
    book.add(broken, every=60, pause_after=1, label="Nightly")
    book.add_many(duebook.Plan(broken, after=60, arguments={"text": f"account {n}"}) for n in range(100))
    book.advance(60)
    digest = gathered(book)
    assert digest.title() == "Duebook: 101 fires failed, 1 schedule paused itself"
    assert "And 81 more fires failed." in digest.body() and len(digest.body()) < 3000
    assert "Schedule 1 (Nightly, watched_broken) paused itself" in digest.body()


def test_schedules_that_fail_alike_are_each_named(book, hook):
    book.reader.targets().add(hook.url)
    for key in ("backup", "payroll"):
        book.add(broken, every=60, key=key)
        book.add(duebook.Job(["false"]), after=60, key=f"{key} job")
    book.add(duebook.Job([f"curl -H {SECRET}"]), after=60)
    book.advance(60)
    body = gathered(book).body()
    assert all(f"({key}, " in body for key in ("backup", "payroll", "backup job", "payroll job"))
    assert "Command not found: 'curl ...'" in body and SECRET not in body


def test_only_findings_that_ask_for_it_are_told(book, hook):
    book.reader.targets().add(hook.url)
    for notify in (True, False, False):
        book.add(duebook.Prompt("s1", "Look.", notify=notify), after=0)
    with duebook.Inbox(book, "s1") as inbox:
        inbox.acknowledge(inbox.take())
    for fire, report in enumerate(
        ({"summary": "One"}, {"summary": "Two", "notify": True}, {"summary": "Three"}), 1
    ):
        book._engine.report(fire, json.dumps(report))
    assert [line.rpartition(" ")[2] for line in gathered(book).body().split("\n\n")] == ["One", "Two"]


def test_the_commands_never_show_a_secret(cli):
    with Webhook(500) as hook:
        said = [cli.run("notify", "add", "-", input=hook.url + "\r\n"), cli.run("notify", "add", hook.url)]
        said += [cli.run("notify", "test"), cli.run("notify", "test", "1", "--json")]
        said += [cli.run("notify", "add", f"slack://T000/B000/{SECRET.replace('-', '')}")]
        said += [cli.run("notify", "list"), cli.run("notify", "list", "--json")]
        said += [
            cli.run("notify", "add", f"nosuch://{SECRET}"),
            cli.run("notify", "remove", f"json://{SECRET}"),
        ]
        said += [cli.run("notify", "remove", name) for name in (hook.url, "2", "2")]
    assert [result.code for result in said] == [0, 0, 1, 0, 0, 0, 0, 2, 2, 0, 0, 2]
    assert "s3cr3t" not in repr(said) and "500" in said[2].out and "already" in said[1].out
    assert (hook.paths, len(hook.messages), cli.json("notify", "list")) == ([f"/hook/{SECRET}"] * 2, 1, [])


@pytest.mark.parametrize(
    "arguments",
    [["URL"], ["add", "URL", "URL"], ["list", "URL"], ["add", f"mailto://ops:pass/{SECRET}@127.0.0.1:1"]],
)
def test_a_mistyped_command_shows_no_secret(cli, arguments):
    result = cli.run("notify", *(each.replace("URL", f"json://127.0.0.1:1/{SECRET}") for each in arguments))
    assert result.code == 2 and SECRET not in repr(result)


@pytest.mark.parametrize(
    ("url", "code", "said"),
    [
        ("json://ops:p@s3cr3t/word@127.0.0.1:1/hook", 2, "write / as %2F"),
        ("json://ops:p%40s3cr3t%2Fword@127.0.0.1:1/hook", 0, "json://127.0.0.1:1/..."),
        ("mailto://ops:p@s3cr3t.example/word@example.com", 0, "mailto://... (E-Mail)"),
    ],
)
def test_no_part_of_a_password_is_shown_as_the_host(cli, url, code, said):
    result = cli.run("notify", "add", url)
    assert result.code == code and said in repr(result) and "s3cr3t" not in repr(result)


def test_a_heartbeat_is_sent_once_a_minute_and_its_failure_is_logged_without_its_url(caplog):
    with Webhook(503) as hook, caplog.at_level(logging.WARNING):
        heartbeat = Heartbeat(hook.url.replace("json:", "http:"))
        for _ in range(100):
            heartbeat.beat()
        until(lambda: caplog.text)
    assert hook.paths == [f"/hook/{SECRET}"] and SECRET not in caplog.text
    with pytest.raises(duebook.Refused, match="must be a URL"):
        Heartbeat("monitor.example/ping")


def test_a_silence_and_a_stranded_prompt_are_told(book, clock, hook):
    book.reader.targets().add(hook.url)
    book.add(fine, cron="0 0 1 6 *", alert_after="26h", key="nightly")
    book.advance("27h")
    book.add(duebook.Prompt("s1", "Look."), after=0, max_retries=0)
    book._engine.describe_session("s1", '{"argv": ["false"]}', "", False)
    with idle_worker(book) as sweep:
        (fire,) = sweep(offer=Offer({}, "*", 1, {}, 1)).started
        sweep(outcomes=[Outcome(fire.id, 1, "failed", error="No conversation found")])
    body = gathered(book).body()
    assert "Schedule 1 (nightly, watched_fine) has had no success within 1d2h." in body
    assert (
        "(a prompt to s1) cannot deliver its prompt until its session is opened: No conversation found"
        in body
    )


def test_a_worker_that_runs_once_sends_before_it_returns(tmp_path, hook):
    with duebook.open(tmp_path / "duebook.db") as book:
        book.reader.targets().add(hook.url)
        book.defer(broken)
        book.run_due()
    assert until(lambda: hook.messages)[0]["title"] == "Duebook: 1 fire failed"


def test_the_manuals_examples_run(tmp_path):
    assert run_examples("docs/notifications.md", tmp_path) >= 1
