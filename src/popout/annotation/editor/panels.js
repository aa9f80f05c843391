// The bars around the picture: the classes, the progress, and what the model is doing.

import { chosenName, DRAWN, enrol } from "./boxes.js";
import { deleteClass, offerClasses, renameClass, setThreshold } from "./classes.js";
import { byId, counted, element, field, refill } from "./dom.js";
import { EARLIEST } from "./edits.js";
import { canRedo, canUndo } from "./history.js";
import { hasOtherOutline } from "./making.js";
import { OBJECT } from "./naming.js";
import { savingStatus } from "./outbox.js";
import { changed, edits, facts, images, naming, select, selection, shown, state, thresholdOf } from "./state.js";

const RECENT_IMAGES = 5;

/** @param {string} name @param {number} index */
function classRow(name, index) {
  function choose() {
    state.label = name === OBJECT && naming().hasUnnamed ? null : enrol(name);
    select([]);
  }
  const slider = element("input", {
    type: "range",
    min: 0.05,
    max: 1,
    step: 0.01,
    "aria-label": `Threshold of ${name}`,
    title: "Suggestions that score less are hidden, and are not exported",
    input: ({ target }) => {
      state.sliding = { name, value: Number(target.value) };
      changed();
    },
    change: ({ target }) => {
      state.sliding = null;
      setThreshold(name, Number(target.value));
    },
    pointerup: ({ target }) => setTimeout(() => target.blur()),
  });
  /** @param {string} text @param {string} title @param {(event: any) => unknown} click */
  const small = (text, title, click) => element("button", { class: "icon", title, "aria-label": title, click }, text);
  return element(
    "li",
    { style: `--colour: ${naming().colour(name)}`, "data-name": name },
    element(
      "button",
      { class: "choose", title: name, click: choose },
      element("kbd", {}, index < 9 ? `${index + 1}` : ""),
      element("span", {}, name),
    ),
    element("span", { class: "count", title: "On this image · confirmed on all images" }),
    small("✎", `Rename or merge ${name}`, ({ target }) => renameClass(name, target.getBoundingClientRect())),
    small("✕", `Delete ${name}`, () => deleteClass(name)),
    slider,
    element("output"),
    small("↺", `Reset the threshold of ${name}`, () => setThreshold(name, null)),
  );
}

/** @param {Box[]} boxes Those of the open image. */
function drawClasses(boxes) {
  const all = naming();
  const names = all.names.length || !boxes.length ? all.names : [OBJECT];
  refill(
    byId("classes"),
    names.map((name) => [name, all.colour(name)]),
    () => names.map(classRow),
  );
  for (const [i, row] of [...byId("classes").children].entries()) {
    const [, count, , , slider, output] = row.children;
    const here = boxes.filter((box) => all.given(box.label) === names[i]).length;
    row.classList.toggle("chosen", names[i] === chosenName());
    count.textContent = `${here} · ${all.confirmedCount(names[i])}`;
    /** @type {HTMLInputElement} */ (slider).value = output.textContent = thresholdOf(names[i]).toFixed(2);
  }
}

/** Say how much of the last few finished images the model had right. */
function quality() {
  const finished = [...edits.finishes.values()].filter(({ done, at }) => done && at > EARLIEST);
  const recent = finished.sort((a, b) => b.at - a.at).slice(0, RECENT_IMAGES);
  const boxes = recent.flatMap(({ key }) => edits.on(key)).filter((box) => naming().nameOf(box.label));
  const kept = boxes.filter((box) => box.yes);
  const [right, wrong] = [kept.filter((box) => !box.new), boxes.filter((box) => !box.yes && !box.id.startsWith(DRAWN))];
  if (!recent.length) return "Finish an image to see how good the suggestions are.";
  const where = recent.length > 1 ? `the last ${recent.length} images` : "the last image";
  const share = kept.length ? ` (${Math.round((100 * right.length) / kept.length)}%)` : "";
  const needed = `${right.length} of ${counted(kept.length, "box", "boxes")}${share} needed no change`;
  return `On ${where}, ${needed}, and you deleted ${counted(wrong.length, "suggestion")}.`;
}

/** @param {Box[]} boxes */
function hint(boxes) {
  const how = facts.live ? "Drag a box around an object, or click it" : "Drag a box around an object";
  const suggested = boxes.filter((box) => !box.confirmed).length;
  if (state.status?.unreadable.includes(state.image.index)) return "This file can't be read. Skip it.";
  if (edits.isFinished(state.image.key)) return "This image is finished. No suggestion will change it, but you can.";
  if (!naming().names.length)
    return boxes.length ? "Select a box and name it, or drag a new one." : `${how}, and name it.`;
  if (!suggested) return `${how}. Finish the image when every object has a box.`;
  return `${counted(suggested, "dashed box is a suggestion", "dashed boxes are suggestions")}. Mend what is wrong, and finish.`;
}

function drawHeader() {
  const finished = images.reduce((count, image) => count + Number(edits.isFinished(image.key)), 0);
  byId("progress-text").textContent = `${finished.toLocaleString("en")} of ${counted(images.length, "image")} finished`;
  byId("progress").setAttribute("value", String(finished / images.length));
  const { text, level } = savingStatus();
  Object.assign(byId("saving"), { textContent: text, className: level, title: text });
  [field("undo").disabled, field("redo").disabled] = [!canUndo(), !canRedo()];
  for (const screen of ["editor", "overview", "crops"])
    byId(`show-${screen}`).ariaPressed = String(screen === state.screen);
}

function drawModel() {
  byId("quality").textContent = quality();
  const { status } = state;
  if (!status) return;
  const trained = status.learnt ? `Trained on ${counted(status.learnt, "finished image")}.` : "";
  byId("activity").textContent = status.activity.replace(/(?<=\w)$/, "…");
  byId("trained").textContent = status.training ? "Training on your finished images…" : trained;
  byId("searching").hidden = !status.searching;
  byId("searching").textContent = status.activity === "Loading the model" ? "Loading the model…" : "Looking for more…";
  byId("problems").hidden = !status.problems.length;
  byId("problem-count").textContent = counted(status.problems.length, "problem");
  refill(byId("problem-list"), status.problems, () => status.problems.map((text) => element("li", {}, text)));
}

export function drawPanels() {
  drawHeader();
  if (state.screen !== "editor") return;
  const [{ image }, targets] = [state, selection()];
  const [boxes, finished] = [shown(image), edits.isFinished(image.key)];
  drawClasses(boxes);
  drawModel();
  for (const tool of ["edit", "draw", "select", "pan"]) byId(`tool-${tool}`).ariaPressed = String(tool === state.tool);
  const place = state.queue?.indexOf(image) ?? -1;
  byId("file").textContent = image.name + (place < 0 ? "" : ` (${place + 1} of the ${state.queue?.length} chosen)`);
  byId("reopen").hidden = !finished;
  byId("finish-text").textContent = finished ? "Next image" : "Finish image";
  byId("stage").classList.toggle("finished", finished);
  Object.assign(byId("hint"), { textContent: hint(boxes), hidden: targets.length > 0 });
  byId("selection").hidden = !targets.length;
  byId("selection-count").textContent = counted(targets.length, "box", "boxes");
  byId("confirm").hidden = targets.every(({ box }) => box.confirmed);
  byId("other-outline").hidden = !hasOtherOutline();
  offerClasses("selection-classes", selection);
}
