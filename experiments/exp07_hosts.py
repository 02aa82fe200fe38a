"""EXP-7: prompts reach their session in real dsh, Claude Code and Codex.

Needs `.ci/install-hosts dsh claude-code codex`, and Linux with user namespaces. `--quick` runs dsh alone.
"""

import argparse
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from hosts.rig import scenarios
from hosts.rig.drivers import ClaudeCode, ClaudeStream, Codex, Dsh, DshWeb, StockClaudeCode, StockCodex
from hosts.rig.island import wait_for

HOOK_BUDGET_MS = 100
HOOK_RUNS = 100
CONTROL_S = 15


def after_an_interrupted_turn(stage, window):
    """The turn that is cut short is one that a fire began, so no finished turn has left a waiter."""
    words, prompt, schedule = stage.create(window)
    gate = stage.host.island.project / prompt
    stage.model.script_for(prompt, stage.host.shell(f"touch {gate}; tail -f /dev/null"))
    stage.book.trigger(schedule.id)
    wait_for(gate.exists)
    stage.model.script_for(prompt)
    window.press("\x1b")
    fire = stage.book.trigger(schedule.id)
    if holds_its_queue := isinstance(stage.host, Codex):
        window.expect("Conversation interrupted")
        stage.say(window)
    assert words in str(stage.arrival(prompt, fire.id))
    return "after the next turn" if holds_its_queue else None


def with_a_background_command(stage, window):
    _, prompt, schedule = stage.create(window)
    call = stage.host.shell("tail -f /dev/null")
    stage.result_after(
        stage.say(window, call._replace(arguments={**call.arguments, **stage.host.background}))
    )
    stage.arrival(prompt, stage.book.trigger(schedule.id).id)


def reopened(stage, _):
    window = stage.host.open()
    words, prompt, schedule = stage.create(window)
    stage.close(window, schedule.session)
    window = stage.host.open(schedule.session)
    assert words in str(stage.arrival(prompt, stage.book.trigger(schedule.id).id))
    stage.close(window, schedule.session)


def long_prompt(stage, delivery_policy, window):
    """The prompt's own name is at its end, so it is seen only if all of it is."""
    prompt, call = stage.create_call(delivery_policy=delivery_policy)
    call.arguments["prompt"] = "long " * 6000 + prompt
    stage.result_after(stage.say(window, call))
    with stage.busy(window):
        fire = stage.book.trigger(stage.schedule_of(prompt).id)
    text = stage.arrival("long long", fire.id)[-1].text
    if prompt in text:
        return None
    assert prompt in Path(re.search(r"saved to: (\S+)", text)[1]).read_text()
    return "as a file"


def while_it_exits(stage, _):
    window = stage.host.open()
    words, prompt, schedule = stage.create(window)
    window.process.stdin.close()
    time.sleep(3)  # It now waits only for its hooks.
    assert words in str(stage.arrival(prompt, stage.book.trigger(schedule.id).id))


def after_clear(stage, _):
    window = stage.host.open()
    words, prompt, schedule = stage.create(window)
    window.enter("/clear")
    wait_for(lambda: not stage.is_live(schedule.session))
    later, _, fresh = stage.create(window)
    seen = str(stage.arrival(prompt, stage.book.trigger(schedule.id).id))
    assert fresh.session != schedule.session and words in seen and later not in seen
    stage.close(window, fresh.session)


class CodexWithServer(Codex):
    """As it starts by default: the window is a client of a shared background server."""

    options = ()
    lingers = True  # That server keeps a conversation open, and so live, after its window has closed.


class CodexUntrusted(Codex):
    trusts_hooks = False


