"""Apprise, which knows the services. Nothing that leaves this file holds a secret part of a URL."""

import re
from typing import Any
from urllib.parse import unquote

from duebook.errors import Refused, install_advice

TIMEOUT_S = 20
ERROR_CHARACTERS = 300
# Other services put a token, or a topic that is as good as one, where these have a machine's name.
_WITH_HOSTS = re.compile(r"(?:json|xml|form|mailto)s?")
# A password with a bare "/" ends the host too early, and the "@" that follows it is then in the path.
_HOST_IN_DOUBT = re.compile(r"\w+://[^/:]*:[^/]*/[^?@]*@")
_EXAMPLES = (
    "mailtos://USER:PASSWORD@example.com, ntfy://TOPIC, slack://TOKENS or, for a webhook, jsons://HOST/PATH"
)


def _service(url: str) -> Any:
    try:
        import apprise
    except ImportError:
        message = f"Notifications need the notify extra. {install_advice('notify')}"
        raise Refused("missing_extra", message) from None
    service = None if re.search(r"[\x00-\x1f]", url) else apprise.Apprise.instantiate(url)
    if service is None:
        scheme = re.match(r"[a-zA-Z0-9]{1,20}://", url)
        what = f"this {scheme[0]} URL" if scheme else "this, as it is not a URL"
        raise Refused("invalid_target", f"Apprise cannot use {what}. Write one like {_EXAMPLES}.")
    kind = url.partition("://")[0].lower()
    # In a URL for mail, the path may rightly hold the addresses of recipients.
    misread = service.user and _HOST_IN_DOUBT.match(url) and "mailto" not in kind
    if _WITH_HOSTS.fullmatch(kind) and (misread or not service.host):
        advice = "In a password write / as %2F, and in a password or a path write @ as %40."
        raise Refused("invalid_target", f"The host in this URL is not clear. {advice}")
    if not service.enabled:
        details = service.requirements.get("details") or "It needs a package that is not installed."
        raise Refused("invalid_target", f"Apprise cannot reach {service.service_name} here. {details}")
    return service


def describe(url: str) -> str:
    """A name for a target that gives nothing away. Refuses a URL that Apprise cannot use."""
    service, scheme = _service(url), url.partition("://")[0].lower()
    place = (
        f"{service.host}{f':{service.port}' if service.port else ''}/"
        if _WITH_HOSTS.fullmatch(scheme) and not _HOST_IN_DOUBT.match(url)
        else ""
    )
    return f"{scheme}://{place}... ({service.service_name})"


def send(url: str, title: str, body: str, *, alarm: bool) -> str | None:
    """Returns what went wrong, if anything did."""
    try:
        service = _service(url)
    except Refused as refusal:
        return refusal.message
    import apprise

    kind = apprise.NotifyType.FAILURE if alarm else apprise.NotifyType.INFO
    text = body.encode(errors="replace").decode()
    result = apprise.Apprise(service).notify(text, title, kind, apprise.NotifyFormat.TEXT, timeout=TIMEOUT_S)
    if result:
        return None
    said = " ".join(dict.fromkeys(entry.message for entry in result.logs())) or "The service did not take it."
    shown = describe(url)
    parts = {form for part in re.split(r"[/:@?&=#,]", url) for form in (part, unquote(part))}
    for secret in sorted(
        (part for part in parts if len(part) > 3 and part not in shown), key=len, reverse=True
    ):
        said = said.replace(secret, "...")
    return said[:ERROR_CHARACTERS]
