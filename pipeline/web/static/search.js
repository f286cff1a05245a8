// The search form, with its filters and its example picture.
import { api } from "./api.js";
import { find, go, make, state } from "./shots.js";

const FILTERS = ["under", "after", "before"];
const KIND_NAMES = { picture: "Picture", caption: "Caption", speech: "Said", text: "On screen", name: "File name" };
const form = find("#search");

function filters() {
  const fields = new FormData(form);
  return { in: fields.getAll("in").join(","), ...Object.fromEntries(FILTERS.map(name => [name, fields.get(name)])) };
}

function showFilters(isShown) {
  find("#filters").hidden = !isShown;
  find("#show-filters").ariaExpanded = isShown;
}

export function showSearchFields(wanted) {
  for (const name of FILTERS) form.elements[name].value = wanted[name] ?? "";
  for (const box of form.elements.in) box.checked = (wanted.in ?? "").split(",").includes(box.value);
  if (Object.values(filters()).some(Boolean)) showFilters(true);
}

export function whyMatched(shot) {
  if (!shot.matched) return null;
  const reasons = shot.matched.map(kind => KIND_NAMES[kind] + (kind in shot.words ? `: “${shot.words[kind]}”` : ""));
  return make("small", { className: shot.weak ? "" : "why" }, `${shot.weak ? "Weak match. " : ""}${reasons.join("; ")}`);
}

form.onsubmit = event => {
  event.preventDefault();
  const { like, example } = state(), q = form.elements.q.value.trim();
  go({ ...q ? { q } : { like, example }, ...filters() }, { reload: true });
};
find("#filters").onchange = () => (state().q || state().like || state().example) && form.requestSubmit();
find("#show-filters").onclick = () => showFilters(find("#filters").hidden);
find("#choose-example").onclick = () => find("#example").click();
find("#example").onchange = async ({ target }) => {
  const [file] = target.files;
  target.value = "";
  const { example } = await api("POST", "examples", { body: file });
  go({ example, ...filters(), in: "" });
};
