"use strict";
// Captions and names reach the page through textContent alone. One page of shots exists at a time.
const PAGE = 120;
const find = selector => document.querySelector(selector);
const make = (tag, properties) => Object.assign(document.createElement(tag), properties);
const fold = text => text.normalize("NFD").replace(/\p{M}/gu, "").toLowerCase();

const index = JSON.parse(find("#index").textContent);
const shots = index.shots.map(([file, start, end, folder, picture, caption, speech, text]) => {
  const [name, ...addresses] = index.files[file];
  const words = fold(`${caption} ${speech} ${text} ${name}`);
  return { folder, picture, name, addresses, start, end, caption, speech, text, words };
});
let matches = shots, first = 0, pictures = new Map();

// A time is rounded up to a millisecond. If it were rounded down, a player would show the shot before.
function clock(seconds) {
  const milliseconds = Math.ceil(seconds * 1000 - 1e-4), pad = (value, width) => value.padStart(width, "0");
  const minutes = Math.floor(milliseconds / 60000);
  const rest = pad((milliseconds % 60000 / 1000).toFixed(3), 6).replace(/0{1,2}$/, "");
  return minutes < 60 ? `${minutes}:${rest}` : `${Math.floor(minutes / 60)}:${pad(`${minutes % 60}`, 2)}:${rest}`;
}

const place = shot => shot.end ? `${shot.name}, ${clock(shot.start)} to ${clock(shot.end)}` : shot.name;

const hasPicture = shot => shot.picture >= 0;
const scriptOf = shot => `${index.thumbnails[shot.folder]}/${Math.floor(shot.picture / index.perScript)}.js`;

// Each script of thumbnails calls this.
function showThumbnails(start, jpegs) {
  for (const [shot, image] of pictures) {
    if (scriptOf(shot) === document.currentScript.getAttribute("src")) image.src = `data:image/jpeg;base64,${jpegs[shot.picture - start]}`;
  }
}

function card(shot) {
  const button = make("button", { onclick: () => play(shot) });
  const caption = make("span", { textContent: shot.caption || (shot.speech && `\u201c${shot.speech}\u201d`) });
  button.append(pictures.get(shot) ?? make("div", { className: "sound", textContent: "Sound" }), caption, make("small", { textContent: place(shot) }));
  return button;
}

function show(start) {
  first = start;
  const page = matches.slice(first, first + PAGE), count = value => value.toLocaleString("en");
  pictures = new Map(page.filter(hasPicture).map(shot => [shot, make("img", { alt: "" })]));
  find("main").replaceChildren(...page.map(card));
  const range = `${count(first + 1)} to ${count(first + page.length)} of ${count(matches.length)}`;
  find("#count").textContent = page.length ? range : "No shot has these words";
  find("#previous").disabled = first === 0;
  find("#next").disabled = first + PAGE >= matches.length;
  for (const src of new Set([...pictures.keys()].map(scriptOf))) {
    const script = make("script", { src });
    script.onload = script.onerror = () => script.remove();
    document.head.append(script);
  }
  scrollTo(0, 0);
}

function pauseAt(video, end) {
  if (video.currentTime >= end) video.pause();
  else if (video.isConnected) requestAnimationFrame(() => pauseAt(video, end));
}

function play(shot) {
  const isVideo = shot.end && !/\.(gif|a?png|webp|avif)$/i.test(shot.name);  // Only an img plays an animation.
  const media = isVideo ? make(hasPicture(shot) ? "video" : "audio", { controls: true, autoplay: true }) : make("img", { alt: "" });
  const left = shot.addresses.map(address => isVideo ? `${address}#t=${shot.start},${shot.end}` : address);
  media.onerror = () => left.length ? media.src = left.shift() : find("#fault").hidden = !media.isConnected;
  media.onloadedmetadata = () => { find("#fault").hidden = media.videoWidth !== 0; pauseAt(media, shot.end - 0.04); };
  media.src = left.shift();
  find("#player").replaceChildren(media);
  find("#fault").hidden = true;
  find("#caption").textContent = shot.caption;
  find("#speech").textContent = shot.speech;
  find("#text").textContent = shot.text;
  find("#place").textContent = place(shot);
  find("dialog").showModal();
}

find("#filter").oninput = event => {
  const words = fold(event.target.value).split(/\s+/);
  matches = shots.filter(shot => words.every(word => shot.words.includes(word)));
  show(0);
};
find("#previous").onclick = () => show(first - PAGE);
find("#next").onclick = () => show(first + PAGE);
find("dialog").onclose = () => find("#player").replaceChildren();
show(0);
