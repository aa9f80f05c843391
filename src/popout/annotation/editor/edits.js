// The user's edits, merged by the rules of `edits.py`: of two edits of one thing, the later counts.

import { area, intersection, iou } from "./geometry.js";

/** The time of labels that were loaded, so that any edit in the editor is later. */
export const EARLIEST = 1;

/** Return a text that is equal for two edits exactly when they are about one thing. @param {Edit} edit */
export function subject(edit) {
  if (edit.kind === "box") return `box ${edit.key} ${edit.id}`;
  if (edit.kind === "finished") return `finished ${edit.key}`;
  return edit.kind === "name" ? `name ${edit.label}` : `threshold ${edit.name}`;
}

/** Return whether two edits of one thing leave it in the same state. @param {Edit} a @param {Edit} b */
export function sameState(a, b) {
  /** @param {any} edit */
  const state = (edit) => [edit.label, edit.xyxy, edit.yes, !!edit.withdrawn, edit.done, edit.name, edit.threshold];
  return JSON.stringify(state(a)) === JSON.stringify(state(b));
}

export class Edits {
  /** @type {Map<string, Map<string, BoxEdit>>} */ boxes = new Map();
  /** @type {Map<string, FinishEdit>} */ finishes = new Map();
  /** @type {Map<string, NameEdit>} */ names = new Map();
  /** @type {Map<string, ThresholdEdit>} */ thresholds = new Map();
  /** The time of the latest edit. */
  latest = EARLIEST;
  /** It grows with every change. */
  revision = 0;

  /** @param {Edit} edit @returns {[Map<string, any>, string]} */
  #place(edit) {
    if (edit.kind === "finished") return [this.finishes, edit.key];
    if (edit.kind === "name") return [this.names, edit.label];
    if (edit.kind === "threshold") return [this.thresholds, edit.name];
    const boxes = this.boxes.get(edit.key) ?? new Map();
    this.boxes.set(edit.key, boxes);
    return [boxes, edit.id];
  }

  /** Return the edit that counts for the thing that `edit` is about. @param {Edit} edit @returns {Edit | undefined} */
  present(edit) {
    const [table, entry] = this.#place(edit);
    return table.get(entry);
  }

  /** Apply an edit unless the same thing has a later one. @param {Edit} edit */
  put(edit) {
    const [table, entry] = this.#place(edit);
    const old = table.get(entry);
    if (old && (old.at > edit.at || (old.at === edit.at && sameState(old, edit)))) return;
    table.set(entry, edit);
    this.latest = Math.max(this.latest, edit.at);
    this.revision += 1;
  }

  /** @param {string} key */
  isFinished(key) {
    return this.finishes.get(key)?.done ?? false;
  }

  /** Return the confirmed and the deleted boxes that count on an image. @param {string} key */
  on(key) {
    const finish = this.finishes.get(key);
    const since = finish?.done ? finish.at : 0;
    return [...(this.boxes.get(key)?.values() ?? [])].filter((box) => !box.withdrawn && (!box.yes || box.at >= since));
  }
}

/**
 * Return the suggestions that no edit settles, by the rule of `covered` in `feedback.py`.
 * @param {Box[]} suggestions @param {BoxEdit[]} edited @param {(label: string) => string | null} nameOf
 */
export function unsettled(suggestions, edited, nameOf) {
  const [suggested, settled] = [new Set(suggestions.map((box) => box.id)), new Set(edited.map((box) => box.id))];
  const others = edited.filter((box) => !suggested.has(box.id));
  /** @param {BoxEdit} edit @param {Box} box */
  const covers = (edit, { xyxy, label }) =>
    (edit.origin && iou(edit.origin, xyxy) > 0.5) ||
    (edit.yes ? sameObject(edit.xyxy, xyxy) : iou(edit.xyxy, xyxy) > 0.75 && nameOf(edit.label) === nameOf(label));
  return suggestions.filter((box) => !settled.has(box.id) && !others.some((edit) => covers(edit, box)));
}

/** @param {Xyxy} a @param {Xyxy} b */
function sameObject(a, b) {
  const [smaller, larger] = [Math.min(area(a), area(b)), Math.max(area(a), area(b))];
  return iou(a, b) > 0.5 || (intersection(a, b) >= 0.85 * smaller && smaller >= 0.4 * larger);
}
