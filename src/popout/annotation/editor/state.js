// Everything that the page knows, and the boxes that follow from it.

import { byId } from "./dom.js";
import { Edits, unsettled } from "./edits.js";
import { Naming } from "./naming.js";

/** @type {{facts: Facts, images: ImageRow[]}} */
const data = JSON.parse(byId("data").textContent ?? "");
export const facts = data.facts;
export const edits = new Edits();
for (const edit of [...facts.applied, ...facts.given]) edits.put(edit);

/** @param {ImageRow} row @param {number} index @returns {Picture} */
function fromRow([name, key, original, width, height, rows], index) {
  const boxes = rows?.map(([x0, y0, x1, y1, score, label, confirmed, id]) => {
    return { id, label, xyxy: /** @type {Xyxy} */ ([x0, y0, x1, y1]), score, confirmed };
  });
  const oddness = Object.fromEntries(rows?.flatMap((row) => (row[8] === null ? [] : [[row[7], row[8]]])) ?? []);
  const suggestions = boxes?.filter((box) => !box.confirmed) ?? null;
  return { index, name, key: key ?? "", original, width: width ?? 0, height: height ?? 0, suggestions, oddness };
}

export const images = data.images.map(fromRow);

export const state = {
  /** @type {"editor" | "overview" | "crops"} */ screen: "editor",
  image: images[0],
  /** The identities of the open image's selected boxes. @type {Set<string>} */ selected: new Set(),
  /** Whether the selection is only the box that was just made. */ justMade: false,
  /** The label that new boxes get. @type {string | null} */ label: null,
  /** @type {"edit" | "draw" | "select" | "pan"} */ tool: "edit",
  /** Whether the pointer is down on the picture. */ dragging: false,
  /** A threshold whose slider is being moved. @type {{name: string, value: number} | null} */ sliding: null,
  /** What the last click may have meant. @type {{id: string, choices: Outline[], at: number} | null} */ outline: null,
  /** The images that the overview's filter has chosen to go through. @type {Picture[] | null} */ queue: null,
  /** @type {Status | undefined} */ status: facts.status,
  /** It grows whenever an image's row changes. */ rows: 0,
};

/** Newer suggestions for the open image, which wait while the user has hold of the present ones. @type {Picture | null} */
let waiting = null;

/** Take over what the server says of an image. @param {ImageRow} row @param {number} index */
export function updateImage(row, index) {
  const [old, fresh] = [images[index], fromRow(row, index)];
  if (old.key === fresh.key) {
    Object.assign(fresh, { oddness: old.oddness }, fresh.width ? {} : { width: old.width, height: old.height });
    fresh.suggestions ??= old.suggestions;
  }
  if (old === state.image && holdsSuggestions()) waiting = fresh;
  else Object.assign(old, fresh);
  state.rows += 1;
  changed();
}

const holdsSuggestions = () => state.dragging || selection().some(({ box }) => !box.confirmed);

/** @type {{version: string, naming: Naming} | undefined} */
let named;

/** Return the present classes. */
export function naming() {
  const version = `${edits.revision} ${state.label}`;
  if (named?.version !== version) named = { version, naming: new Naming(edits, facts, state.label) };
  return named.naming;
}

/** @param {string} name */
export const thresholdOf = (name) => (state.sliding?.name === name ? state.sliding.value : naming().threshold(name));

/** Return the boxes in an image's picture. All but the unnamed ones are what an export would hold. @param {Picture} image */
export function shown(image) {
  const names = naming();
  /** @param {string} label */
  const nameOf = (label) => names.nameOf(label);
  const edited = edits.on(image.key);
  /** @type {Box[]} */
  const boxes = edited
    .filter((box) => box.yes && names.given(box.label))
    .map(({ id, label, xyxy }) => ({ id, label, xyxy, score: 1, confirmed: true }));
  if (edits.isFinished(image.key) || !image.suggestions) return boxes;
  const wanted = image.suggestions.filter((box) => nameOf(box.label));
  const left = unsettled(
    wanted,
    edited.filter((box) => !box.yes || nameOf(box.label)),
    nameOf,
  );
  return [...boxes, ...left.filter((box) => box.score >= thresholdOf(nameOf(box.label) ?? ""))];
}

/** Return the open image's selected boxes. @returns {Target[]} */
export function selection() {
  const { image, selected } = state;
  return selected.size ? shown(image).flatMap((box) => (selected.has(box.id) ? [{ image, box }] : [])) : [];
}

/** @param {Iterable<string>} ids */
export function select(ids, justMade = false) {
  Object.assign(state, { selected: new Set(ids), justMade });
  changed();
}

/** @type {(() => void)[]} */
const listeners = [];
let due = false;

/** Have a function draw its part of the page after every change. @param {() => void} listener */
export const onChange = (listener) => listeners.push(listener);

/** Draw the page again, once for all the changes that the present event makes. */
export function changed() {
  if (due) return;
  due = true;
  queueMicrotask(() => {
    due = false;
    if (waiting && (waiting.index !== state.image.index || !holdsSuggestions())) {
      Object.assign(images[waiting.index], waiting);
      [waiting, state.rows] = [null, state.rows + 1];
    }
    for (const listener of listeners) listener();
  });
}
