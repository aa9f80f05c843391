// Every command, with its keys. The buttons in `page.html` name them in `data-command`.

import { confirm, remove, rename, reshape, setFinished, usualSide } from "./boxes.js";
import { closeName, isTyping, nameBoxes, stepThreshold } from "./classes.js";
import { pages as cropPages, openCrop, pickAll, pickedCrops, showCrops } from "./crops.js";
import { byId, dialog } from "./dom.js";
import { shifted } from "./geometry.js";
import { cancelGesture, spaceBar } from "./gestures.js";
import { moveFocus } from "./grids.js";
import { redo, undo } from "./history.js";
import { make, otherOutline, outlineAt } from "./making.js";
import { back, finish, forward, open, show } from "./navigation.js";
import { saveFile } from "./outbox.js";
import { pages as overviewPages } from "./overview.js";
import { changed, edits, facts, naming, select, selection, shown, state } from "./state.js";
import { showExport } from "./tasks.js";
import { fit, middle, pan, placeOf, reveal, toImage, view, zoom } from "./view.js";

/** @type {Record<string, Point>} */
const ARROWS = { arrowleft: [-1, 0], arrowright: [1, 0], arrowup: [0, -1], arrowdown: [0, 1] };

const targets = () => (state.screen === "crops" ? pickedCrops() : state.screen === "editor" ? selection() : []);
const pages = () => (state.screen === "crops" ? cropPages : overviewPages);

/** @param {Picture | undefined} image That of the action that was undone or redone. */
const revisit = (image) => image && state.screen === "editor" && open(image);

/** Select the next or the previous box, from the top down. @param {number} by @param {boolean} adds */
function stepSelection(by, adds) {
  const boxes = shown(state.image).sort((a, b) => a.xyxy[1] - b.xyxy[1] || a.xyxy[0] - b.xyxy[0]);
  const at = boxes.findIndex(({ id }) => id === [...state.selected].at(-1));
  const box = boxes.at((at < 0 ? Math.min(by, 0) : at + by) % boxes.length);
  if (!box) return;
  select([...(adds ? [...state.selected].filter((id) => id !== box.id) : []), box.id]);
  reveal(box.xyxy);
}

/** Move or resize the selection or, with none, pan. A key that is held goes faster. @param {Point} by @param {KeyboardEvent} event */
function nudge([dx, dy], { shiftKey, repeat }) {
  const chosen = selection();
  byId("stage").classList.add("by-keys");
  if (!chosen.length) return pan(-dx * (shiftKey ? 5 : 25), -dy * (shiftKey ? 5 : 25));
  const [step, boxes] = [(repeat ? 6 : 1) * Math.max(1, Math.round(1 / view.scale)), chosen.map(({ box }) => box.xyxy)];
  /** @param {Xyxy} xyxy @returns {Xyxy} */
  const resized = ([x0, y0, x1, y1]) => [x0, y0, Math.max(x1 + dx * step, x0 + 1), Math.max(y1 + dy * step, y0 + 1)];
  const places = shiftKey ? boxes.map(resized) : shifted(boxes, [dx * step, dy * step], state.image);
  state.outline = null;
  reshape(chosen, places, `nudge ${state.image.key} ${chosen.map(({ box }) => box.id).sort()}`);
}

function boxInMiddle() {
  const [[x, y], half] = [toImage(middle()), (usualSide() || 80 / view.scale) / 2];
  make([x - half, y - half, x + half, y + half]);
}

/** @param {Target[]} chosen @param {Element} button */
function askForName(chosen, button) {
  const inPicture = state.screen === "editor" && chosen.length === 1;
  nameBoxes(chosen, inPicture ? placeOf(chosen[0].box.xyxy) : button.getBoundingClientRect());
}

/** @param {typeof state.tool} tool */
const useTool = (tool) => () => {
  state.tool = tool;
  changed();
};

