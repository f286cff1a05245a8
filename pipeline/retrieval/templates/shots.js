// The list of shots, the viewer and their keys, for index.html and for `reelcap serve`.
// Captions and names reach the page through textContent alone. One page of shots exists at a time.

export const find = selector => document.querySelector(selector);
export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

export function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter(Boolean));
  return element;
}

// A time is rounded up to a millisecond. If it were rounded down, a player would show the shot before.
export function clock(seconds) {
  const milliseconds = Math.max(Math.ceil(seconds * 1000 - 1e-4), 0), pad = (value, width) => value.padStart(width, "0");
  const minutes = Math.floor(milliseconds / 60000);
  const rest = pad((milliseconds % 60000 / 1000).toFixed(3), 6).replace(/0{1,2}$/, "");
  return minutes < 60 ? `${minutes}:${rest}` : `${Math.floor(minutes / 60)}:${pad(`${minutes % 60}`, 2)}:${rest}`;
}

const place = shot => shot.end ? `${shot.file}, ${clock(shot.in ?? shot.start)} to ${clock(shot.out ?? shot.end)}` : shot.file;

// Says what became of an action, where the user is looking.
let noteTimer;
export function note(text, isWarning = false) {
  const element = find(find("#viewer").open ? "#viewer-note" : "#note");
  Object.assign(element, { textContent: text, className: isWarning ? "warning" : "" });
  clearTimeout(noteTimer);
  noteTimer = setTimeout(() => find("#note").textContent = "", 8000);
}
addEventListener("unhandledrejection", event => note(event.reason.message, true));

// The address holds all that is shown, so Back, reload and links work.
export const state = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
export const link = fields => `#${new URLSearchParams(Object.entries(fields).filter(([, value]) => value))}`;

export function go(fields, { replace = false, reload = false } = {}) {
  history[replace ? "replaceState" : "pushState"](null, "", link(fields));
  return show(reload);
}

// The list

export let listing = { shots: [] }, current = null;  // `current` is the shot in the viewer.
let source, listedAddress, latestTurn = 0;

/**
 * `pageSource` has what differs between the two pages:
 * perPage; list(state), which gives {shots, has_more, total, message}; shot(id); thumbnail(shot), an img or null;
 * media(shot), the {url, offset, isImage} to try in turn; cannotPlay(shot), a message; placeToCopy(shot);
 * and optionally details(shot) for a card, leavesList(shot), onListed(listing) and onOpened(shot).
 */
export function start(pageSource) {
  source = pageSource;
  addEventListener("hashchange", () => show());
  return show();
}

export async function show(reload = false) {
  const { shot: shotId, ...wanted } = state(), isAnother = link(wanted) !== listedAddress, turn = ++latestTurn;
  if (reload || isAnother) {
    if (isAnother) find("#query").value = wanted.q ?? "";
    find("main").ariaBusy = true;
    find("#message").textContent = listing.shots.length ? "" : "Loading…";
    const loaded = await source.list(wanted).catch(error => ({ shots: [], message: error.message }));
    if (turn !== latestTurn) return;
    [listing, listedAddress] = [loaded, link(wanted)];
    showListing();
    if (isAnother) scrollTo(0, 0);
  }
  find("main").ariaBusy = false;
  if (shotId === "first" || shotId === "last") {
    return go({ ...wanted, shot: listing.shots.at(shotId === "first" ? 0 : -1)?.id }, { replace: true });
  }
  if (!shotId) return closeViewer();
  if (shotId === current?.id) return;
  const shot = listing.shots.find(listed => listed.id === shotId) ?? await source.shot(shotId);
  if (turn === latestTurn) openViewer(shot);
}

function card(shot) {
  const opener = make(
    "a", { href: link({ ...state(), shot: shot.id }), id: `shot-${shot.id}` },
    source.thumbnail(shot) ?? make("div", { className: "sound" }, "Sound"),
    make("span", {}, shot.caption || (shot.speech && `“${shot.speech}”`)),
    make("small", {}, place(shot)),
  );
  return make("article", {}, opener, ...source.details?.(shot) ?? []);
}

