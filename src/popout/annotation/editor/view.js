// The open image with its boxes, and the zoom. Screen points count from the stage's top left corner.

import { byId, element, rectangle, refill } from "./dom.js";
import { area, centre, clamp, intersection } from "./geometry.js";
import { pictureAddress, thumbnailAddress } from "./server.js";
import { facts, naming, onChange, selection, shown, state } from "./state.js";

const MAX_SCALE = 40;
const MAX_TAGS = 40; // With more boxes than this, only the one under the pointer shows its name.
const MAX_HIDDEN = 0.2; // A name is left out if it would hide more than this share of a box.
const MAX_HANDLED = 1; // Boxes can be resized one at a time.
const stage = byId("stage");

/** Screen pixels for one of the image's, and where the image's corner lies. */
export const view = { scale: 1, x: 0, y: 0, fits: true };

/** What a gesture shows before it is done. */
export const overlay = {
  /** The selected boxes' new corners. @type {Xyxy[] | null} */ places: null,
  /** @type {{xyxy: Xyxy, kind: "draft" | "marquee"} | null} */ band: null,
  /** @type {Box | undefined} */ hovered: undefined,
  /** Where the pointer is, for the cross hairs. @type {Point | null} */ pointer: null,
  /** A click that is being outlined. @type {Point | null} */ waiting: null,
};

/** The boxes in the picture, and those of them that are selected. @type {{all: Box[], selected: Box[]}} */
export const drawn = { all: [], selected: [] };

/** @param {Point} point @returns {Point} */
export const toImage = ([x, y]) => [(x - view.x) / view.scale, (y - view.y) / view.scale];
/** @param {Point} point @returns {Point} */
const toScreen = ([x, y]) => [view.x + x * view.scale, view.y + y * view.scale];
/** @param {Xyxy} box @returns {Xyxy} */
export const boxToScreen = ([x0, y0, x1, y1]) => [...toScreen([x0, y0]), ...toScreen([x1, y1])];
/** @returns {Point} */
export const middle = () => [stage.clientWidth / 2, stage.clientHeight / 2];

const fittingScale = () =>
  Math.min((stage.clientWidth - 24) / state.image.width, (stage.clientHeight - 24) / state.image.height);

export function fit() {
  if (!state.image.width || !stage.clientWidth) return;
  view.scale = Math.min(fittingScale(), MAX_SCALE);
  centreOn([state.image.width / 2, state.image.height / 2]);
  view.fits = true;
}

/** @param {Point} point */
function centreOn([x, y]) {
  Object.assign(view, { x: middle()[0] - x * view.scale, y: middle()[1] - y * view.scale });
  pan(0, 0);
}

/** Move the image, but never so far that it leaves the middle of the stage. @param {number} dx @param {number} dy */
export function pan(dx, dy) {
  const [x, y] = middle();
  view.x = clamp(view.x + dx, x - state.image.width * view.scale, x);
  view.y = clamp(view.y + dy, y - state.image.height * view.scale, y);
  view.fits = false;
  const transform = `translate(${view.x}px, ${view.y}px) scale(${view.scale})`;
  const { width, height } = state.image;
  Object.assign(byId("pictures").style, { transform, width: `${width}px`, height: `${height}px` });
  byId("pictures").classList.toggle("pixels", view.scale > 6);
  byId("world").setAttribute("transform", `translate(${view.x} ${view.y}) scale(${view.scale})`);
  byId("world").style.setProperty("--pixel", `${1 / view.scale}px`);
  byId("zoom").textContent = `${Math.round(100 * view.scale)}%`;
  thinTags();
  drawOverlay();
}

/** Zoom, and keep a point of the screen where it is. @param {number} factor @param {Point} at */
export function zoom(factor, at = middle()) {
  const [x, y] = toImage(at);
  view.scale = clamp(view.scale * factor, Math.min(fittingScale(), 1) / 2, MAX_SCALE);
  Object.assign(view, { x: at[0] - x * view.scale, y: at[1] - y * view.scale });
  pan(0, 0);
}

/** Pan to a box if it is out of sight. @param {Xyxy} xyxy */
export function reveal(xyxy) {
  const [x, y] = toScreen(centre(xyxy));
  if (x < 0 || y < 0 || x > stage.clientWidth || y > stage.clientHeight) centreOn(centre(xyxy));
}

/** Return where a box lies in the window. @param {Xyxy} xyxy */
export function placeOf(xyxy) {
  const [[x0, y0, x1, y1], { left, top }] = [boxToScreen(xyxy), stage.getBoundingClientRect()];
  return new DOMRect(left + x0, top + y0, x1 - x0, y1 - y0);
}

/** Return a box's shape, for the editor and the overview. @param {Box} box */
export function shape(box) {
  const name = naming().nameOf(box.label);
  const kind = name ? (box.confirmed ? "confirmed" : "suggested") : "unnamed";
  return rectangle(box.xyxy, {
    class: kind,
    stroke: naming().colour(name),
    "data-id": box.id,
    "data-name": name ?? "",
  });
}

/** @param {Box} box @param {number} x @param {number} y */
function tag(box, x, y) {
  const names = naming();
  const name = names.nameOf(box.label);
  const text = name
    ? `${name.slice(0, 30)}${box.confirmed ? "" : ` ${box.score.toFixed(2)}`}`
    : "no name: not exported";
  return element("text", { x, y, dx: "0.1em", dy: "-0.3em", fill: names.colour(name), "data-id": box.id }, text);
}

