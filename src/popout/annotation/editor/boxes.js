// What the user can do to boxes. Each edit names its box by identity.

import { EARLIEST } from "./edits.js";
import { area, fitted } from "./geometry.js";
import { commit } from "./history.js";
import { OBJECT } from "./naming.js";
import { keep } from "./outbox.js";
import { edits, naming, select, shown, state } from "./state.js";

/** The identities of drawn boxes start with this. Those of suggestions are hexadecimal. */
export const DRAWN = "u";

/** Return the edit that confirms a box, with some `changes`. @param {Target} target @param {Partial<BoxEdit>} changes */
function edited({ image, box }, changes = {}) {
  const old = box.confirmed ? edits.boxes.get(image.key)?.get(box.id) : undefined;
  /** @type {BoxEdit} */
  const edit = {
    kind: "box",
    image: image.name,
    key: image.key,
    id: box.id,
    label: box.label,
    xyxy: box.xyxy,
    yes: true,
    at: 0,
  };
  return { ...edit, new: old?.new, origin: old?.origin, ...changes };
}

/** Return the edit that moves or deletes a box, so that nothing is suggested in its old place. @param {Target} target @param {Partial<BoxEdit>} changes */
function displaced(target, changes) {
  const edit = edited(target, changes);
  return { ...edit, origin: edit.yes ? (edit.origin ?? target.box.xyxy) : target.box.xyxy };
}

/** @param {Target[]} targets */
export const confirm = (targets) => commit(targets.filter(({ box }) => !box.confirmed).map((one) => edited(one)));

/** @param {Target[]} targets */
export const remove = (targets) => commit(targets.map((one) => displaced(one, { yes: false })));

/** Give boxes new corners. @param {Target[]} targets @param {Xyxy[]} places */
export function reshape(targets, places, series = "") {
  commit(
    targets.map((one, i) => displaced(one, { xyxy: fitted(places[i], one.image), new: true })),
    series,
  );
}

/** Record the classes' order, which gives their colours and keys, and return the label for `name`. @param {string} name */
export function enrol(name) {
  const names = naming();
  const label = names.labelFor(name);
  const missing = [...new Set([...names.labels, label])].filter((one) => !edits.names.has(one));
  if (missing.length)
    keep(missing.map((one) => ({ kind: "name", label: one, name: one === label ? name : one, at: EARLIEST })));
  return label;
}

/** Give boxes the class with this name, which new boxes then get too. @param {Target[]} targets @param {string} name */
export function rename(targets, name) {
  const label = enrol(name);
  /** @param {Target} target */
  const differs = ({ box }) => naming().given(box.label) !== name;
  const changing = targets.filter((one) => differs(one) || !one.box.confirmed);
  state.label = label;
  commit(changing.map((one) => edited(one, differs(one) ? { label, new: true } : {})));
  select(state.selected, state.justMade);
}

/** Return the name that a new box would get, or null if there is no class yet. */
export function chosenName() {
  const names = naming();
  const name = state.label && names.given(state.label);
  return name && names.names.includes(name) ? name : (names.names[0] ?? null);
}

/** Add a box of the chosen class, or an unnamed one. It is saved at once, and can be named afterwards. @param {Xyxy} xyxy */
export function add(xyxy, image = state.image) {
  const id = DRAWN + [...crypto.getRandomValues(new Uint32Array(2))].map((part) => part.toString(36)).join("");
  const box = { id, label: enrol(chosenName() ?? OBJECT), xyxy: fitted(xyxy, image), score: 1, confirmed: true };
  commit([edited({ image, box }, { new: true })]);
  if (image === state.image) select([id], true);
  return id;
}

/** Confirm every box in an image's picture and mark it as complete, or open it again. @param {Picture} image @param {boolean} done */
export function setFinished(image, done) {
  const suggested = done ? shown(image).filter((box) => !box.confirmed) : [];
  commit([
    ...suggested.map((box) => edited({ image, box })),
    { kind: "finished", image: image.name, key: image.key, done, at: 0 },
  ]);
}

/** Return the median side of the chosen class's boxes on the open image, or 0 if it has none. */
export function usualSide() {
  const name = chosenName();
  const areas = shown(state.image)
    .filter((box) => naming().given(box.label) === name)
    .map((box) => area(box.xyxy));
  return Math.sqrt(areas.sort((a, b) => a - b)[areas.length >> 1] ?? 0);
}
