// The overview: counts for the whole folder, and its images by class and state.

import { byId, counted, element, field, refill } from "./dom.js";
import { choice, excerpt, Pages } from "./grids.js";
import { open } from "./navigation.js";
import { read } from "./server.js";
import { changed, edits, images, naming, onChange, shown, state } from "./state.js";
import { shape } from "./view.js";

const REDRAW_MS = 1000; // While only the suggestions change, the overview is drawn this often at most.
export const pages = new Pages("overview", 48);
/** The images whose size the server has been asked for. @type {Set<Picture>} */ const asked = new Set();

/** @typedef {{image: Picture, boxes: Box[], finished: boolean}} Row */
/** @type {Record<string, [string, (row: Row) => boolean]>} */
const STATES = {
  all: ["All images", () => true],
  unfinished: ["Not finished", ({ finished }) => !finished],
  started: ["Started", ({ image, finished }) => !finished && edits.on(image.key).length > 0],
  finished: ["Finished", ({ finished }) => finished],
  empty: ["No boxes", ({ image, boxes, finished }) => !boxes.length && (finished || image.suggestions !== null)],
  unsearched: ["Not searched yet", ({ image, finished }) => !finished && image.suggestions === null],
};

/** @param {Row[]} rows */
function drawCounts(rows) {
  const names = naming();
  /** @type {Map<string | null, number[]>} */
  const counts = new Map([...names.exported].map((name) => [name, [0, 0, 0]]));
  for (const { boxes } of rows) {
    const seen = new Set();
    for (const box of boxes) {
      const count = counts.get(names.nameOf(box.label));
      if (!count) continue;
      count[box.confirmed ? 0 : 1] += 1;
      if (!seen.has(count)) count[2] += 1;
      seen.add(count);
    }
  }
  const ordered = [...new Set([...names.names, ...counts.keys()])].filter((name) => counts.has(name));
  byId("counts").replaceChildren(
    ...ordered.map((name) => {
      const cells = (counts.get(name) ?? []).map((count) => element("td", {}, count.toLocaleString("en")));
      return element("tr", {}, element("th", { style: `color: ${names.colour(name)}` }, name ?? ""), ...cells);
    }),
  );
}

/** @param {Row} row @param {() => void} click */
function card({ image, boxes, finished }, click) {
  const picture = image.width ? excerpt(image, [0, 0, image.width, image.height], boxes.map(shape)) : element("svg");
  const unknown = state.status?.unreadable.includes(image.index) ? "can't be read" : "not searched";
  const count = boxes.length || finished || image.suggestions ? counted(boxes.length, "box", "boxes") : unknown;
  const caption = [element("span", {}, image.name), element("small", {}, finished ? `✓ ${count}` : count)];
  return element(
    "button",
    { class: finished ? "card finished" : "card", title: image.name, click },
    picture,
    element("p", {}, ...caption),
  );
}

/** The images that pass the filter, or null if there is none. @type {Picture[] | null} */
let chosen = null;

function draw() {
  const rows = images.map((image) => ({ image, boxes: shown(image), finished: edits.isFinished(image.key) }));
  const states = Object.entries(STATES).map(([value, [text, test]]) => [
    value,
    `${text} (${rows.filter(test).length})`,
  ]);
  const wanted = choice("overview-state", states);
  const name = choice("overview-class", [["", "Any class"], ...naming().names.map((one) => [one, one])]);
  const text = field("overview-name").value.toLowerCase();
  const passing = rows
    .filter(STATES[wanted][1])
    .filter(({ image }) => image.name.toLowerCase().includes(text))
    .filter(({ boxes }) => !name || boxes.some((box) => naming().nameOf(box.label) === name));
  chosen = wanted !== "all" || name || text ? passing.map(({ image }) => image) : null;
  drawCounts(rows);
  const page = pages.of(passing);
  for (const { image } of page.filter((row) => !row.image.width && !asked.has(row.image))) {
    asked.add(image);
    read(image).catch(() => {});
  }
  const signature = [
    edits.revision,
    state.status?.unreadable,
    page.map(({ image, boxes }) => [image.index, image.width, !image.suggestions, boxes]),
  ];
  refill(byId("overview-cards"), signature, () =>
    page.map((row) =>
      card(row, () => {
        state.queue = chosen;
        open(row.image);
      }),
    ),
  );
}

let [drawnFor, timer] = ["", 0];

onChange(() => {
  const filters = ["state", "class", "name"].map((name) => field(`overview-${name}`).value);
  const asking = JSON.stringify([state.screen, edits.revision, pages.number, filters]);
  if (state.screen === "overview" && asking !== drawnFor) draw();
  else if (state.screen === "overview") {
    if (timer) return;
    timer = setTimeout(
      () => {
        timer = 0;
        if (state.screen === "overview") draw();
      },
      Math.min(REDRAW_MS, 50 + images.length / 10),
    );
  }
  drawnFor = asking;
});

for (const name of ["state", "class", "name"]) {
  field(`overview-${name}`)[name === "name" ? "oninput" : "onchange"] = () => {
    pages.number = 0;
    changed();
  };
}
