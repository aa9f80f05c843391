// The dialog that exports the data set and saves the model, and the one that loads labels.

import { byId, counted, dialog, field, toast } from "./dom.js";
import { savingStatus } from "./outbox.js";
import { post, request } from "./server.js";
import { changed, edits, facts, images, onChange, state } from "./state.js";

let announced = state.status?.task.number ?? 0;

export function showExport() {
  const finished = images.filter((image) => edits.isFinished(image.key)).length;
  byId("export-finished-text").textContent = `Only the ${counted(finished, "finished image")}`;
  byId("export-all-text").textContent =
    `All ${counted(images.length, "image")}, with the suggestions on the ${images.length - finished} unfinished`;
  dialog("export").showModal();
}

/** @param {string} address @param {unknown} [body] */
async function begin(address, body) {
  try {
    // The server must have every edit that the page shows.
    while (savingStatus().level === "waiting") await new Promise((resolve) => setTimeout(resolve, 20));
    if (savingStatus().level === "failed") throw new Error(savingStatus().text);
    const status = await post(address, body);
    if (status.task.number > (state.status?.task.number ?? 0)) state.status = status;
    changed();
  } catch (error) {
    Object.assign(byId("task"), { textContent: /** @type {Error} */ (error).message, className: "failed" });
  }
}

function fitMasks() {
  field("export-masks").disabled = field("export-format").value === "voc"; // It has no place for them.
}

if (facts.live) {
  field("export-format").value = facts.formats?.at(-1) ?? "coco";
  field("export-masks").checked = facts.masks ?? false;
  field("export-format").onchange = fitMasks;
  fitMasks();
  byId("export-start").onclick = () => {
    const [format, masks] = [
      field("export-format").value,
      field("export-masks").checked && !field("export-masks").disabled,
    ];
    begin("export", { format, masks, finished_only: field("export-finished").checked });
  };
  byId("save-model").onclick = () => begin("model");
  byId("load-start").onclick = async () => {
    const file = field("load-file").files?.[0];
    if (!file) return field("load-file").click();
    const query = new URLSearchParams({ name: file.name, finished: String(field("load-finished").checked) });
    byId("load-result").textContent = "Loading…";
    const loading = request(`labels?${query}`, { method: "POST", body: file });
    byId("load-result").textContent = await loading.catch((error) => error.message);
  };
}

let shownTask = "";

onChange(() => {
  const task = state.status?.task;
  if (!task || JSON.stringify(task) === shownTask) return;
  shownTask = JSON.stringify(task);
  Object.assign(byId("task"), {
    textContent: task.text,
    className: task.running ? "waiting" : task.failed ? "failed" : "saved",
  });
  field("export-start").disabled = field("save-model").disabled = task.running;
  if (task.running || task.number <= announced) return;
  announced = task.number;
  if (!dialog("export").open) toast(task.text);
});
