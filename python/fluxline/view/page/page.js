// Keeps the view in the link, and the picture up to date. One picture is asked for at a time,
// always of the newest state, so a slow page skips steps and nothing queues up behind it.

import { byId, element, showAttrs, showControls, showRuns, showVariables } from "./controls.js";
import { followPointer } from "./pointer.js";

const FRAME_MS = 50;
const PATIENCE_MS = 1000;
const RETRY_MS = 1000;
const LISTING_MS = 1500;
const GONE = "`fluxline watch` does not answer. If it has ended, start it again and open its new link.";
// The keys that lose their meaning when another is changed.
const DEPENDENTS = {
  plot: ["x", "y", "tint", "xlim", "ylim", "low", "high", "log", "colours"],
  x: ["xlim", "ylim"],
  y: ["xlim", "ylim"],
  log: ["ylim", "low", "high"],
};

let view = new URLSearchParams();
let facts = {};
let runs = [];
let isPlaying = false;
let isStale = true;
let wake = () => {};
let waiting = new AbortController();

const sleep = (ms) => new Promise((done) => setTimeout(done, ms));

async function ask(route, keys = {}, signal = undefined) {
  const headers = { Authorization: `Bearer ${encodeURIComponent(localStorage.getItem("key"))}` };
  const reply = await fetch(`${route}?${new URLSearchParams(keys)}`, { headers, signal }).catch(() => {
    throw new Error(GONE);
  });
  if (!reply.ok) throw new Error(await reply.text());
  return reply;
}

async function askPicture(keys, ratio) {
  const { clientWidth: width, clientHeight: height } = byId("stage");
  const reply = await ask("picture", { ...Object.fromEntries(keys), width, height, ratio });
  const bytes = new Uint8Array(await reply.arrayBuffer());
  const end = bytes.indexOf(10);
  const image = new Blob([bytes.subarray(end + 1)], { type: "image/png" });
  return [JSON.parse(new TextDecoder().decode(bytes.subarray(0, end))), image];
}

function say(message) {
  Object.assign(byId("message"), { textContent: message ?? "", hidden: !message });
  byId("picture").classList.toggle("stale", Boolean(message));
}

function redraw() {
  isStale = true;
  wake();
}

// Browsers refuse a flood of changes to the address, as from a dragged slider.
let linkTimer = null;
function writeLink() {
  linkTimer ??= setTimeout(() => {
    linkTimer = null;
    history.replaceState(null, "", `#${view}`);
  }, 150);
}

function readLink() {
  view = new URLSearchParams(location.hash.slice(1));
  if (view.has("key")) localStorage.setItem("key", view.get("key"));
  view.delete("key");
  history.replaceState(null, "", `#${view}`);
  waiting.abort();
  redraw();
}

function change(keys) {
  for (const [key, value] of Object.entries(keys)) {
    if (value === null) view.delete(key);
    else view.set(key, value);
  }
  writeLink();
  redraw();
}

function changeControl(key, value) {
  const keys = Object.fromEntries((DEPENDENTS[key] ?? []).map((each) => [each, null]));
  // Choosing the other axis's dimension swaps the two.
  const other = { x: "y", y: "x" }[key];
  const valueOf = (name) => facts.controls.find((control) => control.key === name)?.value;
  if (other && valueOf(other) === value) keys[other] = valueOf(key);
  change({ ...keys, [key]: value });
}

function keepOnly(kept, keys) {
  view = new URLSearchParams([...view].filter(([key]) => kept.includes(key)));
  change(keys);
}

function chooseRun(run) {
  play(false);
  facts = {};
  byId("picture").hidden = true;
  keepOnly([], { run });
  waiting.abort();
  showLists();
}

const chooseVariable = (variable) => keepOnly(["run", "step", "channel"], { variable });
const chooseStep = (position) => change({ position, step: null });
const isFollowing = () => !view.has("step") && !view.has("position");

function play(wanted) {
  isPlaying = wanted;
  byId("play").textContent = wanted ? "Pause" : "Play";
}

function showLists() {
  showRuns(runs, view.get("run") ?? "", chooseRun);
  showVariables(facts.variables ?? [], facts.variable, chooseVariable);
}

function showSteps({ count, position, number, state }) {
  byId("position").max = count - 1;
  if (!view.has("position")) byId("position").value = position;
  byId("step").textContent = `step ${number}  (${position + 1} of ${count})`;
  byId("live").textContent = state === "open" ? "Live" : "Last";
  byId("live").ariaPressed = isFollowing();
}

