// The grid of one class's crops, oddest first, in which many wrong boxes are mended at once.

import { chosenName } from "./boxes.js";
import { offerClasses } from "./classes.js";
import { byId, counted, element, field, refill, toast } from "./dom.js";
import { centre } from "./geometry.js";
import { choice, excerpt, Pages } from "./grids.js";
import { open, show } from "./navigation.js";
import { read, request } from "./server.js";
import { changed, edits, facts, images, naming, onChange, select, shown, state } from "./state.js";
import { shape } from "./view.js";

const MARGIN = 1.3; // A crop's side, as a multiple of its box's longer one.
export const pages = new Pages("crops", 96);
/** The boxes as they were when the grid was filled. New suggestions don't reshuffle it. @type {Target[]} */
let listed = [];
/** @type {Target[]} */ let onPage = [];
/** @type {Set<string>} */ const picked = new Set();
let [listedFor, anchor, sweeping] = ["", 0, /** @type {boolean | null} */ (null)];

/** @param {Target} target */
const identity = ({ image, box }) => `${image.key} ${box.id}`;

/** Return the selected crops. */
export const pickedCrops = () => listed.filter((target) => picked.has(identity(target)));

/** Select every crop on the page, or none. @param {boolean} all */
export function pickAll(all) {
  picked.clear();
  for (const target of all ? onPage : []) picked.add(identity(target));
  changed();
}

/** Open the grid on the chosen class, and have the server work out which boxes are odd. */
export async function showCrops() {
  classChoice();
  field("crops-class").value = chosenName() ?? field("crops-class").value;
  try {
    const oddness = facts.live ? await request("oddness") : null;
    for (const image of oddness ? images : []) image.oddness = oddness[image.key] ?? {};
  } catch (error) {
    toast(/** @type {Error} */ (error).message);
  }
  listedFor = "";
  show("crops");
}

const classChoice = () =>
  choice(
    "crops-class",
    [...naming().exported].map((name) => [name ?? "", name ?? ""]),
  );

/** @param {string} name @param {string} kind */
function list(name, kind) {
  /** @param {Target} target */
  const odd = ({ image, box }) => image.oddness[box.id] ?? -2;
  const distinct = [...new Map(images.map((image) => [image.key, image])).values()]; // Exact copies share their boxes.
  const all = distinct.flatMap((image) => shown(image).map((box) => ({ image, box })));
  return all
    .filter(
      ({ box }) => naming().nameOf(box.label) === name && (kind === "all" || box.confirmed === (kind === "confirmed")),
    )
    .sort((a, b) => odd(b) - odd(a) || a.box.score - b.box.score);
}

/** @param {number} index @param {boolean} on */
function pick(index, on) {
  picked[on ? "add" : "delete"](identity(onPage[index]));
  changed();
}

/** @param {Target} target @param {number} index */
function card(target, index) {
  const { image, box } = target;
  const [[x, y], half] = [
    centre(box.xyxy),
    (MARGIN * Math.max(box.xyxy[2] - box.xyxy[0], box.xyxy[3] - box.xyxy[1])) / 2,
  ];
  /** @param {MouseEvent} event */
  function toggle({ shiftKey }) {
    const on = shiftKey || !picked.has(identity(target));
    for (let i = Math.min(index, shiftKey ? anchor : index); i <= Math.max(index, shiftKey ? anchor : index); i++)
      pick(i, on);
    anchor = index;
    return on;
  }
  const attributes = {
    class: "card",
    title: `${image.name}. Double-click to open it.`,
    pointerdown: (/** @type {PointerEvent} */ event) => {
      if (!event.button) sweeping = toggle(event);
    },
    pointerenter: (/** @type {PointerEvent} */ event) => sweeping !== null && event.buttons && pick(index, sweeping),
    click: (/** @type {MouseEvent} */ event) => event.detail === 0 && toggle(event), // By the keyboard.
    dblclick: () => openCrop(target),
  };
  const picture = image.width ? excerpt(image, [x - half, y - half, x + half, y + half], [shape(box)]) : element("svg");
  return element("button", attributes, picture, element("small", {}, box.confirmed ? "✓" : box.score.toFixed(2)));
}

/** Open a crop's image with its box selected. @param {Target | undefined} target */
export function openCrop(target = pickedCrops()[0]) {
  if (!target) return;
  open(target.image);
  select([target.box.id]);
}

let editsSeen = -1;

onChange(() => {
  if (state.screen !== "crops") return;
  const [name, kind] = [classChoice(), field("crops-kind").value];
  const isOther = listedFor !== `${kind} ${name}`;
  if (isOther || editsSeen !== edits.revision) {
    [listed, listedFor, editsSeen, anchor] = [list(name, kind), `${kind} ${name}`, edits.revision, 0];
    picked.clear();
    if (isOther) pages.number = 0;
  }
  onPage = pages.of(listed);
  anchor = Math.min(anchor, onPage.length - 1);
  const sizes = onPage.map(({ image }) => image.width);
  refill(byId("crops-cards"), [listedFor, editsSeen, onPage.map(identity), sizes], () => {
    for (const image of new Set(onPage.map((one) => one.image))) if (!image.width) read(image).catch(() => {});
    return onPage.map(card);
  });
  for (const [i, one] of [...byId("crops-cards").children].entries())
    one.ariaPressed = String(picked.has(identity(onPage[i])));
  byId("crops-hint").textContent =
    `${counted(listed.length, "box", "boxes")}, oddest first. Click or drag over the wrong ones.`;
  [byId("crops-hint").hidden, byId("crops-selection").hidden] = [picked.size > 0, picked.size === 0];
  byId("crops-count").textContent = counted(picked.size, "box", "boxes");
  offerClasses("crops-classes", pickedCrops);
});

field("crops-class").onchange = field("crops-kind").onchange = changed;
addEventListener("pointerup", () => {
  sweeping = null;
});
