// Names and labels are users' text: they reach the page through textContent and values only.
const PAGE = 48; // cards in the document at a time
const EMPTY_EVERY = 8; // one card in this many shows an image with no box
const $ = (id) => document.getElementById(id);
const { facts, images: rows } = JSON.parse($("data").textContent);
const images = rows.map(([name, key, original, width, height, boxes]) => {
  const image = { name, key, original, width, height };
  image.boxes = boxes.map(([x0, y0, x1, y1, score, number, confirmed]) => (
    { image, xyxy: [x0, y0, x1, y1], score, label: facts.names[number], confirmed }
  ));
  return image;
});
const certainty = (box) => Math.abs(box.score - 0.5) + box.confirmed;
const boxes = images.flatMap((image) => image.boxes).sort((a, b) => certainty(a) - certainty(b));
const empty = images
  .filter((image) => !image.boxes.some((box) => box.score >= facts.threshold))
  .sort((a, b) => (a.key < b.key ? -1 : 1))
  .map((image) => ({ image }));

// Corrections outlive the tab in the browser's storage, until a run has applied them.
const STORE = `popout-answers ${location.pathname}`;
const identity = (correction) => JSON.stringify([correction.key, correction.label, correction.xyxy, correction.yes]);
const applied = new Set(facts.applied.map(identity));
let corrections = [];
let unsaved = false;
function restore() {
  try {
    corrections = JSON.parse(localStorage.getItem(STORE) ?? "[]").filter((correction) => !applied.has(identity(correction)));
  } catch {} // storage is switched off
}
// Touched before Chromium has registered the page, the storage stays empty and drops every write. Any reply to a
// request of the page's own, such as this one, shows that it has.
await Promise.allSettled([navigator.locks?.query()]);
restore();
let cards = [];
let at = 0;
let draft = null; // a box that is being drawn or named

const on = (correction, image, xyxy) => correction.key === image.key && String(correction.xyxy) === String(xyxy);
const correctionOf = (card) => corrections.findLast((c) => on(c, card.image, card.xyxy) && (c.new || c.label === card.label));