async function drawOnce() {
  const asked = new URLSearchParams(view);
  const [fresh, image] = await askPicture(asked, Math.min(devicePixelRatio, 2));
  if (asked.get("run") !== view.get("run")) return;
  const picture = byId("picture");
  if (image.size) {
    const [old, next] = [picture.src, element("img", { src: URL.createObjectURL(image) })];
    await next.decode();
    Object.assign(picture, { src: next.src, alt: fresh.description, hidden: false });
    URL.revokeObjectURL(old);
  } else if (!fresh.message) picture.hidden = true;

  // Without a hub the lists and controls stay as they were.
  facts = fresh.variables ? fresh : { ...facts, ...fresh, panels: [] };
  const notes = (fresh.notes ?? []).join(" ");
  say(fresh.message ?? (image.size ? null : notes));
  byId("notes").textContent = image.size ? notes : "";
  if (fresh.steps && asked.has("position") && asked.get("position") === view.get("position")) {
    view.delete("position");
    view.set("step", fresh.steps.number);
    writeLink();
  }
  if (fresh.variable && !view.has("variable") && `${asked}` === `${view}`) {
    view.set("variable", fresh.variable);
    writeLink();
  }
  byId("timeline").style.visibility = facts.steps ? "" : "hidden";
  if (facts.steps) showSteps(facts.steps);
  showLists();
  showControls(facts.controls ?? [], view, changeControl);
  showAttrs(facts.attrs ?? []);
  document.title = [facts.variable, view.get("run"), "Fluxline"].filter(Boolean).join(" · ");
  if (isPlaying && fresh.steps && fresh.steps.position + 1 < fresh.steps.count) {
    chooseStep(fresh.steps.position + 1);
  } else play(false);
  if (fresh.retry) setTimeout(redraw, RETRY_MS);
}

async function keepDrawing() {
  for (;;) {
    while (!isStale || !view.has("run") || document.hidden) await new Promise((done) => (wake = done));
    isStale = false;
    const pause = sleep(FRAME_MS);
    const slow = setTimeout(() => (byId("notes").textContent = "Reading…"), PATIENCE_MS);
    await drawOnce().catch((error) => say(error.message));
    clearTimeout(slow);
    await pause;
  }
}

async function keepWaiting() {
  let seen = "";
  for (;;) {
    waiting = new AbortController();
    try {
      if (!view.has("run") || document.hidden) await sleep(100);
      else {
        seen = await (await ask("wait", { run: view.get("run"), seen }, waiting.signal)).json();
        if (seen !== facts.revision) redraw();
        // Steps may come far faster than pictures.
        await sleep(FRAME_MS / 2);
      }
    } catch (error) {
      seen = "";
      if (waiting.signal.aborted) continue;
      say(error.message);
      facts.revision = null;
      await sleep(RETRY_MS);
    }
  }
}

async function listOnce() {
  const { target, items, message } = await (await ask("runs")).json();
  byId("target").textContent = target;
  if (!message) runs = items;
  if (!view.has("run") && items.length) {
    const newest = items.reduce((one, other) => ((other.heard ?? 0) > (one.heard ?? 0) ? other : one));
    change({ run: items.some((item) => item.path === "") ? "" : newest.path });
  } else if (!view.has("run")) say(message ?? `There are no runs or files at ${target} yet.`);
  showLists();
}

async function keepListing() {
  for (;;) {
    if (!document.hidden) await listOnce().catch((error) => say(error.message));
    await sleep(view.has("run") ? LISTING_MS : LISTING_MS / 5);
  }
}

async function save(ending, fetchBlob) {
  try {
    const keys = new URLSearchParams(view);
    if (facts.steps) keys.set("step", facts.steps.number);
    const href = URL.createObjectURL(await fetchBlob(keys));
    const parts = [view.get("run"), facts.variable, facts.steps?.number].filter(Boolean);
    const download = `${parts.join("-").replace(/[^\p{L}\p{N}.-]+/gu, "_")}.${ending}`;
    element("a", { href, download }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  } catch (error) {
    byId("notes").textContent = error.message;
  }
}

byId("png").onclick = () =>
  save("png", async (keys) => {
    const [{ message }, image] = await askPicture(keys, 2);
    if (!image.size) throw new Error(message ?? "There is no picture to save.");
    return image;
  });
byId("data").onclick = () => save("h5", async (keys) => (await ask("data", keys)).blob());
byId("link").onclick = async () => {
  await navigator.clipboard.writeText(`${location.origin}/#${view}`);
  byId("notes").textContent = "The link is copied. It does not hold the page's key.";
};
byId("reset").onclick = () => keepOnly(["run", "variable", "step"], {});
byId("live").onclick = () => {
  play(false);
  change({ step: null, position: null });
};
byId("play").onclick = () => {
  play(!isPlaying);
  const { position, count } = facts.steps;
  if (isPlaying) chooseStep((position + 1) % count);
};
byId("position").oninput = (event) => {
  play(false);
  chooseStep(event.target.value);
};
byId("filter").oninput = showLists;
// A tree may have more nodes than are listed.
byId("filter").onkeydown = ({ key, target }) => key === "Enter" && chooseVariable(target.value.trim());

followPointer(() => facts, change);
new ResizeObserver(redraw).observe(byId("stage"));
addEventListener("hashchange", readLink);
document.addEventListener("visibilitychange", redraw);
readLink();
keepDrawing();
keepWaiting();
keepListing();
