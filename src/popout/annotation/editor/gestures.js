// What the pointer does on the picture.

import { reshape } from "./boxes.js";
import { byId } from "./dom.js";
import { area, centre, clamp, holds, ordered, shifted } from "./geometry.js";
import { make, outlineAt } from "./making.js";
import { changed, select, selection, state } from "./state.js";
import { drawn, drawOverlay, handles, overlay, pan, toImage, view, zoom } from "./view.js";

const CLICK_PIXELS = 4; // A pointer that moves less than this on the screen has clicked.
const GRIP_PIXELS = 7;
const DOUBLE_CLICK_MS = 400;
const stage = byId("stage");

/** @typedef {{move?: (to: Point) => void, drop?: (to: Point) => void, click?: () => void}} Gesture */
/** @type {(Gesture & {start: Point, moved: boolean}) | null} */ let gesture = null;
let lastOutline = { time: -Infinity, at: [0, 0] };

/** Whether the space bar is held, which makes a drag pan. */
export const spaceBar = { held: false };

/** @param {MouseEvent} event @returns {Point} */
function onStage({ clientX, clientY }) {
  const { left, top } = stage.getBoundingClientRect();
  return [clientX - left, clientY - top];
}

/** @param {Point} point @returns {Point} */
function inImage(point) {
  const [x, y] = toImage(point);
  return [clamp(x, 0, state.image.width), clamp(y, 0, state.image.height)];
}

/** Return the smallest box at a point of the screen. @param {Point} point @param {Box[]} boxes */
function boxAt(point, boxes = drawn.all) {
  const under = boxes.filter((box) => holds(box.xyxy, toImage(point), 2 / view.scale));
  return under.sort((a, b) => area(a.xyxy) - area(b.xyxy))[0];
}

/** Return the selected box's handle at a point of the screen. @param {Point} point */
function handleAt([x, y]) {
  const [box, ...others] = drawn.selected;
  if (!box || others.length) return undefined;
  // Inside a small box the handles give way, so that it can still be moved.
  const side = Math.min(box.xyxy[2] - box.xyxy[0], box.xyxy[3] - box.xyxy[1]) * view.scale;
  const grip = holds(box.xyxy, toImage([x, y])) ? Math.min(GRIP_PIXELS, side / 4) : GRIP_PIXELS;
  return handles(box.xyxy).find((handle) => Math.max(Math.abs(handle.x - x), Math.abs(handle.y - y)) <= grip);
}

/** @param {Point} start @returns {Gesture} */
function panning(start) {
  let last = start;
  return {
    move(to) {
      pan(to[0] - last[0], to[1] - last[1]);
      last = to;
    },
  };
}

/** @param {Point} start @param {"draft" | "marquee"} kind @param {(xyxy: Xyxy) => void} use @returns {Gesture} */
function spanning(start, kind, use) {
  const corner = inImage(start);
  /** @param {Point} to */
  const spanned = (to) => ordered([...corner, ...inImage(to)]);
  return {
    move(to) {
      overlay.band = { xyxy: spanned(to), kind };
    },
    drop: (to) => use(spanned(to)),
  };
}

/** @param {(to: Point, boxes: Xyxy[]) => Xyxy[]} placed @returns {Gesture} */
function reshaping(placed) {
  /** @type {Target[] | undefined} */ let targets;
  /** @param {Point} to */
  function places(to) {
    targets ??= selection();
    return placed(
      to,
      targets.map(({ box }) => box.xyxy),
    );
  }
  return {
    move(to) {
      overlay.places = places(to);
    },
    drop(to) {
      state.outline = null;
      const moved = places(to);
      reshape(targets ?? [], moved);
    },
  };
}

/** Select the boxes whose centres lie in a band, or with a click add or drop one. @param {Point} start @param {boolean} adds */
function selecting(start, adds) {
  const [kept, box] = [new Set(adds ? state.selected : []), boxAt(start)];
  /** @param {Xyxy} band */
  const use = (band) =>
    select([...kept, ...drawn.all.filter((one) => holds(band, centre(one.xyxy))).map(({ id }) => id)]);
  function click() {
    if (box && !kept.delete(box.id)) kept.add(box.id);
    select(kept);
  }
  return { ...spanning(start, "marquee", use), click };
}