function element(tag, attributes, ...children) {
  const svg = ["svg", "image", "rect"].includes(tag);
  const made = svg ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

function rectangle([x0, y0, x1, y1], kind) {
  return element("rect", { x: x0, y: y0, width: x1 - x0, height: y1 - y0, class: kind });
}

function picture(card, large) {
  const { key, original, width, height } = card.image;
  const correction = correctionOf(card);
  const layers = [`${facts.thumbnails}/${key}.jpg`, ...(large ? [original] : [])].map((href) => {
    const layer = element("image", { href, width, height, preserveAspectRatio: "none" });
    layer.onerror = () => layer.remove(); // the original has moved, or is of a kind that browsers can't show
    return layer;
  });
  const others = large ? card.image.boxes.filter((box) => box !== card && box.score >= facts.threshold) : [];
  const added = corrections.filter((c) => c.key === key && c.new);
  const kind = correction ? (correction.yes ? "yes" : "no") : "asked";
  // A small box would be lost in a thumbnail, so the card shows its surroundings only.
  const [x0, y0, x1, y1] = card.xyxy && !large ? card.xyxy : [0, 0, width, height];
  const [w, h] = [width, height].map((side) => Math.min(side, Math.max(4 * (x1 - x0), 4 * (y1 - y0), side / 4)));
  const start = (from, to, side, room) => Math.max(0, Math.min((from + to - side) / 2, room - side));
  return element(
    "svg",
    { viewBox: [start(x0, x1, w, width), start(y0, y1, h, height), w, h].join(" ") },
    ...layers,
    ...others.map((box) => rectangle(box.xyxy, "")),
    ...added.map((c) => rectangle(c.xyxy, "yes")),
    ...(card.xyxy ? [rectangle(card.xyxy, kind)] : []),
  );
}

function caption(card) {
  const correction = correctionOf(card);
  if (!card.xyxy) return "no box";
  if (correction) return `${correction.yes ? "✓" : "✗"} ${correction.label}`;
  return card.confirmed ? `${card.label}, confirmed` : `${card.label} ${card.score.toFixed(2)}`;
}

function show(place = at) {
  at = Math.max(0, Math.min(place, cards.length - 1));
  draft = null;
  const card = cards[at];
  const first = at - (at % PAGE);
  $("count").textContent = `${card ? at + 1 : 0} of ${cards.length}; corrections: ${corrections.length}`;
  $("question").textContent = !card ? "Nothing fits these filters." : card.xyxy ? `Is this box right for “${card.label}”?` : "No box here. Is anything missing?";
  $("file").textContent = card ? card.image.name : "";
  $("stage").replaceChildren(...(card ? [picture(card, true)] : []));
  $("names").replaceChildren(...[...new Set([...facts.names, ...corrections.map((c) => c.label)])].map((name) => new Option(name)));
  $("cards").replaceChildren(...cards.slice(first, first + PAGE).map((one, i) => {
    const figure = element("figure", { class: one === card ? "current" : "" }, picture(one), element("figcaption", {}, caption(one)));
    figure.onclick = () => show(first + i);
    return figure;
  }));
  document.querySelector(".current")?.scrollIntoView({ block: "nearest" });
}

function filter() {
  const choice = $("class").selectedIndex; // all, no box, and then each class
  const [least, most] = [$("least").value || 0, $("most").value || 1].map(Number);
  const fitting = boxes.filter((box) => least <= box.score && box.score <= most && (!choice || box.label === facts.names[choice - 2]));
  const mixed = choice || least > 0 || most < 1 ? [] : empty;
  cards = choice === 1 ? empty : fitting.flatMap((box, i) => [box].concat(mixed[(i + 1) / (EMPTY_EVERY - 1) - 1] ?? []));
  cards = cards.concat(mixed.slice(Math.floor(fitting.length / (EMPTY_EVERY - 1))));
  show(0);
}

function keep(changed) {
  corrections = changed;
  unsaved = true;
  try {
    localStorage.setItem(STORE, JSON.stringify(corrections));
  } catch {} // then only the warning on leaving guards them
}

function record(image, xyxy, label, yes, isNew) {
  const others = corrections.filter((c) => !(on(c, image, xyxy) && (c.new || c.label === label)));
  keep([...others, { image: image.name, key: image.key, label, xyxy, yes, new: isNew }]);
}

function judge(yes) {
  const card = cards[at];
  if (card?.xyxy) record(card.image, card.xyxy, card.label, yes, false);
  show(at + 1);
}

function undo() {
  const last = corrections.at(-1);
  keep(corrections.slice(0, -1));
  const place = last ? cards.findIndex((card) => on(last, card.image, card.xyxy)) : -1;
  show(place < 0 ? at : place);
}

function askName() {
  $("name").value ||= cards[at]?.label ?? facts.names[0] ?? "";
  $("name").focus();
  $("name").select();
}

function name() {
  const [card, label] = [cards[at], $("name").value.trim()];
  if (!label || !(draft ?? card?.xyxy)) return;
  record(card.image, draft ?? card.xyxy, label, true, Boolean(draft) || label !== card.label);
  $("name").blur();
  show(draft ? at : at + 1);
}

function save() {
  const file = new Blob([JSON.stringify({ format: "popout-answers", version: 1, answers: corrections })], { type: "application/json" });
  element("a", { href: URL.createObjectURL(file), download: "answers.json" }).click();
  unsaved = false;
}

$("stage").onpointerdown = (down) => {
  if (!cards[at] || down.button) return;
  down.preventDefault();
  show();
  const [svg, { width, height }] = [$("stage").firstChild, cards[at].image];
  const place = (event) => {
    const { x, y } = new DOMPoint(event.clientX, event.clientY).matrixTransform(svg.getScreenCTM().inverse());
    return [Math.max(0, Math.min(x, width)), Math.max(0, Math.min(y, height))].map(Math.round);
  };
  const [x, y] = place(down);
  let outline = svg.appendChild(rectangle([x, y, x, y], ""));
  $("stage").setPointerCapture(down.pointerId);
  $("stage").onpointermove = (move) => {
    const [u, v] = place(move);
    draft = [Math.min(x, u), Math.min(y, v), Math.max(x, u), Math.max(y, v)];
    outline.remove();
    outline = svg.appendChild(rectangle(draft, "yes"));
  };
  $("stage").onpointerup = () => {
    $("stage").onpointermove = $("stage").onpointerup = null;
    if (!draft || draft[2] - draft[0] < 3 || draft[3] - draft[1] < 3) return show();
    $("question").textContent = "Name the new box and press Enter, or press Escape.";
    askName();
  };
};

const step = (by) => () => show(at + by);
const KEYS = {
  y: () => judge(true), n: () => judge(false), u: undo, s: save, enter: askName, escape: step(0),
  arrowright: step(1), arrowdown: step(1), arrowleft: step(-1), arrowup: step(-1), pagedown: step(PAGE), pageup: step(-PAGE),
};
document.onkeydown = (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  const typing = event.target.matches("input, select");
  if (typing && event.key === "Enter" && event.target === $("name")) return name();
  if (typing && ["Enter", "Escape"].includes(event.key)) {
    event.target.blur();
    return show();
  }
  const action = typing ? null : KEYS[event.key.toLowerCase()];
  if (!action) return;
  event.preventDefault();
  action();
};
window.onstorage = () => { // another tab has changed them, and this one must not overwrite that
  restore();
  show();
};
window.onbeforeunload = (event) => (unsaved && corrections.length ? event.preventDefault() : undefined);
for (const [id, key] of [["yes", "y"], ["no", "n"], ["undo", "u"], ["save", "s"]]) $(id).onclick = KEYS[key];
$("class").append(...["everything", "images with no box", ...facts.names].map((text) => new Option(text)));
$("class").onchange = () => {
  $("class").blur();
  filter();
};
$("least").oninput = $("most").oninput = filter;
filter();
