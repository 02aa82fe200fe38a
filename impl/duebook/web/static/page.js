// Keeps the parts marked data-live up to date. Everything else works without this script.
"use strict";

const REFRESH_MS = 2000;

const address = new URL(location.href);
address.searchParams.delete("token"); // the cookie has it now
address.searchParams.delete("done");
address.searchParams.delete("why"); // its answer may read far back, so a refresh does not ask again
history.replaceState(null, "", address);

function inUse(part) {
  const selection = getSelection();
  return (
    part.querySelector("details[open], :active, :is(a, button, summary):focus-visible") ||
    (!selection.isCollapsed && selection.containsNode(part, true))
  );
}

function scrollOutput(top = Infinity) {
  const output = document.getElementById("output");
  if (output) output.scrollTop = Math.min(top, output.scrollHeight);
}

function update(fresh) {
  const output = document.getElementById("output");
  const following = !output || output.scrollHeight - output.scrollTop - output.clientHeight < 8;
  const top = following ? Infinity : output.scrollTop;
  for (const part of document.querySelectorAll("[data-live]")) {
    const twin = fresh.getElementById(part.id);
    if (twin && !twin.isEqualNode(part) && !inUse(part)) part.replaceWith(twin);
  }
  scrollOutput(top);
}

async function refresh() {
  if (!document.hidden) {
    let trouble = "";
    try {
      // A search is not repeated, but its page still needs the banner.
      const source = document.querySelector("[data-still]") ? "/workers" : location.href;
      const reply = await fetch(source, { signal: AbortSignal.timeout(15000) });
      if (reply.ok) update(new DOMParser().parseFromString(await reply.text(), "text/html"));
      else if (reply.status === 401) trouble = "Open the link that duebook ui printed last.";
      else trouble = "Reload it to see why.";
    } catch {
      trouble = "duebook ui is not answering.";
    }
    const banner = document.getElementById("offline");
    banner.textContent = trouble && `This page is out of date. ${trouble}`;
    banner.hidden = !trouble;
  }
  setTimeout(refresh, REFRESH_MS);
}

scrollOutput();
if (document.querySelector("[data-live]")) setTimeout(refresh, REFRESH_MS);
