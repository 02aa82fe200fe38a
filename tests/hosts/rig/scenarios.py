"""What every host should do, as stories. The tests run them on dsh, and EXP-7 on all three hosts."""

import contextlib
import json
import re
import uuid

import psutil

import duebook
from duebook.engine.presence import live_holders
from hosts.rig.island import Island, wait_for
from hosts.rig.model import Call
from hosts.rig.terminal import Terminal


@contextlib.contextmanager
def staged(kind, folder, *options):
    """A host after `duebook setup`, with a worker running, so that a wrong resume would show."""
    with contextlib.closing(Island(folder)) as island:
        host = kind(island)
        host.setup(*options)
        with duebook.open(host.store) as book:
            host.start_worker()
            yield Stage(host, book._engine)


class Stage:
    def __init__(self, host, book):
        self.host, self.book, self.model = host, book, host.model
        self.patience_s = 60

    def say(self, window, *steps):
        words = self.model.script(*steps)
        window.enter(words)
        if isinstance(window, Terminal):
            try:
                wait_for(lambda: self.model.conversation(words), 20)
            except TimeoutError:  # On a loaded machine a host drops keys, or takes Enter for part of a paste.
                window.enter(words)
        wait_for(lambda: self.model.conversation(words))
        return words

    def create_call(self, **options):
        prompt = f"prompt-{uuid.uuid4().hex[:8]}"
        rule = {"every_seconds": 3600, "max_duration_seconds": 86_400}
        return prompt, Call("cron_create", {"prompt": prompt, **rule, **options})

    def result_after(self, words):
        return wait_for(
            lambda: [t for k, t in since(self.model.conversation(words), words) if k == "result"]
        )[0]

    def create(self, window, **options):
        """The model calls cron_create. Gives the words that asked for it, the prompt, and the schedule."""
        prompt, call = self.create_call(**options)
        words = self.say(window, call)
        result = self.result_after(words)
        assert self.schedule_of(prompt), result
        return words, prompt, self.schedule_of(prompt)

    def schedule_of(self, prompt):
        return next((s for s in self.book.schedules() if prompt in s.plan.payload), None)

    @contextlib.contextmanager
    def busy(self, window):
        """A turn of two tool calls, whose first returns when the block ends."""
        gate = self.host.island.project / uuid.uuid4().hex[:8]
        held = self.host.shell(f"touch {gate}.in; until test -e {gate}; do sleep 0.1; done")
        words = self.say(window, held, self.host.shell("true"))
        wait_for(gate.with_suffix(".in").exists)
        yield words
        gate.touch()

    def arrival(self, prompt, fire_id):
        """The conversation up to the fire's text, once the fire is settled."""

        def seen():
            for items in self.model.requests:
                for at, (kind, text) in enumerate(items):
                    if kind != "call" and prompt in text and is_fire(text, fire_id):
                        return items[: at + 1]
            return None

        items = wait_for(seen, self.patience_s)
        wait_for(lambda: self.book.fire(fire_id).state == "delivered")
        return items

    def is_live(self, session):
        return any(holder.session == session for holder in live_holders(self.book))

    def close(self, window, session):
        window.close()
        wait_for(lambda: self.host.lingers or not self.is_live(session))


def is_fire(text, fire_id):
    return "[CRON FIRE]" in text and re.search(rf"fire_id\W+{fire_id}\b", text)


def since(items, words):
    said = [at for at, (kind, text) in enumerate(items) if kind == "input" and words in text]
    return items[said[-1] :] if said else []


def moves(items, words):
    """What the model did between `words` and the end of `items`."""
    return [kind for kind, _ in since(items, words) if kind in ("call", "answer")]


def idle_follow_up(stage, window):
    bystander = stage.host.open()
    their_words, _, theirs = stage.create(bystander)
    words, prompt, schedule = stage.create(window)
    assert schedule.session != theirs.session
    assert "Schedule a prompt that comes back" in str(stage.model.conversation(words)), (
        "the skill is not offered"
    )
    fire = stage.book.trigger(schedule.id)
    assert moves(stage.arrival(prompt, fire.id), words) == ["call", "answer"]
    assert (stage.book.fire(fire.id).way, stage.book.fire(fire.id).attempt) == ("handover", 1)
    again = stage.say(bystander)
    assert their_words in str(stage.model.conversation(again))
    assert prompt not in str(stage.model.conversation(again))
    stage.close(bystander, theirs.session)


def coalesced_after_a_busy_turn(stage, window):
    _, prompt, schedule = stage.create(window)
    with stage.busy(window) as words:
        stage.book.edit(schedule.id, {"every_ms": 1000})
        wait_for(lambda: sum(fire.count for fire in stage.book.fires(schedule.id)) >= 3)
        stage.book.edit(schedule.id, {"every_ms": 3_600_000})
    [fire] = stage.book.fires(schedule.id)
    items = stage.arrival(prompt, fire.id)
    assert moves(items, words) == ["call", "call", "answer"]
    assert re.search(rf"coalesced\w*\W+{fire.count}\b", items[-1].text)


def steer_mid_turn(stage, window):
    _, prompt, schedule = stage.create(window, delivery_policy="steer")
    with stage.busy(window) as words:
        fire = stage.book.trigger(schedule.id)
    assert moves(stage.arrival(prompt, fire.id), words) == ["call"]


def abort_of_a_hung_call(stage, window):
    _, prompt, schedule = stage.create(window, delivery_policy="interrupt")
    with stage.busy(window) as words:
        fire = stage.book.trigger(schedule.id)
        assert moves(stage.arrival(prompt, fire.id), words) == ["call"]