const cardOf = shot => document.getElementById(`shot-${shot.id}`);
export const focusedShot = () => current ?? listing.shots.find(shot => cardOf(shot) === document.activeElement);
const pageOffset = () => Number(state().offset) || 0;

export function showListing() {
  const { shots, total, has_more, message } = listing, offset = pageOffset(), focusedId = document.activeElement.id;
  find("#shots").replaceChildren(...shots.map(card));
  document.getElementById(focusedId)?.focus({ preventScroll: true });
  find("#message").textContent = message ?? "";
  const [first, last, all] = [offset + 1, offset + shots.length, total].map(count => count?.toLocaleString("en"));
  find("#count").textContent = `${first} to ${last}${all ? ` of ${all}` : ""}`;
  find("#pages").hidden = !shots.length;
  find("#previous-page").disabled = !offset;
  find("#next-page").disabled = !has_more;
  source.onListed?.(listing);
}

function turnPage(direction, shot) {
  const staying = source.perPage - listing.shots.filter(listed => source.leavesList?.(listed)).length;
  const offset = Math.max(pageOffset() + (direction > 0 ? staying : -source.perPage), 0);
  return go({ ...state(), offset, shot }, { replace: Boolean(shot), reload: true });
}

// Opens the next or the previous shot, on whichever page it is.
export function step(direction) {
  const position = listing.shots.findIndex(shot => shot.id === current.id) + direction;
  if (position in listing.shots) return go({ ...state(), shot: listing.shots[position].id }, { replace: true });
  if (direction > 0 ? listing.has_more : pageOffset()) return turnPage(direction, direction > 0 ? "first" : "last");
  note(`This is the ${direction > 0 ? "last" : "first"} shot of the list.`);
}

// The viewer

let video = null, videoOffset = 0, timeToSeek = 0;  // A preview's time 0 is `videoOffset` in the file.
export const frameSeconds = () => 1 / (current.fps || 25);
export const playTime = () => video?.readyState ? video.currentTime + videoOffset : timeToSeek;
const firstTime = () => current.in ?? current.start;
const lastTime = () => (current.out ?? current.end) - frameSeconds() / 2;

function openViewer(shot) {
  current = shot;
  timeToSeek = shot.moment ?? firstTime();
  const texts = { place: place(shot), caption: shot.caption, speech: shot.speech, text: shot.screen_text, fault: "", "viewer-note": "" };
  for (const [id, text] of Object.entries(texts)) find(`#${id}`).textContent = text;
  Object.assign(find("#position"), { min: shot.start, max: shot.end });
  load(source.media(shot));
  if (!find("#viewer").open) find("#viewer").showModal();
  source.onOpened?.(shot);
}

function closeViewer() {
  if (!current) return;
  const opener = cardOf(current);
  current = null;
  stopLoading();
  find("#player").replaceChildren();
  find("#viewer").close();
  opener?.focus();
}

function stopLoading() {
  video?.removeAttribute("src");
  video?.load();
  video = null;
}

// Shows the first of these that the browser can play.
async function load([medium, ...others]) {
  stopLoading();
  find("#transport").hidden = !medium || medium.isImage;
  if (!medium) {
    const shot = current;
    find("#player").replaceChildren(source.thumbnail(shot) ?? "");
    const message = await source.cannotPlay(shot);
    if (shot === current) find("#fault").textContent = message;
    return;
  }
  const element = make(medium.isImage ? "img" : "video", { src: medium.url, alt: "The shot's picture", playsInline: true });
  const tryOthers = () => element.isConnected && load(others);
  element.onerror = tryOthers;
  find("#player").replaceChildren(element);
  if (medium.isImage) return;

  [video, videoOffset] = [element, medium.offset];
  video.className = current.has_picture ? "" : "unseen";
  video.currentTime = Math.max(timeToSeek - videoOffset, 0);  // It is set before loading, so nothing earlier plays.
  video.onloadedmetadata = () => {
    if (current.has_picture && !element.videoWidth) tryOthers();  // The browser knows only its sound.
  };
  video.onclick = togglePlay;
  video.ondblclick = () => element.requestFullscreen();
  video.ontimeupdate = video.onpause = followPlayback;
  video.onplay = function onEachFrame() {
    followPlayback();
    if (element === video && !element.paused) requestAnimationFrame(onEachFrame);
  };
  play();
}

