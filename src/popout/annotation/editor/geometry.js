// Boxes and points, in pixels of the image.

/** @param {Xyxy} box */
export const area = ([x0, y0, x1, y1]) => (x1 - x0) * (y1 - y0);

/** @param {Xyxy} a @param {Xyxy} b */
export const intersection = (a, b) =>
  Math.max(0, Math.min(a[2], b[2]) - Math.max(a[0], b[0])) * Math.max(0, Math.min(a[3], b[3]) - Math.max(a[1], b[1]));

/** @param {Xyxy} a @param {Xyxy} b */
export const iou = (a, b) => intersection(a, b) / (area(a) + area(b) - intersection(a, b));

/** @param {number} value @param {number} low @param {number} high */
export const clamp = (value, low, high) => Math.max(low, Math.min(value, high));

/** @param {Xyxy} box @param {Point} point @param {number} slack */
export const holds = ([x0, y0, x1, y1], [x, y], slack = 0) =>
  x0 - slack <= x && x <= x1 + slack && y0 - slack <= y && y <= y1 + slack;

/** @param {Xyxy} box @returns {Point} */
export const centre = ([x0, y0, x1, y1]) => [(x0 + x1) / 2, (y0 + y1) / 2];

/** Put corners in order. @param {Xyxy} box @returns {Xyxy} */
export const ordered = ([x0, y0, x1, y1]) => [Math.min(x0, x1), Math.min(y0, y1), Math.max(x0, x1), Math.max(y0, y1)];

/**
 * Return a box as it can be stored: inside the image, at least a pixel each way, and with two decimals.
 * @param {Xyxy} box @param {Picture} image @returns {Xyxy}
 */
export function fitted(box, { width, height }) {
  const [x0, y0, x1, y1] = ordered(box);
  const [left, top] = [clamp(x0, 0, width - 1), clamp(y0, 0, height - 1)];
  const corners = [left, top, clamp(x1, left + 1, width), clamp(y1, top + 1, height)];
  return /** @type {Xyxy} */ (corners.map((value) => Math.round(100 * value) / 100));
}

/**
 * Move boxes together, and stop them all where the first one meets the image's edge.
 * @param {Xyxy[]} boxes @param {Point} by @param {Picture} image @returns {Xyxy[]}
 */
export function shifted(boxes, [dx, dy], { width, height }) {
  for (const [x0, y0, x1, y1] of boxes) [dx, dy] = [clamp(dx, -x0, width - x1), clamp(dy, -y0, height - y1)];
  return boxes.map(([x0, y0, x1, y1]) => [x0 + dx, y0 + dy, x1 + dx, y1 + dy]);
}
