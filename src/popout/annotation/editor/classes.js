// Naming boxes, and renaming, merging and deleting classes.

import { chosenName, enrol, rename } from "./boxes.js";
import { ask, byId, counted, element, field, refill, toast } from "./dom.js";
import { clamp } from "./geometry.js";
import { commit } from "./history.js";
import { OBJECT } from "./naming.js";
import { edits, naming, thresholdOf } from "./state.js";

/** What is to be done with the name that is being typed. @type {{use: (name: string) => unknown, but: string | null} | null} */
let typing = null;

/**
 * Open the empty name field beside a place on the screen.
 * @param {string} title @param {DOMRect} near @param {(name: string) => unknown} use @param {string | null} but A name not to offer.
 */
function askName(title, near, use, but = null) {
  const form = byId("namer");
  typing = { use, but };
  byId("namer-title").textContent = title;
  field("name").value = "";
  offerNames();
  form.hidden = false;
  const below = near.bottom + 8 + form.offsetHeight < innerHeight;
  form.style.left = `${clamp(near.left, 8, innerWidth - form.offsetWidth - 8)}px`;
  form.style.top = `${Math.max(8, below ? near.bottom + 8 : near.top - form.offsetHeight - 8)}px`;
  field("name").focus();
}

function offerNames() {
  const typed = field("name").value.trim().toLowerCase();
  const names = naming().names.filter((name) => name !== typing?.but && name.toLowerCase().includes(typed));
  byId("namer-choices").replaceChildren(...names.map((name) => chip(name, () => submitName(name))));
}

export const isTyping = () => typing !== null;

export function closeName() {
  typing = null;
  field("name").blur();
  byId("namer").hidden = true;
}

/** Use the name in the field, if there is one, after querying one that is nearly an existing name. */
export async function submitName(typed = field("name").value) {
  const [asked, name] = [typing, typed.normalize("NFC").trim().replace(/\s+/g, " ")];
  closeName();
  if (!asked || !name) return;
  if (name === OBJECT && naming().hasUnnamed)
    return toast("“object” stands for a box with no name. Choose another name.");
  const near = naming().nearly(name, asked.but);
  const answer = near
    ? await ask(`“${name}” is nearly the same as “${near}”.`, [`Use “${near}”`, `Keep “${name}”`])
    : 1;
  if (answer >= 0) await asked.use(near && answer === 0 ? near : name);
}

/** Ask for the class of some boxes. With none, it is the class of the next ones. @param {Target[]} targets @param {DOMRect} near */
export function nameBoxes(targets, near) {
  const title =
    targets.length > 1 ? `Name these ${targets.length} boxes` : targets.length ? "What is this?" : "New class";
  // A box may have been moved while its name was typed.
  /** @param {Target} target */
  const current = ({ image, box }) => {
    const edit = edits.on(image.key).find((one) => one.id === box.id);
    return edit && !edit.yes ? [] : [{ image, box: { ...box, xyxy: edit?.xyxy ?? box.xyxy } }];
  };
  askName(title, near, (name) => rename(targets.flatMap(current), name));
}

/** @param {string} old @param {string | null} name @returns {Edit[]} */
function renaming(old, name) {
  enrol(old);
  return naming()
    .labelsOf(old)
    .map((label) => ({ kind: "name", label, name, at: 0 }));
}

/** Ask for a class's new name. An existing name merges the two classes. @param {string} old @param {DOMRect} near */
export function renameClass(old, near) {
  /** @param {string} name */
  async function use(name) {
    if (name === old) return;
    if (!naming().names.includes(name)) {
      const threshold = edits.thresholds.get(old)?.threshold ?? null;
      commit([...renaming(old, name), { kind: "threshold", name, threshold, at: 0 }]);
    } else if ((await ask(`Make every “${old}” a “${name}”?`, ["Merge the classes"])) === 0)
      commit(renaming(old, name));
  }
  askName(`Rename “${old}”, or choose a class to merge it into`, near, use, old);
}

/** @param {string} name */
export async function deleteClass(name) {
  const boxes = counted(naming().confirmedCount(name), "confirmed box", "confirmed boxes");
  if (
    (await ask(`Delete “${name}”, with its ${boxes} and its suggestions? Undo brings them back.`, [
      "Delete the class",
    ])) === 0
  ) {
    commit(renaming(name, null));
  }
}

/** @param {string} name @param {number | null} threshold */
export const setThreshold = (name, threshold) =>
  commit([{ kind: "threshold", name, threshold, at: 0 }], `threshold ${name}`);

/** Move the chosen class's threshold. @param {number} by */
export function stepThreshold(by) {
  const name = chosenName() ?? OBJECT;
  setThreshold(name, Math.round(100 * clamp(thresholdOf(name) + by, 0.05, 1)) / 100);
}

/** Make a button in a class's colour. @param {string} name @param {() => unknown} click */
function chip(name, click) {
  return element(
    "button",
    { type: "button", class: "chip", style: `--colour: ${naming().colour(name)}`, title: name, click },
    name,
  );
}

/** Fill an element with a button for each class, which gives it to some boxes. @param {string} id @param {() => Target[]} targets */
export function offerClasses(id, targets) {
  const { names } = naming();
  const signature = names.map((name) => [name, naming().colour(name)]);
  refill(byId(id), signature, () => names.map((name) => chip(name, () => rename(targets(), name))));
}

byId("namer").onsubmit = (event) => {
  event.preventDefault();
  submitName();
};
byId("namer-cancel").onclick = closeName;
field("name").oninput = offerNames;
// A click elsewhere keeps what was typed. The Finish button does that itself, since it must wait for any question.
addEventListener(
  "pointerdown",
  ({ target }) => typing && target instanceof Element && !target.closest("#namer, #finish") && submitName(),
  true,
);