// A browser may refuse to start by itself, and then the button still says Play.
const play = () => video.play().catch(followPlayback);
const isAtEnd = () => video.ended || playTime() >= lastTime() - frameSeconds() / 4;
const canSeek = () => video.seekable.length && video.seekable.end(0) > 0;

function followPlayback() {
  if (!video) return;
  if (!video.paused && isAtEnd()) {
    video.pause();
    if (canSeek()) seek(lastTime());
  }
  find("#play").textContent = video.paused ? "Play" : "Pause";
  find("#position").value = playTime();
  find("#time").textContent = clock(playTime()).replace(/(\.\d)\d+/, "$1");
}

function seek(time) {
  timeToSeek = Math.min(Math.max(time, current.start), current.end - frameSeconds() / 2);
  if (!canSeek()) video.load();  // A preview that came while it was being made can be sought once it is fetched again.
  video.currentTime = timeToSeek - videoOffset;
}

function togglePlay() {
  if (!video?.paused) return video?.pause();
  if (isAtEnd()) seek(firstTime());
  play();
}

function pauseAt(time) {
  if (!video) return;
  video.pause();
  seek(time);
}

// Buttons and keys

const leaveViewer = () => go({ ...state(), shot: "" });
find("#viewer").oncancel = event => { event.preventDefault(); leaveViewer(); };
find("#viewer").onclose = () => current && !find("#viewer").open && leaveViewer();
find("#close").onclick = leaveViewer;
find("#previous-shot").onclick = () => step(-1);
find("#next-shot").onclick = () => step(1);
find("#previous-page").onclick = () => turnPage(-1);
find("#next-page").onclick = () => turnPage(1);
find("#play").onclick = togglePlay;
find("#position").oninput = event => pauseAt(event.target.valueAsNumber);
find("#copy").onclick = async () => {
  const text = await source.placeToCopy(focusedShot());
  await navigator.clipboard.writeText(text);
  note(`Copied ${text}`);
};

function move(direction) {
  if (current) return step(direction);
  const shot = listing.shots[Math.max(listing.shots.indexOf(focusedShot()) + direction, 0)];
  if (shot) cardOf(shot).focus();
}

addEventListener("keydown", event => {
  const isTyping = event.target.matches("textarea, select, input:not([type=range], [type=checkbox])");
  const actions = {
    ...current && { PageUp: () => step(-1), PageDown: () => step(1) },
    ...!isTyping && !event.target.matches("input") && { ArrowLeft: () => move(-1), ArrowRight: () => move(1) },
    ...!isTyping && !current && { "/": () => find("#query").select() },
    ...!isTyping && current && {
      ",": () => pauseAt(playTime() - frameSeconds()),
      ".": () => pauseAt(playTime() + frameSeconds()),
      ...!event.target.matches("button") && { " ": togglePlay },
    },
  };
  if (!isTyping && focusedShot()) {
    for (const button of document.querySelectorAll("[data-key]")) {
      if (current || !("viewerOnly" in button.dataset)) actions[button.dataset.key] = () => button.click();
    }
  }
  if (event.key in actions && !(event.ctrlKey || event.metaKey || event.altKey)) {
    event.preventDefault();
    actions[event.key]();
  }
});