HOSTS = {
    "dsh": Dsh,
    "dsh web": DshWeb,
    "Claude Code": ClaudeCode,
    "Claude Code, stream-json": ClaudeStream,
    "Codex": CodexWithServer,
    "Codex --no-daemon": Codex,
    "Codex, hooks untrusted": CodexUntrusted,
    "Claude Code, stock": StockClaudeCode,
    "Codex, stock": StockCodex,
}
_HOOKED = (Dsh, DshWeb, ClaudeStream, ClaudeCode, CodexWithServer, Codex)
_EVERY = (*_HOOKED, CodexUntrusted)
STORIES = {
    "Follow-up when idle, in no other session": (scenarios.idle_follow_up, _EVERY),
    "Coalesced after a busy turn": (scenarios.coalesced_after_a_busy_turn, _HOOKED),
    "Steer mid-turn": (scenarios.steer_mid_turn, _HOOKED),
    "Follow-up of 30,000 characters": (lambda stage, window: long_prompt(stage, "followup", window), _EVERY),
    "Steer of 30,000 characters": (lambda stage, window: long_prompt(stage, "steer", window), _HOOKED),
    "Abort of a hung tool call": (scenarios.abort_of_a_hung_call, (Dsh, DshWeb)),
    "Fire after the window has closed": (scenarios.resume_when_cold, set(_EVERY) - {DshWeb}),
    "Fire after it is reopened": (reopened, _EVERY),
    "attach=new": (scenarios.dedicated_session, _HOOKED),
    "A sub-agent is refused": (scenarios.child_owns_nothing, _EVERY),
    "A one-shot run ends, resumable": (scenarios.one_shot_run_ends, _EVERY),
    "A resume has no more permission": (scenarios.no_more_permission_when_resumed, (Dsh, ClaudeCode, Codex)),
    "The README's request, window closed, user told": (
        scenarios.watch_with_the_window_closed,
        (Dsh, StockClaudeCode, StockCodex, ClaudeCode),
    ),
    "A reminder for a lost conversation": (
        scenarios.reminder_for_a_lost_conversation,
        (Dsh, ClaudeCode, Codex),
    ),
    "Wake after the user's Esc": (after_an_interrupted_turn, (ClaudeCode, CodexWithServer, Codex)),
    "Old session after /clear": (after_clear, (ClaudeCode,)),
    "Fire while the host exits": (while_it_exits, (ClaudeStream,)),
    "Adapter killed while idle": (
        scenarios.adapter_comes_back_after_a_kill,
        (Dsh, DshWeb, ClaudeCode, ClaudeStream),
    ),
    "Wake beside a background command": (with_a_background_command, _HOOKED),
}


def hook_times_ms(stage, window):
    """The installed command of the hook that follows each tool call, for a live session with nothing due."""
    _, _, schedule = stage.create(window)
    hooks = json.loads((stage.host.island.home / ".claude/settings.json").read_text())["hooks"]
    command = hooks["PostToolUse"][0]["hooks"][0]["command"]
    heard = json.dumps({"hook_event_name": "PostToolUse", "session_id": schedule.session, "cwd": "/"})
    env = stage.host.island.env | {"CLAUDE_PID": str(window.process.pid)}
    times = []
    for _ in range(HOOK_RUNS):
        began = time.perf_counter()
        ran = subprocess.run(command, shell=True, input=heard.encode(), env=env, capture_output=True)
        times.append((time.perf_counter() - began) * 1000)
        assert (ran.returncode, ran.stdout, ran.stderr) == (0, b"", b"")
    return sorted(times)


def is_missed_without_the_adapter(stage, window):
    """The control: with the adapter removed, the same check for a fire in a reopened session must fail."""
    _, prompt, schedule = stage.create(window)
    stage.close(window, schedule.session)
    stage.host.setup("--remove")
    stage.host.open(schedule.session)
    stage.patience_s = CONTROL_S
    try:
        stage.arrival(prompt, stage.book.trigger(schedule.id).id)
    except TimeoutError:
        return True
    return False


def verdict(story, stage, window):
    """A story that passes with a difference says what that is."""
    try:
        return story(stage, window) or "yes"
    except Exception:
        traceback.print_exc()
        return "FAILED"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--host", action="append", choices=HOSTS, help="run only this column")
    parser.add_argument("--row", action="append", help="run only the rows whose title has these words")
    asked = parser.parse_args()
    hosts = {name: HOSTS[name] for name in asked.host or (["dsh"] if asked.quick else HOSTS)}
    if absent := sorted({kind.name for kind in hosts.values() if not kind.program()}):
        sys.exit(f"Run .ci/install-hosts {' '.join(absent)}")
    stories = {t: story for t, story in STORIES.items() if any(words in t for words in asked.row or [""])}
    cells, checks = {}, []
    for kind in hosts.values():
        with tempfile.TemporaryDirectory() as folder, scenarios.staged(kind, Path(folder)) as stage:
            window = stage.host.open() if kind in _EVERY else None
            for title, (story, kinds) in stories.items():
                if kind in kinds:
                    cells[title, kind] = verdict(story, stage, window)
            if kind is ClaudeCode and not asked.row:
                times = hook_times_ms(stage, window)
                median, high = statistics.median(times), times[len(times) * 95 // 100]
                print(f"Hook with nothing due, {HOOK_RUNS} runs: median {median:.0f} ms, p95 {high:.0f} ms")
                checks.append(median < HOOK_BUDGET_MS)
            if kind is Dsh and not asked.row:
                checks.append(is_missed_without_the_adapter(stage, window))
                print(
                    f"Control, dsh with the adapter removed: {'no fire' if checks[-1] else 'A FIRE'} arrived"
                )
    print(f"\n| | {' | '.join(hosts)} |\n|{'---|' * (len(hosts) + 1)}")
    for title in stories:
        print(f"| {title} | {' | '.join(cells.get((title, kind), '-') for kind in hosts.values())} |")
    return 0 if all(checks) and "FAILED" not in cells.values() else 1


if __name__ == "__main__":
    sys.exit(main())
