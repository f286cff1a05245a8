// The views of `reelcap serve`: browsing, a search, the review queue and a selection.
import { api, shotPath } from "./api.js";
import { showCaption } from "./captions.js";
import { showSearchFields, whyMatched } from "./search.js";
import { pickButtons, showPick, showSelectionTools } from "./selections.js";
import { clock, counted, find, focusedShot, go, link, make, start, state } from "./shots.js";
import { markCurrentView, status, watchStatus } from "./status.js";

const PER_PAGE = 60;
const viewOf = ({ view, q, like, example }) => view ?? (q || like || example ? "search" : "browse");

const VIEWS = {
  async browse({ path = "", offset = 0 }) {
    const found = await api("GET", "browse", { query: { path, offset } });
    const message = found.has_more_entries ? "Only the first folders and files are named here. Search for another by its name." : "";
    return { ...found, heading: breadcrumbs(path), message: found.total ? message : "Nothing is indexed here. Choose Browse to start from the top." };
  },

  async search(query) {
    const found = await api("GET", "search", { query });
    const heading = [query.like ? "More like that shot" : query.example ? "Like your picture" : `Hits for “${query.q}”`];
    const weak = found.weak ? "No shot matches well. These are only the nearest, so try other words." : "";
    return { ...found, heading, message: found.shots.length ? weak : "Nothing was found. Try other words, or fewer filters." };
  },

  async review({ offset = 0 }) {
    const found = await api("GET", "review", { query: { offset } });
    const message = found.total ? "" : "No caption waits for review. New ones come here as `reelcap index` writes them.";
    return { ...found, heading: [`${counted(found.total, "caption")} to review, the least likely to be true first`], message };
  },

  async selection({ name = "", offset = 0 }) {
    const found = await api("GET", "selection", { query: { name, offset } });
    return { ...found, heading: [name], message: found.total ? "" : "This selection is empty. Open a shot, and add it." };
  },
};

async function list(wanted) {
  showSearchFields(wanted);
  if (!status.shots) await watchStatus();
  if (status.shots !== 0) return (VIEWS[viewOf(wanted)] ?? VIEWS.browse)(wanted);
  const advice = status.running.length ? "The first shots will show here when they are ready." : `Run ${status.index_command}, and they will show here.`;
  return { shots: [], message: `No shots are indexed yet. ${advice}` };
}

function breadcrumbs(path) {
  const root = status.folders.find(folder => `${path}/`.startsWith(`${folder.root}/`))?.root ?? path;
  const parts = path ? path.split("/") : [], crumbs = [make("a", { href: "#" }, "All footage")];
  for (let depth = root.split("/").length; depth <= parts.length; depth++) {
    crumbs.push(" / ", make("a", { href: link({ path: parts.slice(0, depth).join("/") }) }, parts[depth - 1]));
  }
  return crumbs;
}

function onListed(listing) {
  const { heading = [], entries = [], transcript = [] } = listing, view = viewOf(state());
  find("#heading").replaceChildren(...heading);
  document.title = [find("#heading").textContent, "reelcap"].filter(Boolean).join(" – ");
  find("#entries").replaceChildren(...entries.map(entry =>
    make("a", { href: link({ path: entry.path }) }, `${entry.name}${entry.is_file ? "" : "/"} `, make("small", {}, entry.shots.toLocaleString("en")))));
  find("#transcript").hidden = !transcript.length;
  find("#transcript").replaceChildren(make("h2", {}, "Transcript"), ...transcript.map(said =>
    make("p", {}, make("a", { href: link({ ...state(), shot: said.id }) }, clock(said.start)), ` ${said.text}`)));
  find("#review-tools").hidden = view !== "review" || !listing.heading;
  find("#start-review").disabled = !listing.shots.length;
  showSelectionTools(listing);
  markCurrentView(view);
}

function details(shot) {
  return [
    whyMatched(shot),
    shot.checked && make("small", {}, "✓ Checked"),
    shot.duplicate_of && make("small", {}, "A copy of another shot"),
    shot.offline && make("small", { className: "warning" }, "Offline"),
    shot.pick && pickButtons(shot),
  ];
}

function media(shot) {
  const preview = { url: `api/${shotPath(shot)}/preview`, offset: shot.start, isImage: !shot.end };
  return shot.end && !shot.offline ? [{ url: `api/${shotPath(shot)}/original`, offset: 0 }, preview] : [preview];
}

// A player is not told why its request failed, so the page asks again.
const cannotPlay = shot => api("GET", `${shotPath(shot)}/preview`).then(
  () => "This browser cannot play H.264 video. Open the page in another, such as Chrome.",
  error => error.message,
);

async function placeToCopy(shot) {
  if (!shot.end) return shot.path;
  return `${shot.path} ${shot.offline ? clock(shot.start) : (await api("GET", `${shotPath(shot)}/timecode`)).timecode}`;
}

function onOpened(shot) {
  find("#more").disabled = !shot.has_picture;
  showCaption(shot);
  showPick(shot);
}

find("#more").onclick = () => go({ like: focusedShot().id });
find("#in-file").onclick = () => go({ path: focusedShot().path });
find("#start-review").onclick = () => go({ ...state(), shot: "first" }, { reload: true });
start({
  perPage: PER_PAGE, list, details, media, cannotPlay, placeToCopy, onListed, onOpened,
  shot: id => api("GET", shotPath({ id })),
  thumbnail: shot => shot.has_picture ? make("img", { loading: "lazy", alt: "", src: `api/${shotPath(shot)}/thumbnail` }) : null,
  leavesList: shot => state().view === "review" && shot.checked,
});
