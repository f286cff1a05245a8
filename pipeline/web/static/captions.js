// Corrects the open shot's caption. What is typed stays in the browser's storage until the server has saved it.
import { api, shotPath } from "./api.js";
import { current, find, go, listing, note, showListing, state, step } from "./shots.js";
import { watchStatus } from "./status.js";

const field = find("#caption");
const undoSteps = [];
const draftKey = shot => `reelcap draft ${shot.id}`;
const ownCaption = shot => shot.checked ? shot.caption : null;
let isSaving = false;

export function showCaption(shot) {
  field.value = localStorage.getItem(draftKey(shot)) ?? shot.caption ?? "";
  find("#editor").hidden = !shot.has_picture;
  find("#model-caption").hidden = !shot.checked;
  find("#model-caption span").textContent = shot.model_caption ? `The model wrote: ${shot.model_caption}` : "The model wrote none.";
  showState();
  if (state().view === "review") edit();
}

function edit() {
  field.focus();
  field.selectionStart = field.value.length;
}

function showState() {
  const isChanged = field.value !== (current.caption ?? "");
  find("#caption-state").textContent = isChanged ? "not saved" : current.checked ? "✓ checked" : "not checked";
  find("#save span").textContent = isChanged ? "Save, and next" : "It is right, next";
  find("#undo").disabled = !undoSteps.length;
}

function update({ id, caption, checked }) {
  for (const shot of [current, ...listing.shots]) if (shot?.id === id) Object.assign(shot, { caption, checked });
  showListing();
}

// `text` is null for the model's caption. `before` lets the server see that another tab has changed it.
async function put(shot, text, before) {
  try {
    const saved = await api("PUT", `${shotPath(shot)}/caption`, { body: { text, before } });
    update(saved);
    watchStatus();
    return saved;
  } catch (error) {
    if (error.status !== 409) throw new Error(`Not saved. ${error.message}`);
    const newer = await api("GET", shotPath(shot));
    update(newer);
    throw new Error(`${error.message} It now says: ${newer.caption}`);
  }
}

async function save(text) {
  const shot = current, before = ownCaption(shot), typed = localStorage.getItem(draftKey(shot));
  const saved = await put(shot, text, before);
  undoSteps.push({ shot, text: before, before: ownCaption(saved) });
  if (localStorage.getItem(draftKey(shot)) === typed) localStorage.removeItem(draftKey(shot));
  if (current === shot) showCaption(shot);
  return saved;
}

find("#save").onclick = async () => {
  if (isSaving || find("#editor").hidden) return;
  isSaving = true;
  const saved = await save(field.value).finally(() => isSaving = false);
  if (current?.id === saved.id) await step(1);
  note(`Saved: ${saved.caption}`);
};
find("#restore").onclick = async () => {
  await save(null);
  note("The model's caption is back.");
  edit();
};
find("#undo").onclick = async () => {
  const { shot, text, before } = undoSteps.pop();
  find("#undo").disabled = !undoSteps.length;
  await put(shot, text, before);
  await go({ ...state(), shot: shot.id }, { replace: true });
  showCaption(current);
  note("Undone.");
};
find("#edit").onclick = edit;
field.oninput = () => {
  if (field.value === current.caption) localStorage.removeItem(draftKey(current));
  else localStorage.setItem(draftKey(current), field.value);
  showState();
};
field.onkeydown = event => {
  if (event.key !== "Enter" || event.isComposing) return;
  event.preventDefault();
  if (!event.repeat) find("#save").click();
};