/** @typedef {Record<string, [keys: string[], run: () => unknown]>} Commands */
/** @type {Commands} */
const EVERYWHERE = {
  undo: [["ctrl+z", "u"], () => revisit(undo())],
  redo: [["ctrl+shift+z", "ctrl+y", "shift+u"], () => revisit(redo())],
  editor: [["e"], () => show("editor")],
  overview: [["v"], () => show("overview")],
  crops: [["g"], showCrops],
  save: [["s", "ctrl+s"], facts.live ? showExport : saveFile],
  load: [[], () => dialog("load").showModal()],
  help: [["?"], () => dialog("help").showModal()],
  confirm: [["y"], () => confirm(targets())],
  delete: [["delete", "backspace", "x"], () => remove(targets())],
  name: [["n", "f2"], () => askForName(targets(), byId(state.screen === "crops" ? "crops-selection" : "new-class"))],
};
/** @type {Commands} */
const IN_EDITOR = {
  finish: [["enter"], finish],
  reopen: [["r"], () => edits.isFinished(state.image.key) && setFinished(state.image, false)],
  back: [["a", "pageup"], back],
  skip: [["d", "pagedown"], forward],
  "new-class": [[], () => askForName([], byId("new-class"))],
  "new-box": [["w"], boxInMiddle],
  outline: [["c"], () => outlineAt(toImage(middle()))],
  "other-outline": [["o"], otherOutline],
  "next-box": [["j"], () => stepSelection(1, false)],
  "previous-box": [["k"], () => stepSelection(-1, false)],
  "add-next-box": [["shift+j"], () => stepSelection(1, true)],
  "add-previous-box": [["shift+k"], () => stepSelection(-1, true)],
  "select-all": [["ctrl+a"], () => select(shown(state.image).map(({ id }) => id))],
  deselect: [["escape"], () => select([])],
  "zoom-in": [["+", "="], () => zoom(1.4)],
  "zoom-out": [["-"], () => zoom(1 / 1.4)],
  fit: [["f", "0"], fit],
  hide: [["h"], () => byId("hide").setAttribute("aria-pressed", String(byId("stage").classList.toggle("bare")))],
  lower: [[","], () => stepThreshold(-0.05)],
  raise: [["."], () => stepThreshold(0.05)],
  "tool-edit": [[], useTool("edit")],
  "tool-draw": [[], useTool("draw")],
  "tool-select": [[], useTool("select")],
  "tool-pan": [[], useTool("pan")],
};
/** @type {Commands} */
const IN_GRIDS = {
  earlier: [["pageup"], () => pages().turn(-1)],
  later: [["pagedown"], () => pages().turn(1)],
  "select-all": [["ctrl+a"], () => pickAll(true)],
  deselect: [["escape"], () => pickAll(false)],
  "open-crop": [["o"], () => state.screen === "crops" && openCrop()],
};

const available = () => ({ ...EVERYWHERE, ...(state.screen === "editor" ? IN_EDITOR : IN_GRIDS) });

/** Spell a key press. Shift counts only with letters, since other signs need it on some keyboards. @param {KeyboardEvent} event */
function spelt({ key, ctrlKey, metaKey, shiftKey }) {
  return `${ctrlKey || metaKey ? "ctrl+" : ""}${shiftKey && /^[a-z]$/i.test(key) ? "shift+" : ""}${key.toLowerCase()}`;
}

/** Return what a key press does, if anything. @param {KeyboardEvent} event @returns {(() => unknown) | undefined} */
function actionOf(event) {
  const [key, focused] = [spelt(event), /** @type {HTMLElement} */ (event.target)];
  if (event.altKey || event.isComposing || document.querySelector("dialog[open]")) return undefined;
  if (isTyping()) return key === "escape" ? closeName : undefined;
  if (state.dragging) return key === "escape" ? cancelGesture : () => {}; // No key may cost a box that is being drawn.
  if (focused.matches("input, select") && key === "escape") return () => focused.blur();
  if (focused.matches("[type=search], select") || (focused.matches("input") && key in ARROWS)) return undefined;
  if (focused.matches("button, summary") && ["enter", " "].includes(key)) return undefined;
  if (key in ARROWS)
    return () => (state.screen === "editor" ? nudge(ARROWS[key], event) : moveFocus(state.screen, ARROWS[key]));
  if (key === " ") return () => Object.assign(spaceBar, { held: true });
  if (key === "enter" && event.repeat) return () => {}; // A held key would finish images unseen.
  const name = /^[1-9]$/.test(key) && naming().names[Number(key) - 1];
  if (name) return () => rename(targets(), name);
  return Object.values(available()).find(([keys]) => keys.includes(key))?.[1];
}

/** Make the keys and the buttons work. */
export function listen() {
  addEventListener("keydown", (event) => {
    const action = actionOf(event);
    if (!action) return;
    event.preventDefault();
    action();
  });
  addEventListener("keyup", ({ key }) => key === " " && Object.assign(spaceBar, { held: false }));
  addEventListener("blur", () => Object.assign(spaceBar, { held: false }));
  for (const button of document.querySelectorAll("[data-command]")) {
    button.addEventListener("click", () => available()[button.getAttribute("data-command") ?? ""]?.[1]());
  }
  // A clicked button doesn't take the focus, so Enter goes on finishing images and doesn't press that button again.
  addEventListener("mousedown", (event) => {
    if (!(/** @type {Element} */ (event.target).closest("button"))) return;
    event.preventDefault();
    if (!isTyping()) /** @type {HTMLElement | null} */ (document.activeElement)?.blur();
  });
}