/** Hide the names that would cover a small object or each other. The pointer, or more zoom, shows them again. */
function thinTags() {
  const tags = [...byId("boxes").querySelectorAll("text")];
  if (!tags.length) return;
  /** @param {Element} part @returns {Xyxy} */
  const place = (part) => {
    const { left, top, right, bottom } = part.getBoundingClientRect();
    return [left, top, right, bottom];
  };
  const boxes = [...byId("boxes").querySelectorAll("rect")].map((box) => ({ id: box.dataset.id, xyxy: place(box) }));
  /** @type {Xyxy[]} */ const kept = [];
  for (const [i, own] of tags.map(place).entries()) {
    const others = boxes.filter(({ id }) => id !== tags[i].dataset.id);
    const hides = others.some(({ xyxy }) => intersection(own, xyxy) > MAX_HIDDEN * area(xyxy));
    const fits = !hides && !kept.some((other) => intersection(own, other) > 0);
    if (fits) kept.push(own);
    tags[i].style.visibility = fits ? "" : "hidden";
  }
}

/** Return the eight handles of a box on the screen, with the corners' indices that each one moves. @param {Xyxy} xyxy */
export function handles(xyxy) {
  const [x0, y0, x1, y1] = boxToScreen(xyxy);
  const columns = /** @type {const} */ ([
    [x0, [0], "w"],
    [(x0 + x1) / 2, [], ""],
    [x1, [2], "e"],
  ]);
  const rows = /** @type {const} */ ([
    [y0, [1], "n"],
    [(y0 + y1) / 2, [], ""],
    [y1, [3], "s"],
  ]);
  const all = rows.flatMap(([y, vertical, row]) =>
    columns.map(([x, horizontal, column]) => ({
      x,
      y,
      moves: [...horizontal, ...vertical],
      cursor: `${row}${column}-resize`,
    })),
  );
  return all.filter(({ moves }) => moves.length >= (Math.min(x1 - x0, y1 - y0) < 28 ? 2 : 1));
}

/** Draw what moves with the pointer. It has a layer of its own, so a drag costs the same among any number of boxes. */
export function drawOverlay() {
  /** @type {HTMLElement[]} */ const parts = [];
  const { places, band, hovered, pointer, waiting } = overlay;
  if (pointer) {
    parts.push(element("line", { x1: pointer[0], x2: pointer[0], y2: "100%" }));
    parts.push(element("line", { y1: pointer[1], y2: pointer[1], x2: "100%" }));
  }
  const outline =
    state.outline && state.selected.has(state.outline.id) && !places && state.outline.choices[state.outline.at];
  if (outline) parts.push(element("polygon", { points: outline.polygon.map(toScreen).join(" ") }));
  const lit =
    hovered && !state.selected.has(hovered.id) && drawn.all.some(({ id }) => id === hovered.id) ? [hovered] : [];
  for (const [i, box] of [...drawn.selected, ...lit].entries()) {
    const [isSelected, xyxy] = [i < drawn.selected.length, places?.[i] ?? box.xyxy];
    const [screen, colour] = [boxToScreen(xyxy), naming().colour(naming().nameOf(box.label))];
    parts.push(
      rectangle(screen, {
        class: `${isSelected ? "selected" : "hovered"} ${box.confirmed ? "" : "suggested"}`,
        stroke: colour,
        color: colour,
      }),
    );
    if (!isSelected || drawn.selected.length <= MAX_TAGS) parts.push(tag(box, screen[0], screen[1]));
    if (!isSelected || drawn.selected.length > MAX_HANDLED) continue;
    for (const { x, y } of handles(xyxy)) parts.push(rectangle([x - 4, y - 4, x + 4, y + 4], { class: "handle" }));
  }
  if (band) parts.push(rectangle(boxToScreen(band.xyxy), { class: band.kind }));
  if (waiting) {
    const [x, y] = toScreen(waiting);
    parts.push(rectangle([x - 7, y - 7, x + 7, y + 7], { class: "waiting", rx: "7" }));
  }
  byId("overlay").replaceChildren(...parts);
}

/** @param {Picture} image */
function layers(image) {
  // Without a server, the original may have moved, or be of a kind that browsers can't show. Its thumbnail stands in.
  const addresses = [...(facts.live ? [] : [thumbnailAddress(image)]), pictureAddress(image)];
  return addresses.map((src) =>
    element("img", { src, alt: "", draggable: "false", error: ({ target }) => target.remove() }),
  );
}

let onStage = "";

onChange(() => {
  const { image } = state;
  if (state.screen !== "editor") return;
  const identity = `${image.index} ${image.key} ${image.width}`;
  refill(byId("pictures"), identity, () => (image.width ? layers(image) : []));
  if (identity !== onStage) fit();
  onStage = identity;
  Object.assign(drawn, { all: image.width ? shown(image) : [], selected: selection().map(({ box }) => box) });
  const looks = drawn.all.map((box) => [box, naming().nameOf(box.label), naming().colour(naming().nameOf(box.label))]);
  refill(byId("boxes"), [looks, [...state.selected]], () => {
    const others = drawn.all.filter((box) => !state.selected.has(box.id));
    const tags = drawn.all.length <= MAX_TAGS ? others.map((box) => tag(box, box.xyxy[0], box.xyxy[1])) : [];
    const shapes = drawn.all.map(shape);
    for (const [i, { id }] of drawn.all.entries()) shapes[i].classList.toggle("lifted", state.selected.has(id));
    return [...shapes, ...tags];
  });
  thinTags();
  drawOverlay();
});

new ResizeObserver(() => (view.fits ? fit() : pan(0, 0))).observe(stage);
