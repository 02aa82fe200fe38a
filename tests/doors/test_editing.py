"""An edit gives what an add with the same options would have given."""

import pytest

import duebook
from support.cli import Cli


@duebook.task(queue="slow", max_retries=1)
def tuned(value=None):
    return value


@pytest.fixture
def book(tmp_path):
    with duebook.open(tmp_path / "app.db") as book:
        yield book


@pytest.fixture
def cli(book, tmp_path):
    return Cli(book.location, tmp_path)


def watch(**options):
    return duebook.Prompt("s", "Look.", check=duebook.Job("true"), wake="change", **options)


def test_an_edit_cannot_make_the_one_shot_that_waits_for_a_change(book, cli):
    recurring, once = book.add(watch(), every="1h"), book.add(duebook.Prompt("s", "Look."), after="1h")
    for call in (lambda: book.edit(recurring, after="1h"), lambda: book.edit(once, action=watch())):
        with pytest.raises(duebook.Refused, match="runs once"):
            call()
    assert "runs once" in cli.refused("edit", once.id, "--check", "true", "--wake", "change")


@pytest.mark.parametrize("wrap", [lambda job: job, lambda job: duebook.Prompt("s", "Look.", check=job)])
def test_a_queue_lets_a_command_run_anywhere_wherever_it_is_named(book, wrap):
    def place(job, **options):
        shown = book.add(wrap(job), every="1h", **options).to_json()
        return shown["queue"], shown["machine"]

    assert place(duebook.Job("true"), queue="q") == place(duebook.Job("true", queue="q")) == ("q", None)
    assert place(duebook.Job("true", machine="m"), queue="q") == ("q", "m")
    assert place(duebook.Job("true"))[1] is not None


def test_another_task_brings_its_lock_and_leaves_the_priority_that_it_does_not_name(book):
    locked = duebook.task(name="locked", lock="ledger")(lambda: None)
    shown = book.edit(book.add(tuned, every="1h", priority=7), action=locked).to_json()
    assert (shown["lock"], shown["priority"]) == ("ledger", 7)


def test_another_command_stays_where_the_first_ran(book):
    added = book.add(duebook.Job("true", machine="m"), every="1h")
    assert book.edit(added, action=duebook.Job("false")).to_json()["machine"] == "m"


@pytest.mark.parametrize("work", [tuned, "by_name", duebook.Job("true"), watch()])
def test_none_puts_each_option_back_to_its_default(book, work):
    options = {
        "missed": "skip",
        "overlap": "allow",
        "jitter": 5,
        "max_retries": 9,
        "backoff": 77,
        "queue": "q",
    }
    options |= {"times": 2, "pause_after": 3, "label": "x", "principal": "ann", "on_failure": "page"}
    plain, edited = book.add(work, every="1h"), book.add(work, every="1h", **options)
    shown, expected = book.edit(edited, **dict.fromkeys(options)).to_json(), plain.to_json()
    differ = {name for name in shown if shown[name] != expected[name]}
    assert differ <= {"id", "created_at", "next_fire", "machine"}


def test_blank_changes_nothing_but_a_name(book):
    added = book.add(tuned, every="1h", queue="q", times=3, label="x")
    shown = book.edit(added, queue="", times=" ", label="").to_json()
    assert (shown["queue"], shown["times"], shown["label"]) == ("q", 3, None)


def test_what_cannot_be_cleared_says_so(book):
    with pytest.raises(duebook.Refused, match="every cannot be cleared"):
        book.edit(book.add(tuned, every="1h"), every=None)


def test_clearing_a_length_leaves_an_end(cli):
    cli.ok("add", "--every", "1h", "--until", "2090-01-01T00:00", "--", "true")
    assert cli.json("edit", 1, "--clear", "for")["until"] == "2090-01-01T00:00:00Z"
    cli.ok("edit", 1, "--for", "2d")
    assert cli.json("edit", 1, "--clear", "for")["until"] is None


def test_a_prompt_given_beside_other_work_is_used_or_refused(book):
    added = book.add(duebook.Prompt("s", "Old."), every="1h")
    shown = book.edit(added, action=duebook.Prompt("s", "Other.", delivery="steer"), prompt="New.").to_json()
    assert (shown["prompt"], shown["delivery"]) == ("New.", "steer")
    with pytest.raises(duebook.Refused, match="has no prompt"):
        book.edit(book.add(tuned, every="1h"), action=duebook.Job("true"), prompt="New.")


def test_an_owners_keyed_prompt_from_an_earlier_release_is_found_unchanged(book):
    prompt = duebook.Prompt("s", "Look.")
    ((old, _),) = book._engine.add([duebook.Plan(prompt, every="1h", key="k", owner="ann")])
    again = book.for_owner("ann").add(prompt, every="1h", key="k")
    assert (old.session, again.id, again.change) == ("s", old.id, "unchanged")
    assert book.for_owner("bob").add(prompt, every="1h", key="k").record.session != "s"


def test_backoff_has_a_flag_and_is_shown(cli):
    assert cli.json("add", "--in", "1h", "--backoff", "90s", "--", "true")["backoff_seconds"] == 90
    assert ["Backoff", "1m30s"] in [line.split() for line in cli.ok("show", 1).splitlines()]


@pytest.mark.parametrize(
    "line", ["list", "fires", "events", "show 1", "status", "history", "pause 1", "metrics"]
)
def test_only_a_command_that_adds_makes_a_store(cli, tmp_path, line):
    assert "no store at" in cli.refused(*line.split(), "--store", "typo/app.db")
    assert not (tmp_path / "typo").exists()


def test_your_own_store_need_not_exist_to_be_read(tmp_path):
    fresh = Cli("", tmp_path, HOME=str(tmp_path), XDG_DATA_HOME=str(tmp_path / "data"))
    assert fresh.json("list") == []


@pytest.mark.parametrize("huge", [["x" * 10**6] * 10**5, [{"x" * 10**6: 1}] * 10**5, [10**4000] * 10**6])
def test_arguments_far_over_the_limit_are_refused_before_they_are_encoded(huge, monkeypatch):
    monkeypatch.setattr("duebook.work.encoding._text", None)
    with pytest.raises(duebook.Refused, match="over 1,048,576 bytes"):
        duebook.Plan("report", after=0, arguments={"pages": huge})


def test_the_limit_on_arguments_counts_utf8():
    duebook.Plan("report", after=0, arguments={"text": "字" * 340_000})
    with pytest.raises(duebook.Refused, match="over 1,048,576 bytes"):
        duebook.Plan("report", after=0, arguments={"text": "字" * 350_000})


def test_a_start_can_be_put_off_brought_forward_and_cleared(tmp_path):
    cli = Cli(tmp_path / "s.db", tmp_path)
    cli.ok(
        "add",
        "--every",
        "2w",
        "--from",
        "2090-03-07 10:00",
        "--for",
        "30d",
        "--tz",
        "Asia/Tokyo",
        "--",
        "true",
    )
    later = cli.json("edit", 1, "--from", "2090-04-04 11:00")
    assert (later["next_fire"], later["until"]) == ("2090-04-04T02:00:00Z", "2090-05-04T02:00:00Z")
    sooner = cli.json("edit", 1, "--from", "2090-01-03 09:00", "--until", "17:00")
    assert (sooner["next_fires"], sooner["until"]) == (["2090-01-03T00:00:00Z"], "2090-01-03T08:00:00Z")
    assert "would never fire" in cli.refused("edit", 1, "--from", "2091-01-01")
    cleared = cli.json("edit", 1, "--clear", "from")
    assert cleared["start"] is None and cleared["next_fire"] < "2090"
