// Going from image to image, and from screen to screen.

import { setFinished } from "./boxes.js";
import { isTyping, nameBoxes, submitName } from "./classes.js";
import { byId, toast } from "./dom.js";
import { outlining } from "./making.js";
import { pictureAddress, read } from "./server.js";
import { changed, edits, facts, images, naming, onChange, select, shown, state } from "./state.js";
import { placeOf } from "./view.js";

/** The images that were opened, and the place of the open one among them. @type {{images: Picture[], at: number}} */
const trail = { images: [], at: -1 };
/** @type {{image?: Picture, element?: HTMLImageElement}} */ const prefetched = {};
let finishing = false;

/** @param {typeof state.screen} screen */
export function show(screen) {
  state.screen = screen;
  for (const name of ["editor", "overview", "crops"]) byId(name).hidden = name !== screen;
  changed();
}

/** @param {Picture} image */
function turnTo(image) {
  if (image !== state.image) select([]);
  state.image = image;
  history.replaceState(null, "", `#${image.index + 1}`); // A reload comes back to it.
  show("editor");
  read(image, true).catch((error) => toast(error.message));
}

/** @param {Picture} image */
export function open(image) {
  if (trail.images[trail.at] !== image) trail.images.splice(++trail.at, Infinity, image);
  turnTo(image);
}

/** @param {Picture} image */
const needsWork = (image) => !edits.isFinished(image.key) && !state.status?.unreadable.includes(image.index);

/** @param {Picture} image */
const doubt = (image) => (image.suggestions ?? []).reduce((sum, { score }) => sum + score * (1 - score), 0);

/** Return the image to go on with: the next that the overview chose, or else the one that would teach most. */
function upcoming() {
  const { queue, image } = state;
  if (queue?.includes(image)) return queue[queue.indexOf(image) + 1];
  const offered = images[state.status?.next ?? -1];
  if (offered && offered !== image && needsWork(offered)) return offered;
  const visited = new Set(trail.images);
  const left = images.filter((one) => one !== image && needsWork(one));
  const fresh = left.filter((one) => !visited.has(one)).map((one) => ({ one, value: doubt(one) }));
  const best = fresh.length ? fresh.reduce((a, b) => (b.value > a.value ? b : a)).one : undefined;
  return best ?? left.find((one) => one.index > image.index) ?? left[0];
}

/** Go back to the image before, or else to the one before it in the folder. */
export function back() {
  if (trail.at > 0) trail.at -= 1;
  else trail.images.unshift(images.at(state.image.index - 1) ?? state.image);
  turnTo(trail.images[trail.at]);
}

/** Go on without finishing this image. */
export function forward() {
  if (trail.at + 1 < trail.images.length) turnTo(trail.images[++trail.at]);
  else open(upcoming() ?? images[(state.image.index + 1) % images.length]);
}

/** Confirm everything in the picture, and open the next image. */
export async function finish() {
  const { image } = state;
  if (finishing || state.dragging || !image.width) return;
  finishing = true;
  await outlining;
  if (isTyping()) await submitName();
  finishing = false;
  const unnamed = shown(image).filter((box) => box.confirmed && !naming().nameOf(box.label));
  if (unnamed.length) {
    select(unnamed.map(({ id }) => id));
    toast("Name or delete the boxes that have no name, and then finish the image.");
    return nameBoxes(
      unnamed.map((box) => ({ image, box })),
      placeOf(unnamed[0].xyxy),
    );
  }
  if (!edits.isFinished(image.key)) setFinished(image, true);
  const next = upcoming();
  if (next) return open(next);
  toast(images.some(needsWork) ? "That was the last of these images." : "Every image is finished.");
  show("overview");
}

/** Open the image that the address names, or else the first that needs work. */
export function openFirst() {
  const named = images[Number(location.hash.slice(1)) - 1];
  const left = images.filter(needsWork);
  open(named ?? (facts.live ? left[0] : left.sort((a, b) => doubt(b) - doubt(a))[0]) ?? images[0]);
}

// The next image is fetched and decoded while the user works on this one.
let prefetchTimer = 0;
onChange(() => {
  clearTimeout(prefetchTimer);
  prefetchTimer = setTimeout(async () => {
    const image = state.screen === "editor" ? upcoming() : undefined;
    if (!image || image === prefetched.image) return;
    prefetched.image = image;
    try {
      await read(image);
      prefetched.element = Object.assign(new Image(), { src: pictureAddress(image) });
      await prefetched.element.decode();
    } catch {} // Opening it will say what is wrong.
  }, 100);
});

addEventListener("focus", () => read(state.image, true).catch(() => {})); // The model follows the tab that is in use.
