// Talking to `popout label`. Addresses are relative to the page's, which holds the token.

import { changed, edits, facts, state, updateImage } from "./state.js";

const RETRY_MS = 1000;
const STOPPED = "popout label has stopped. Start it again, and go on in the tab that it opens.";

/** The server's answer to a request that will never succeed. */
export class Refusal extends Error {}

/** @param {string} address @param {RequestInit} [options] */
export async function request(address, options) {
  const answer = await fetch(address, options).catch(() => null);
  if (!answer || answer.status === 403) throw new Error(STOPPED);
  if (!answer.ok) throw new (answer.status < 500 ? Refusal : Error)(await answer.text());
  return answer.status === 204 ? null : answer.json();
}

/** @param {string} address @param {unknown} body */
export const post = (address, body = {}) =>
  request(address, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) });

export const pause = () => new Promise((resolve) => setTimeout(resolve, RETRY_MS));

/** Read an image's key and size. With `show`, the model also turns to it first. @param {Picture} image */
export async function read(image, show = false) {
  if (facts.live) updateImage(await post(`images/${image.index}?show=${show}`), image.index);
}

/** @param {Picture} image */
export const pictureAddress = (image) => image.original ?? `images/${image.index}/picture?${image.key}`;

/** @param {Picture} image */
export const thumbnailAddress = (image) =>
  facts.live ? `images/${image.index}/thumbnail?${image.key}` : `${facts.thumbnails}/${image.key}.jpg`;

/** Keep up with the model's suggestions, and with the edits of other tabs. */
export async function follow() {
  for (let revision = facts.revision; ;) {
    try {
      const news = await request(`changes?since=${revision}`);
      for (const edit of news.edits) edits.put(edit);
      for (const [index, row] of news.rows) updateImage(row, index);
      if (news.revision !== revision || JSON.stringify(news.status) !== JSON.stringify(state.status)) changed();
      [revision, state.status] = [news.revision, news.status];
    } catch {
      if (state.status) state.status = { ...state.status, activity: STOPPED, searching: false };
      changed();
      await pause();
    }
  }
}
