// Holds the token, sends the forms, and keeps the page up to date.
"use strict";

const REFRESH_MS = 2000;

// Unlike a cookie, this storage belongs to one port, so no other local server is given the token.
const source = new URL(location.href);
if (source.searchParams.has("token") && document.querySelector("footer")) {
  localStorage.setItem("token", source.searchParams.get("token"));
}
source.searchParams.delete("token");
const address = new URL(source);
for (const name of ["done", "count"]) address.searchParams.delete(name);
history.replaceState(null, "", address);

const bearer = () => `Bearer ${localStorage.getItem("token")}`;
const parse = (html) => new DOMParser().parseFromString(html, "text/html");
let sending = false;

// A page that came without its content asks for it, and waits, so that the browser finds anchors and scrolls as usual.
function fill() {
  const request = new XMLHttpRequest();
  request.open("GET", source, false);
  request.setRequestHeader("Authorization", bearer());
  request.send();
  if (request.getResponseHeader("Content-Type").startsWith("text/html")) show(parse(request.responseText));
  else document.getElementById("empty").textContent = request.responseText;
}

function show(fresh) {
  const ends = [...document.querySelectorAll(".tail")];
  const scrolledUp = ends.filter((part) => part.scrollHeight - part.scrollTop - part.clientHeight > 8);
  document.title = fresh.title;
  patch(document.body, fresh.body);
  for (const part of document.querySelectorAll(".tail")) {
    if (!scrolledUp.includes(part)) part.scrollTop = part.scrollHeight;
  }
}

// Changes only what differs, so that the focus, a selection and what has been typed all stay.
function patch(node, fresh) {
  if (node.nodeType === Node.TEXT_NODE) return patchText(node, fresh.data);
  if (node.isEqualNode(fresh)) return;
  for (const name of node.getAttributeNames()) {
    if (name !== "open" && !fresh.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  const unclaimed = [...node.childNodes];
  const wanted = [...fresh.childNodes];
  const kept = wanted.map((twin) => {
    const at = unclaimed.findIndex((child) => child.nodeName === twin.nodeName && child.id === twin.id);
    return at < 0 ? twin : unclaimed.splice(at, 1)[0];
  });
  for (const child of unclaimed) child.remove();
  kept.forEach((child, at) => {
    // The space between elements gives way, since an element that is moved loses the focus.
    while (child !== node.childNodes[at] && node.childNodes[at]?.data?.trim() === "") node.childNodes[at].remove();
    if (child !== node.childNodes[at]) node.insertBefore(child, node.childNodes[at] ?? null);
    if (child !== wanted[at]) patch(child, wanted[at]);
  });
}

// Output grows at its end, and when it is long it also loses its start.
function patchText(node, text) {
  if (node.data === text) return;
  node.deleteData(0, Math.max(node.data.indexOf(text.slice(0, 500)), 0));
  const old = node.data;
  let same = 0;
  while (same < old.length && old[same] === text[same]) same++;
  node.replaceData(same, old.length - same, text.slice(same));
}

function complain(text) {
  const banner = document.getElementById("offline");
  banner.textContent = text;
  banner.hidden = false;
  document.body.classList.add("stale");
}

async function refresh() {
  const began = performance.now();
  if (!document.hidden && !sending) {
    let trouble = "";
    try {
      const reply = await fetch(source, { headers: { Authorization: bearer() }, signal: AbortSignal.timeout(15000) });
      const html = await reply.text();
      if (reply.status === 401) trouble = "Open the link that duebook ui printed last.";
      else if (!reply.ok) trouble = "Reload it to see why.";
      else if (!sending && document.querySelector("footer")) show(parse(html));
    } catch {
      trouble = "duebook ui is not answering.";
    }
    if (trouble) complain(`This page is out of date. ${trouble}`);
  }
  // A page that is slow to make, such as a long search, is made less often.
  setTimeout(refresh, Math.min(Math.max(REFRESH_MS, 5 * (performance.now() - began)), 5 * REFRESH_MS));
}

addEventListener("submit", async (event) => {
  const form = event.target;
  if (form.method !== "post") return;
  event.preventDefault();
  if (sending) return;
  sending = true; // until the next page has come, however slow the link
  form.querySelector("button:not([type])").disabled = true;
  const target = new URL(form.action);
  for (const [name, value] of new FormData(form)) target.searchParams.set(name, value);
  let trouble = "duebook ui did not answer, so this may or may not have been done.";
  try {
    const reply = await fetch(target, { method: "POST", headers: { Authorization: bearer() } });
    if (reply.redirected) return location.assign(reply.url);
    const said = parse(await reply.text());
    trouble = (said.querySelector("h1") ?? said.body).textContent;
  } catch {}
  sending = false;
  form.querySelector("button:not([type])").disabled = false;
  document.getElementById("refusal")?.remove();
  const refusal = Object.assign(document.createElement("p"), { id: "refusal", className: "banner failure", role: "alert" });
  refusal.textContent = trouble;
  document.documentElement.append(refusal); // outside the body, which a refresh would put back as it was
});

addEventListener("click", (event) => {
  document.getElementById("refusal")?.remove();
  // On a quick link, the second click of a pair lands on the next page.
  if (event.detail > 1 && event.target.closest("form[method=post] button")) event.preventDefault();
  if (event.target.matches(".close")) event.target.closest("details").open = false;
});

addEventListener("keydown", (event) => {
  if (event.key === "Escape") for (const open of document.querySelectorAll("details[open]")) open.open = false;
});

addEventListener("pageshow", (event) => {
  if (event.persisted) sending = false;
});

if (document.getElementById("empty")) fill();
for (const part of document.querySelectorAll(".tail")) part.scrollTop = part.scrollHeight;
if (document.querySelector("footer")) setTimeout(refresh, REFRESH_MS);
