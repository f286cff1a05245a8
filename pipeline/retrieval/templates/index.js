// What is particular to index.html. It follows shots.js in one script.
const PER_PAGE = 120;
const fold = text => text.normalize("NFD").replace(/\p{M}/gu, "").toLowerCase();

const index = JSON.parse(find("#index").textContent);
const allShots = index.shots.map(([id, fileNumber, start, end, fps, folder, picture, caption, speech, screen_text]) => {
  const [file, ...addresses] = index.files[fileNumber];
  const words = fold(`${caption} ${speech} ${screen_text} ${file}`);
  return { id, file, addresses, start, end, fps, folder, picture, has_picture: picture >= 0, caption, speech, screen_text, words };
});

// A page that is opened from disk may load scripts and not files, so the thumbnails come in scripts that call this.
const awaitedImages = new Map();
window.showThumbnails = (firstPicture, jpegs) => {
  for (const [image, picture] of awaitedImages.get(document.currentScript.getAttribute("src"))) {
    image.src = `data:image/jpeg;base64,${jpegs[picture - firstPicture]}`;
  }
  awaitedImages.delete(document.currentScript.getAttribute("src"));
  document.currentScript.remove();
};

function thumbnail(shot) {
  if (!shot.has_picture) return null;
  const image = make("img", { alt: "" });
  const src = `${index.thumbnails[shot.folder]}/${Math.floor(shot.picture / index.perScript)}.js`;
  if (!awaitedImages.has(src)) {
    awaitedImages.set(src, []);
    document.head.append(make("script", { src }));
  }
  awaitedImages.get(src).push([image, shot.picture]);
  return image;
}

async function list({ q = "" }) {
  const words = fold(q).split(/\s+/), first = pageOffset();
  const matches = allShots.filter(shot => words.every(word => shot.words.includes(word)));
  return {
    shots: matches.slice(first, first + PER_PAGE),
    total: matches.length,
    has_more: first + PER_PAGE < matches.length,
    message: matches.length ? "" : "No shot has these words. To search by what is seen, run `reelcap serve`.",
  };
}

async function shotOf(id) {
  const shot = allShots.find(candidate => candidate.id === id);
  if (!shot) throw new Error("The index no longer has this shot. Filter for it again.");
  return shot;
}

function media(shot) {
  const isImage = !shot.end || /\.(gif|a?png|webp|avif)$/i.test(shot.file);  // Only an img plays an animation.
  return shot.addresses.map(url => ({ url, offset: 0, isImage }));
}

function placeToCopy(shot) {
  const path = decodeURIComponent(new URL(shot.addresses.at(-1)).pathname);
  return shot.end ? `${path} ${clock(shot.start)}` : path;
}

find("#query").oninput = event => go({ q: event.target.value }, { replace: true });
start({
  perPage: PER_PAGE, list, shot: shotOf, thumbnail, media, placeToCopy,
  cannotPlay: () => "This browser cannot play the file, or the file has moved. `reelcap serve` plays any format.",
});
