// Collects shots in selections, trims them and exports them.
import { api, shotPath } from "./api.js";
import { current, find, focusedShot, frameSeconds, go, listing, make, note, playTime, show, state } from "./shots.js";
import { watchStatus } from "./status.js";

const LAST_USED = "reelcap selection";
const pickForm = find("#pick"), exportForm = find("#export");
const points = [pickForm.elements.in, pickForm.elements.out];
let isTrimmed = false;

pickForm.elements.selection.value = localStorage.getItem(LAST_USED) ?? "Selects";

export function showPick(shot) {
  const isClean = shot.clean_start < shot.clean_end;
  points[0].value = shot.in ?? (isClean ? shot.clean_start : shot.start);
  points[1].value = shot.out ?? (isClean ? shot.clean_end : shot.end);
  isTrimmed = Boolean(shot.pick && shot.end);
  for (const element of pickForm.querySelectorAll(".points")) element.hidden = !shot.end;
  if (shot.pick) pickForm.elements.selection.value = state().name;
}

async function change(method, path, body, name = state().name) {
  await api(method, `selection${path}`, { query: { name }, body });
  await watchStatus();
}

pickForm.onsubmit = async event => {
  event.preventDefault();
  const shot = focusedShot(), name = pickForm.elements.selection.value.trim();
  const times = current && isTrimmed ? points.map(point => point.valueAsNumber) : null;
  await change("PUT", `/${shotPath(shot)}`, { times }, name);
  localStorage.setItem(LAST_USED, name);
  if (shot.pick && name === state().name) {
    if (shot.pick !== shot.id) await change("DELETE", `/${shotPath({ id: shot.pick })}`);
    if (times) [shot.in, shot.out] = times;
    await show(true);
  }
  note(`Saved in ${name}.`);
};

function onTrimmed() {
  isTrimmed = true;
  if (current.pick) pickForm.requestSubmit();
}

// The in point is the start of the frame that is shown, and the out point is its end.
function mark(point, frames) {
  if (!current.end) return;
  const frame = Math.floor((playTime() - current.start) / frameSeconds() + 0.05) + frames;
  point.value = Math.min(current.start + frame * frameSeconds(), current.end).toFixed(3);
  onTrimmed();
}
find("#mark-in").onclick = () => mark(points[0], 0);
find("#mark-out").onclick = () => mark(points[1], 1);
for (const point of points) point.onchange = onTrimmed;

function pickButton(pickId, text, method, body) {
  const onclick = () => change(method, `/${shotPath({ id: pickId })}`, body).then(() => show(true));
  return make("button", { id: `${text}-${pickId}`, onclick }, text);
}

export function pickButtons({ pick, position }) {
  return make(
    "div", { className: "row" },
    position > 0 && pickButton(pick, "Earlier", "PATCH", { position: position - 1 }),
    position < listing.total - 1 && pickButton(pick, "Later", "PATCH", { position: position + 1 }),
    pickButton(pick, "Remove", "DELETE"),
  );
}

export function showSelectionTools({ missing }) {
  find("#selection-tools").hidden = !missing;
  find("#missing").replaceChildren(...(missing ?? []).map(pick =>
    make("p", { className: "warning" }, `${pick.file} is no longer in the index. Index its folder again. `, pickButton(pick.id, "Remove", "DELETE"))));
}

function showExportOptions() {
  for (const label of exportForm.querySelectorAll("[data-forms]")) {
    label.hidden = label.control.disabled = !label.dataset.forms.split(" ").includes(exportForm.elements.form.value);
  }
}
showExportOptions();
exportForm.elements.form.onchange = showExportOptions;

exportForm.onsubmit = async event => {
  event.preventDefault();
  const { form, unique, ...options } = Object.fromEntries(new FormData(exportForm));
  const body = { selection: state().name, form: form === "trainer" ? "clips" : form, options, unique: Boolean(unique) };
  await api("POST", "exports", { body });
  await watchStatus();
};

find("#rename").onclick = async () => {
  const name = prompt("The selection's new name", state().name)?.trim();
  if (!name) return;
  await change("PATCH", "", { new_name: name });
  go({ view: "selection", name }, { replace: true });
};

find("#delete").onclick = async () => {
  if (!confirm(`Delete the selection “${state().name}”? Its footage stays.`)) return;
  await change("DELETE", "");
  go({}, { replace: true });
};
