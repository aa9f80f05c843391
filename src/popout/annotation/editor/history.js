// Making edits, and undoing them. An undo is one more edit, which puts back the state before.

import { toast } from "./dom.js";
import { sameState, subject } from "./edits.js";
import { keep } from "./outbox.js";
import { edits, state } from "./state.js";

/** @typedef {{before: Edit[], after: Edit[], image: Picture, series: string}} Step */
/** @type {Step[]} */ const done = [];
/** @type {Step[]} */ const undone = [];

/** Give edits a time that is later than any known one, even if this machine's clock is behind. @param {Edit[]} action */
function stamp(action) {
  const at = Math.max(Date.now(), edits.latest + 1);
  // A finished image holds the boxes that were confirmed with it, so those that it has already are confirmed again.
  const again = action.flatMap((edit) => (edit.kind === "finished" && edit.done ? edits.on(edit.key) : []));
  const all = [...again.filter((box) => box.yes), ...action];
  keep([...new Map(all.map((edit) => [subject(edit), { ...edit, at }])).values()]);
}

/** Return the edit that takes `edit` back. @param {Edit} edit @returns {Edit} */
function opposite(edit) {
  const present = edits.present(edit);
  if (edit.kind === "box") return edits.on(edit.key).find((box) => box === present) ?? { ...edit, withdrawn: true };
  if (present) return present;
  if (edit.kind === "finished") return { ...edit, done: false };
  return edit.kind === "name" ? { ...edit, name: edit.label } : { ...edit, threshold: null };
}

/**
 * Make one action's edits. Actions that follow each other with the same `series` are undone together.
 * @param {Edit[]} action
 */
export function commit(action, series = "") {
  if (!action.length) return;
  const last = done.at(-1);
  if (series && last?.series === series && !undone.length) last.after = action;
  else done.push({ before: action.map(opposite), after: action, image: state.image, series });
  undone.length = 0;
  stamp(action);
}

/** @param {Step[]} from @param {Step[]} to */
function travel(from, to) {
  const step = from.pop();
  if (!step) return undefined;
  // What another tab has changed since is left as it is.
  const ours = step.before.filter((_, i) => sameState(edits.present(step.after[i]) ?? step.after[i], step.after[i]));
  if (ours.length < step.before.length) toast("Another tab has changed some of this since, and that stays.");
  if (ours.length) stamp(ours);
  to.push({ ...step, before: step.after, after: step.before, series: "" });
  return step.after.some((edit) => "key" in edit && edit.key === step.image.key) ? step.image : undefined;
}

/** Undo the last action, and return its image if it was about one. */
export const undo = () => travel(done, undone);
export const redo = () => travel(undone, done);
export const canUndo = () => done.length > 0;
export const canRedo = () => undone.length > 0;
