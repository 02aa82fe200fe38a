"""Change one part of a settings file and leave the rest as its owner wrote it."""

import contextlib
import difflib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Callable, MutableMapping
from pathlib import Path
from typing import Any

import attrs
import tomlkit
import yaml

from duebook.errors import Refused

Settings = MutableMapping[str, Any]


@attrs.frozen
class Change:
    """A file's text before and after. None stands for no file."""

    path: Path
    before: str | None
    after: str | None

    @property
    def verb(self) -> str:
        return "create" if self.before is None else "delete" if self.after is None else "change"

    def lines(self) -> list[str]:
        """The lines that go and come, with none around them: those may hold other programs' secrets."""
        old, new = (self.before or "").splitlines(), (self.after or "").splitlines()
        return [line for line in list(difflib.unified_diff(old, new, n=0))[2:] if line[0] in "+-"]

    def write(self) -> None:
        """Atomically, through a link, and with the file's mode. A new file is private."""
        if _read(self.path) != self.before:
            raise Refused("settings_changed", f"{self.path} changed while setup ran. Run setup again.")
        target = self.path.resolve()
        if self.after is None:
            target.unlink()
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        descriptor, temporary = tempfile.mkstemp(dir=target.parent, prefix=f".{target.name}.")
        try:
            with open(descriptor, "wb") as file:
                # Half of a surrogate pair, which JSON allows, goes back as the escape that it came from.
                file.write(self.after.encode(errors="backslashreplace"))
                file.flush()
                os.fsync(descriptor)
            if self.before is not None:
                shutil.copymode(target, temporary)
            os.replace(temporary, target)
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(temporary)


def whole_file(path: Path, text: str | None) -> Change:
    return Change(path, _read(path), text)


def json_file(path: Path, edit: Callable[[Settings], None]) -> Change:
    def rewrite(text: str) -> str:
        settings, original = json.loads(text.strip() or "{}"), json.loads(text.strip() or "{}")
        if not isinstance(settings, dict):
            raise ValueError("it must hold one JSON object")
        edit(settings)
        if settings == original:
            return text
        indent = re.search(r'^[ \t]+(?=")', text, re.MULTILINE)
        ending = text[len(text.rstrip()) :] if original else "\n"
        return json.dumps(settings, indent=indent[0] if indent else 2, ensure_ascii=False) + ending

    return _edited(path, rewrite, nothing="{}")


def toml_file(path: Path, edit: Callable[[Settings], None]) -> Change:
    def rewrite(text: str) -> str:
        settings = tomlkit.parse(text)
        original = settings.unwrap()
        edit(settings)
        if (wanted := settings.unwrap()) == original:
            return text
        # tomlkit puts a table among dotted keys where it would swallow the keys that follow.
        added = _added(original, wanted)
        keys = {key: added.pop(key) for key in list(added) if not isinstance(added[key], dict)}
        for written in (tomlkit.dumps(settings), f"{tomlkit.dumps(keys)}{text}\n{tomlkit.dumps(added)}"):
            if tomlkit.parse(written).unwrap() == wanted:
                return written.rstrip("\n") + "\n"
        raise ValueError("its tables are laid out in a way that setup cannot add to")

    return _edited(path, rewrite, nothing="")


def yaml_list_file(path: Path, mark: str, item: object | None) -> Change:
    """Make `item` the list's one entry that holds `mark`. It is spliced in, so comments and tags stay."""

    def rewrite(text: str) -> str:
        line = json.dumps(item, ensure_ascii=False)
        root = _yaml_list(text)
        ours = [node for node in (root.value if root else []) if mark in _source(text, node)]
        if ours and item is not None:
            return text[: ours[0].start_mark.index] + line + text[_end(ours[0]) :]
        if ours and root:
            return _without(text, root, ours[0])
        return text if item is None else _with(text, root, line)

    def checked(text: str) -> str:
        _yaml_list(written := rewrite(text))
        return written

    return _edited(path, checked, nothing="")


def _added(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    changed = {key: value for key, value in new.items() if old.get(key) != value}
    return {k: _added(old[k], v) if isinstance(old.get(k), dict) else v for k, v in changed.items()}


def _yaml_list(text: str) -> yaml.SequenceNode | None:
    root = yaml.compose(text, yaml.SafeLoader)
    if root is not None and not isinstance(root, yaml.SequenceNode):
        raise ValueError("it must hold one YAML list")
    return root


def _end(node: Any) -> int:
    """Where a node's own text ends. A block's end mark lies past the comments that follow it."""
    if isinstance(node, yaml.ScalarNode) or node.flow_style:
        return int(node.end_mark.index)
    return _end(node.value[-1][1] if isinstance(node, yaml.MappingNode) else node.value[-1])


def _source(text: str, node: Any) -> str:
    return text[node.start_mark.index : _end(node)]


def _with(text: str, root: Any, line: str) -> str:
    if root and root.flow_style:
        at = _end(root.value[-1]) if root.value else root.start_mark.index + 1
        return text[:at] + (", " if root.value else "") + line + text[at:]
    at, indent = (root.end_mark.index, root.start_mark.column) if root else (len(text), 0)
    head = text[:at].removesuffix("\n") + "\n" if at else ""
    return f"{head}{' ' * indent}- {line}\n{text[at:]}"


def _without(text: str, root: Any, node: Any) -> str:
    head, tail = text[: node.start_mark.index], text[_end(node) :]
    if root.flow_style:
        if node is root.value[0]:
            return head + re.sub(r"\A\s*,", "", tail)
        return re.sub(r",\s*\Z", "", head) + tail
    rest = re.sub(r"[ ]*-\s+\Z", "", head) + tail.removeprefix("\n")
    # Comments with no list under them are an error to the host.
    return rest + "[]\n" if rest.strip() and len(root.value) == 1 else rest


def _edited(path: Path, rewrite: Callable[[str], str], nothing: str) -> Change:
    """A file that is left with `nothing` in it goes, unless it is a link."""
    before = _read(path)
    mark = "\ufeff" if (before or "").startswith("\ufeff") else ""
    text = (before or "").removeprefix(mark).replace("\r\n", "\n")
    try:
        after = rewrite(text)
    except (ValueError, RecursionError, yaml.YAMLError, tomlkit.exceptions.TOMLKitError) as error:
        raise _unusable(path, " ".join(str(error).split())) from None
    if after == text:
        return Change(path, before, before)
    if after.strip() == nothing and not path.is_symlink():
        return Change(path, before, None)
    return Change(path, before, mark + (after.replace("\n", "\r\n") if "\r\n" in (before or "") else after))


def _read(path: Path) -> str | None:
    try:
        return path.read_bytes().decode()
    except FileNotFoundError:
        return None
    except (OSError, UnicodeDecodeError) as error:
        raise _unusable(path, str(error)) from None


def _unusable(path: Path, reason: str) -> Refused:
    return Refused(
        "invalid_settings", f"Cannot edit {path}: {reason}. Nothing was changed. Mend it and retry."
    )
