// The side panel: counts, selections and work in progress. It follows the server every few seconds.
import { api } from "./api.js";
import { current, find, link, make, show, state } from "./shots.js";

const POLL_MILLISECONDS = 2000;
const STATE_MARKS = { done: "✓", running: "…", failed: "✗" };
const JOB_STATES = { running: "running", done: "done", failed: "failed", stopped: "stopped; start it again to resume" };

export let status = { folders: [] };
let timer, listedKey, currentView;

export async function watchStatus() {
  clearTimeout(timer);
  try {
    const newer = await api("GET", "status"), isChanged = JSON.stringify(newer) !== JSON.stringify(status);
    status = newer;
    find("#server-fault").textContent = "";
    if (isChanged) showStatus();
    // The list follows a running index, but never while the user is at work on a shot.
    const key = status.version || `${status.running.length}`;
    listedKey ??= key;
    if (listedKey !== key && !current) {
      listedKey = key;
      show(true);
    }
  } catch (error) {
    find("#server-fault").textContent = error.message;
  }
  clearTimeout(timer);
  timer = setTimeout(watchStatus, POLL_MILLISECONDS);
}

export function markCurrentView(view = currentView) {
  currentView = view;
  for (const anchor of find("#side nav").querySelectorAll("a")) {
    anchor.ariaCurrent = anchor.dataset.view === view || (view === "selection" && anchor.name === state().name) ? "page" : null;
  }
}

function showStatus() {
  const names = Object.keys(status.selections), focusedId = document.activeElement.id;
  find("#shot-count").textContent = status.shots.toLocaleString("en");
  find("#checked-count").textContent = `${status.checked.toLocaleString("en")} checked`;
  find("#learn").disabled = !status.checked;
  find("#roots").replaceChildren(...status.folders.map(folder => make("option", { value: folder.root })));
  find("#selection-names").replaceChildren(...names.map(value => make("option", { value })));
  find("#selections").replaceChildren(...names.map(name =>
    make("a", { id: `selection-${name}`, name, href: link({ view: "selection", name }) }, name, make("small", {}, `${status.selections[name]}`))));
  if (!names.length) find("#selections").append(make("p", { className: "muted" }, "Open a shot, and add it to start one."));
  find("#work").replaceChildren(
    ...status.folders.filter(folder => folder.offline).map(folder =>
      make("p", { className: "warning" }, `${folder.root} is offline. Connect its disk to watch or export its shots.`)),
    ...status.jobs.toReversed().map(jobPanel),
    ...status.running.map(commandPanel),
  );
  document.getElementById(focusedId)?.focus({ preventScroll: true });
  markCurrentView();
}

function commandPanel({ command, dataset, stages }) {
  const done = stages.filter(stage => stage.state === "done").length;
  return make(
    "section", {},
    make("h3", {}, `${command} ${dataset.split("/").at(-1)}`),
    make("progress", { max: stages.length, value: done, ariaLabel: "Stages done" }),
    make("ul", {}, ...stages.map(stage => make("li", {}, `${STATE_MARKS[stage.state] ?? "To come:"} ${stage.title}`))),
  );
}

function jobPanel({ number, title, state: jobState, log, files }) {
  const stop = () => api("DELETE", `jobs/${number}`).then(watchStatus);
  return make(
    "section", {},
    make("h3", {}, `${title}: ${JOB_STATES[jobState]}`),
    ...(jobState === "failed" ? log : log.slice(-1)).map(line => make("p", { className: jobState === "failed" ? "warning" : "muted" }, line)),
    ...files.map((name, fileNumber) => make("a", { href: `api/jobs/${number}/files/${fileNumber}`, download: name }, `Download ${name}`)),
    jobState === "running" && make("button", { id: `stop-${number}`, onclick: stop }, "Stop"),
  );
}

find("#learn").onclick = () => api("POST", "learning").then(watchStatus);
