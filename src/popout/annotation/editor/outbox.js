// The edits that popout doesn't have yet. The browser's storage keeps them until it does, each under a key of its
// own, so that tabs don't overwrite each other. One that comes back from there never beats a later edit.

import { counted, element, toast } from "./dom.js";
import { subject } from "./edits.js";
import { pause, post, Refusal } from "./server.js";
import { changed, edits, facts, images } from "./state.js";

const JOB = JSON.stringify([facts.identity, facts.live ? "" : location.pathname]);
const [PREFIX, SAVED_AT] = [`popout edit ${JOB} `, `popout saved ${JOB}`];

/** @type {Map<string, Edit>} */ const pending = new Map();
/** The actions that wait for the server, oldest first. @type {Edit[][]} */ const queue = [];
/** Without a server: the time of the latest edit that has gone into a file. */ let savedAt = 0;
let [trouble, storageWorks] = ["", true];

/** Run something on the browser's storage, which may be switched off or full. @param {(storage: Storage) => void} use */
function inStorage(use) {
  try {
    use(localStorage);
  } catch {
    storageWorks = false;
  }
}

/** Take up the edits that an earlier visit left. */
export async function restore() {
  // Touched before Chromium has registered the page, the storage stays empty and drops every write. Any reply to a
  // request of the page's own, such as this one, shows that it has.
  await Promise.allSettled([navigator.locks?.query()]);
  const keys = new Set(images.map((image) => image.key));
  /** @type {Edit[]} */ const left = [];
  inStorage((storage) => {
    savedAt = Number(storage.getItem(SAVED_AT));
    for (const name of Object.keys(storage).filter((name) => name.startsWith(PREFIX))) {
      /** @type {Edit} */ const edit = JSON.parse(storage[name]);
      const imageHasLeft = "key" in edit && !keys.has(edit.key) && edit.at <= savedAt;
      if (imageHasLeft || (edits.present(edit)?.at ?? 0) >= edit.at) storage.removeItem(name);
      else left.push(edit);
    }
  });
  if (left.length) keep(left.sort((a, b) => a.at - b.at));
  if (!facts.live) addEventListener("storage", fromOtherTab);
  addEventListener("beforeunload", (event) => unsaved() && event.preventDefault());
}

/** @param {StorageEvent} event */
function fromOtherTab({ key, newValue }) {
  if (key === SAVED_AT) savedAt = Number(newValue);
  if (key?.startsWith(PREFIX) && newValue) {
    const edit = JSON.parse(newValue);
    edits.put(edit);
    if (edits.present(edit) === edit) pending.set(subject(edit), edit);
  }
  changed();
}

/** Apply one action's edits, and see that they reach the disk. @param {Edit[]} action */
export function keep(action) {
  for (const edit of action) {
    edits.put(edit);
    pending.set(subject(edit), edit);
    inStorage((storage) => storage.setItem(PREFIX + subject(edit), JSON.stringify(edit)));
  }
  if (facts.live && queue.push(action) === 1) send();
  changed();
}

async function send() {
  while (queue.length) {
    try {
      await post("edits", queue[0]);
      trouble = "";
    } catch (error) {
      trouble = /** @type {Error} */ (error).message;
      changed();
      if (!(error instanceof Refusal)) {
        await pause();
        continue;
      }
      toast(`An edit was refused: ${trouble}. Reload the page to see what is saved.`);
    }
    for (const edit of queue.shift() ?? []) {
      if (pending.get(subject(edit)) !== edit) continue;
      pending.delete(subject(edit));
      inStorage((storage) => storage.removeItem(PREFIX + subject(edit)));
    }
    changed();
  }
}

const unsaved = () => [...pending.values()].filter((edit) => facts.live || edit.at > savedAt).length;

/** Say whether everything is saved. @returns {{text: string, level: "saved" | "waiting" | "failed"}} */
export function savingStatus() {
  if (trouble) return { text: `Not saved: ${trouble}`, level: "failed" };
  if (facts.live) return queue.length ? { text: "Saving…", level: "waiting" } : { text: "Saved", level: "saved" };
  if (!unsaved()) return { text: pending.size ? "Saved to a file" : "No changes", level: "saved" };
  const text = `${counted(unsaved(), "change")} to save`;
  return storageWorks
    ? { text, level: "waiting" }
    : { text: `${text}, which this browser can't keep`, level: "failed" };
}

/** Without a server: download the edits, for `popout annotate --review`. */
export function saveFile() {
  const answers = JSON.stringify({ format: "popout-answers", version: 2, answers: [...pending.values()] });
  const href = URL.createObjectURL(new Blob([answers], { type: "application/json" }));
  element("a", { href, download: "answers.json" }).click();
  savedAt = edits.latest;
  inStorage((storage) => storage.setItem(SAVED_AT, String(savedAt)));
  toast("Now run: popout annotate FOLDER --out DIR --review answers.json");
  changed();
}
