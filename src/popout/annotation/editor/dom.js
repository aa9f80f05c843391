// Building the page. Names are users' text, so they reach it only as text nodes and attribute values.

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
/** @param {string} id */
export const field = (id) => /** @type {HTMLInputElement} */ (byId(id));
/** @param {string} id */
export const dialog = (id) => /** @type {HTMLDialogElement} */ (byId(id));

const SVG_TAGS = new Set(["svg", "image", "rect", "text", "polygon", "line"]);

/**
 * Make an element. An attribute whose value is a function listens for that event.
 * @param {string} tag
 * @param {Record<string, string | number | ((event: any) => unknown)>} attributes
 * @param {(Node | string)[]} children
 */
export function element(tag, attributes = {}, ...children) {
  const svg = SVG_TAGS.has(tag);
  const made = svg ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") made.addEventListener(name, value);
    else made.setAttribute(name, String(value));
  }
  made.append(...children);
  return /** @type {HTMLElement} */ (made);
}

/** @param {Xyxy} xyxy @param {Record<string, string>} attributes */
export const rectangle = ([x0, y0, x1, y1], attributes) =>
  element("rect", { x: x0, y: y0, width: x1 - x0, height: y1 - y0, ...attributes });

/** @param {number} count @param {string} one @param {string} many */
export const counted = (count, one, many = `${one}s`) => `${count.toLocaleString("en")} ${count === 1 ? one : many}`;

/** @type {WeakMap<Element, string>} */
const contents = new WeakMap();

/**
 * Build an element's children again only if `signature` has changed, so that focus and drags survive.
 * @param {Element} parent @param {unknown} signature @param {() => (Node | string)[]} build
 */
export function refill(parent, signature, build) {
  const text = JSON.stringify(signature);
  if (contents.get(parent) === text) return;
  contents.set(parent, text);
  const focused = [...parent.children].indexOf(/** @type {Element} */ (document.activeElement));
  parent.replaceChildren(...build());
  if (focused >= 0) /** @type {HTMLElement | undefined} */ (parent.children[focused] ?? parent.lastChild)?.focus();
}

let toastTimer = 0;

/** Show a message for a few seconds. @param {string} text */
export function toast(text) {
  byId("toast").textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => byId("toast").replaceChildren(), 3000 + 40 * text.length);
}

/**
 * Ask a question, and give the index of the chosen answer, or -1 if the user cancels.
 * @param {string} question @param {string[]} answers
 * @returns {Promise<number>}
 */
export function ask(question, answers) {
  const box = dialog("question");
  byId("question-text").textContent = question;
  const buttons = answers.map((text, i) => element("button", { value: i, class: i ? "" : "primary" }, text));
  byId("question-answers").replaceChildren(...buttons, element("button", { value: -1 }, "Cancel"));
  box.returnValue = "-1";
  box.showModal();
  return new Promise((resolve) =>
    box.addEventListener("close", () => resolve(Number(box.returnValue || -1)), { once: true }),
  );
}
