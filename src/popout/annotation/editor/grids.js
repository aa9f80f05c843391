// What the overview and the grid of crops share: pages of cards, and a list of the classes.

import { byId, element, field, refill } from "./dom.js";
import { clamp } from "./geometry.js";
import { pictureAddress, thumbnailAddress } from "./server.js";
import { changed } from "./state.js";

const THUMBNAIL_SIDE = 480;
const SHARP_PIXELS = 90; // A part of a thumbnail that is smaller than this is shown from the original.

export class Pages {
  number = 0;
  #count = 1;

  /** @param {string} name The screen, whose name its controls' ids start with. @param {number} size Cards on a page. */
  constructor(name, size) {
    this.name = name;
    this.size = size;
    byId(`${name}-earlier`).onclick = () => this.turn(-1);
    byId(`${name}-later`).onclick = () => this.turn(1);
  }

  /** @param {number} by */
  turn(by) {
    this.number = clamp(this.number + by, 0, this.#count - 1);
    byId(`${this.name}-cards`).scrollTop = 0;
    changed();
  }

  /** Return the items of the present page, and show its number. @template T @param {T[]} items */
  of(items) {
    this.#count = Math.max(1, Math.ceil(items.length / this.size));
    this.number = Math.min(this.number, this.#count - 1);
    byId(`${this.name}-page`).textContent = `Page ${this.number + 1} of ${this.#count}`;
    field(`${this.name}-earlier`).disabled = this.number === 0;
    field(`${this.name}-later`).disabled = this.number === this.#count - 1;
    return items.slice(this.number * this.size, (this.number + 1) * this.size);
  }
}

/** Fill a list with choices of a value and a text, and return the chosen value. @param {string} id @param {string[][]} choices */
export function choice(id, choices) {
  const [list, before] = [field(id), field(id).value];
  refill(list, choices, () => choices.map(([value, text]) => new Option(text, value, false, value === before)));
  return list.value;
}

/** Make a picture of a window of an image, with shapes on it. @param {Picture} image @param {Xyxy} window @param {Node[]} shapes */
export function excerpt(image, [x0, y0, x1, y1], shapes) {
  const { width, height } = image;
  const isSharp = (Math.max(x1 - x0, y1 - y0) * THUMBNAIL_SIDE) / Math.max(width, height) >= SHARP_PIXELS;
  const layers = [thumbnailAddress(image), ...(isSharp ? [] : [pictureAddress(image)])].map((href) =>
    element("image", { href, width, height, preserveAspectRatio: "none", error: ({ target }) => target.remove() }),
  );
  return element("svg", { viewBox: `${x0} ${y0} ${x1 - x0} ${y1 - y0}` }, ...layers, ...shapes);
}

/** Move the focus among a grid's cards. @param {string} name @param {Point} by Columns and rows. */
export function moveFocus(name, [dx, dy]) {
  const cards = /** @type {HTMLElement[]} */ ([...byId(`${name}-cards`).children]);
  const at = cards.indexOf(/** @type {HTMLElement} */ (document.activeElement));
  const columns = cards.filter((card) => card.offsetTop === cards[0].offsetTop).length;
  cards[at < 0 ? 0 : clamp(at + dx + dy * columns, 0, cards.length - 1)]?.focus();
}