/** @param {Point} start @returns {Gesture} */
function drawing(start) {
  /** @param {Xyxy} xyxy */
  const use = (xyxy) => Math.min(xyxy[2] - xyxy[0], xyxy[3] - xyxy[1]) * view.scale >= 2 && make(xyxy);
  function click() {
    const near = Math.hypot(start[0] - lastOutline.at[0], start[1] - lastOutline.at[1]) < CLICK_PIXELS;
    if (state.tool === "edit" && drawn.selected.length && !state.justMade) select([]);
    else if (!near || performance.now() - lastOutline.time > DOUBLE_CLICK_MS) outlineAt(toImage(start));
    lastOutline = { time: performance.now(), at: start };
  }
  return { ...spanning(start, "draft", use), click };
}

/** Decide what a press begins. @param {PointerEvent} event @param {Point} start @returns {Gesture} */
function begin(event, start) {
  if (event.button || spaceBar.held || state.tool === "pan") return panning(start);
  if (event.shiftKey || state.tool === "select") return selecting(start, event.shiftKey && !state.justMade);
  if (event.ctrlKey || event.metaKey || state.tool === "draw") return drawing(start);
  const [handle, from] = [handleAt(start), toImage(start)];
  /** @param {Point} to @returns {Point} */
  const by = (to) => [toImage(to)[0] - from[0], toImage(to)[1] - from[1]];
  if (handle) {
    const limits = [state.image.width, state.image.height];
    return reshaping((to, boxes) =>
      boxes.map(([...xyxy]) => {
        for (const i of handle.moves) xyxy[i] = clamp(xyxy[i] + by(to)[i % 2], 0, limits[i % 2]);
        return ordered(xyxy);
      }),
    );
  }
  const box = boxAt(start);
  if (!box) return drawing(start);
  if (!boxAt(start, state.justMade ? [] : drawn.selected)) select([box.id]);
  return { ...reshaping((to, boxes) => shifted(boxes, by(to), state.image)), click: () => select([box.id]) };
}

/** End the present gesture without its effect, and return whether there was one. */
export function cancelGesture() {
  const had = gesture !== null;
  [gesture, state.dragging, overlay.places, overlay.band] = [null, false, null, null];
  changed();
  return had;
}

stage.onpointerdown = (event) => {
  if (gesture || !state.image.width) return;
  event.preventDefault();
  /** @type {HTMLElement | null} */ (document.activeElement)?.blur();
  stage.setPointerCapture(event.pointerId);
  stage.classList.remove("by-keys");
  const start = onStage(event);
  [gesture, state.dragging, overlay.hovered] = [{ ...begin(event, start), start, moved: false }, true, undefined];
};

stage.onpointermove = (event) => {
  const point = onStage(event);
  if (gesture) {
    gesture.moved ||= Math.hypot(point[0] - gesture.start[0], point[1] - gesture.start[1]) >= CLICK_PIXELS;
    if (gesture.moved) gesture.move?.(point);
    overlay.pointer = overlay.band?.kind === "draft" ? point : null;
  } else {
    const tool = spaceBar.held
      ? "pan"
      : event.shiftKey
        ? "select"
        : event.ctrlKey || event.metaKey
          ? "draw"
          : state.tool;
    overlay.hovered = tool === "edit" || tool === "select" ? boxAt(point) : undefined;
    const editing = handleAt(point)?.cursor ?? (overlay.hovered ? "move" : "crosshair");
    stage.style.cursor = { edit: editing, draw: "crosshair", select: "default", pan: "grab" }[tool];
    overlay.pointer = stage.style.cursor === "crosshair" ? point : null;
  }
  drawOverlay();
};

stage.onpointerup = (event) => {
  const ended = gesture;
  cancelGesture();
  if (ended?.moved) ended.drop?.(onStage(event));
  else ended?.click?.();
};

stage.onpointercancel = cancelGesture;
stage.onpointerleave = () => {
  Object.assign(overlay, { pointer: null, hovered: undefined });
  drawOverlay();
};
stage.oncontextmenu = (event) => event.preventDefault();
stage.addEventListener(
  "wheel",
  (event) => {
    event.preventDefault();
    const pixels = event.deltaY * (event.deltaMode ? 30 : 1);
    // A pinch on a touchpad comes as small turns of the wheel with Ctrl held.
    zoom(Math.exp(-clamp(pixels * (event.ctrlKey ? 0.01 : 0.002), -0.4, 0.4)), onStage(event));
  },
  { passive: false },
);