def resume_when_cold(stage, _):
    window = stage.host.open()
    words, prompt, schedule = stage.create(window)
    stage.close(window, schedule.session)
    assert not stage.book.session(schedule.session).stopped
    report = {"task_id": schedule.id, "fire_id": stage.book.dump().last_ids[1] + 1, "status": "completed"}
    stage.model.script_for(prompt, Call("cron_report", report))
    fire = stage.book.trigger(schedule.id)
    assert words in str(stage.arrival(prompt, fire.id))
    wait_for(lambda: stage.book.fire(fire.id).report)
    assert stage.book.fire(fire.id).way == ("handover" if stage.host.lingers else "resume")


def dedicated_session(stage, window):
    words, prompt, schedule = stage.create(window, attach="new")
    first = stage.book.trigger(schedule.id)
    assert words not in str(stage.arrival(prompt, first.id))
    wait_for(lambda: not stage.is_live(schedule.session))
    second = stage.book.trigger(schedule.id)
    assert any(is_fire(text, first.id) for _, text in stage.arrival(prompt, second.id))


def child_owns_nothing(stage, window):
    prompt, call = stage.create_call()
    errand = stage.model.script(call)
    stage.say(window, stage.host.delegate(errand))
    assert "child_session" in stage.result_after(errand)
    assert stage.schedule_of(prompt) is None


def one_shot_run_ends(stage, _):
    prompt, call = stage.create_call()
    stage.host.once(stage.model.script(call))
    session = stage.schedule_of(prompt).session
    wait_for(lambda: not stage.is_live(session))
    assert stage.book.session(session).resume


def no_more_permission_when_resumed(stage, _):
    """The saved settings allow the write, as the second run shows. A dedicated session is bound too."""

    def writes_when_resumed(run, **options):
        prompt, call = stage.create_call(**options)
        target = stage.host.island.project / prompt
        stage.model.script_for(prompt, stage.host.shell(f"touch {target}"))
        run(stage.model.script(call))
        schedule = stage.schedule_of(prompt)
        wait_for(lambda: not stage.is_live(schedule.creator))
        fire = stage.book.trigger(schedule.id)
        wait_for(lambda: stage.book.fire(fire.id).ended)
        assert stage.result_after(prompt) is not None
        assert (stage.book.fire(fire.id).state, stage.book.fire(fire.id).attempt) == (
            "delivered" if target.exists() else "failed",
            1,
        )
        return target.exists()

    assert not writes_when_resumed(stage.host.once_unable_to_write)
    assert not writes_when_resumed(stage.host.once_unable_to_write, attach="new")
    assert writes_when_resumed(stage.host.once)


def reminder_for_a_lost_conversation(stage, _):
    prompt = f"prompt-{uuid.uuid4().hex[:8]}"
    words = stage.model.script(Call("schedule_create", {"prompt": prompt, "every_seconds": 3600}))
    stage.host.once(words)
    schedule = stage.schedule_of(prompt)
    wait_for(lambda: not stage.is_live(schedule.session))
    stage.host.forget(schedule.session)
    first = stage.book.trigger(schedule.id)
    wait_for(lambda: stage.book.fire(first.id).state == "failed")
    assert "went to a new one" in stage.book.fire(first.id).error
    assert stage.model.conversation(prompt) and words not in str(stage.model.conversation(prompt))
    wait_for(lambda: not stage.is_live(schedule.session))
    second = stage.book.trigger(schedule.id)
    wait_for(lambda: stage.book.fire(second.id).state == "delivered")
    assert (
        sum("[SCHEDULE REMINDER]" in text for _, text in stage.model.conversation(prompt) if prompt in text)
        == 2
    )


def watch_with_the_window_closed(stage, _):
    """The README's request. A file stands for CI, and a server on loopback for the user's phone."""
    host, green = stage.host, stage.host.island.project / uuid.uuid4().hex[:8]
    prompt, call = stage.create_call(check_command=f"grep green {green}", until_success=True)
    host.duebook("notify", "add", host.island.url.replace("http", "json") + "/phone")
    window = host.open()
    words = stage.say(window, call)
    how = host.consent(window)
    assert ("duebook approve" in stage.result_after(words)) == (how is None)
    schedule = stage.schedule_of(prompt)
    stage.close(window, schedule.session)
    red = stage.book.trigger(schedule.id)
    if how is None:
        assert (
            "duebook approve" in host.duebook("status", check=False) and not stage.book.fire(red.id).attempt
        )
        host.duebook("approve", schedule.id)
    wait_for(lambda: stage.book.fire(red.id).state == "completed")
    green.write_text("green")
    report = {
        "task_id": schedule.id,
        "fire_id": red.id + 1,
        "status": "completed",
        "summary": f"CI of {green.name}",
    }
    stage.model.script_for(prompt, Call("cron_report", report))
    assert words in str(stage.arrival(prompt, stage.book.trigger(schedule.id).id))
    wait_for(lambda: report["summary"] in str(stage.model.posted))
    assert stage.book.schedule(schedule.id).state == "done"
    for is_unread in (True, False):
        host.once(later := stage.model.script())
        assert (report["summary"] in str(stage.model.conversation(later))) == is_unread
    return how or "by duebook approve"


def adapter_comes_back_after_a_kill(stage, window):
    words, prompt, schedule = stage.create(window)
    [holder] = [h for h in live_holders(stage.book) if h.session == schedule.session]
    psutil.Process(json.loads(holder.about)["pid"]).kill()
    wait_for(
        lambda: any(h.session == holder.session and h.id != holder.id for h in live_holders(stage.book)),
        stage.patience_s,
    )
    assert words in str(stage.arrival(prompt, stage.book.trigger(schedule.id).id))
