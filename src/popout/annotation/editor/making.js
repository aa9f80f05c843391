// Making a box: from its corners, or from a click that the model outlines.

import { add, chosenName, reshape, usualSide } from "./boxes.js";
import { nameBoxes } from "./classes.js";
import { byId, toast } from "./dom.js";
import { holds } from "./geometry.js";
import { post } from "./server.js";
import { facts, selection, shown, state } from "./state.js";
import { drawOverlay, overlay, placeOf, view } from "./view.js";

/** Add a box, and ask for its name if there is no class yet. @param {Xyxy} xyxy */
export function make(xyxy, image = state.image) {
  const isFirst = chosenName() === null;
  const id = add(xyxy, image);
  const targets = shown(image).flatMap((box) => (box.id === id ? [{ image, box }] : []));
  if (isFirst && image === state.image) nameBoxes(targets, placeOf(xyxy));
  return id;
}

/** The click that is being outlined, if any. Finishing an image waits for it. @type {Promise<void>} */
export let outlining = Promise.resolve();

/** Have the object at a point of the image outlined. @param {Point} point */
export function outlineAt(point) {
  const { image } = state;
  if (!holds([0, 0, image.width, image.height], point)) return;
  if (!facts.live) return toast("Drag to draw a box. Outlining by a click needs popout label.");
  const { clientWidth, clientHeight } = byId("stage");
  const asked = {
    x: point[0],
    y: point[1],
    shown: Math.max(clientWidth, clientHeight) / view.scale,
    usual: usualSide(),
  };
  overlay.waiting = point;
  drawOverlay();
  outlining = outlining.then(async () => {
    try {
      /** @type {Outline[]} */ const choices = await post(`images/${image.index}/outline`, asked);
      if (choices.length) state.outline = { id: make(choices[0].xyxy, image), choices, at: 0 };
      else toast("No object was found there. Drag to draw its box.");
    } catch (error) {
      toast(/** @type {Error} */ (error).message);
    }
    if (overlay.waiting === point) overlay.waiting = null;
    drawOverlay();
  });
}

/** Return whether the selected box came from a click that may have meant something else. */
export const hasOtherOutline = () =>
  state.selected.size === 1 &&
  !!state.outline &&
  state.selected.has(state.outline.id) &&
  state.outline.choices.length > 1;

/** Give the selected box the next of the outlines that its click may have meant. */
export function otherOutline() {
  if (!state.outline || !hasOtherOutline()) return;
  state.outline.at = (state.outline.at + 1) % state.outline.choices.length;
  reshape(selection(), [state.outline.choices[state.outline.at].xyxy]);
}
