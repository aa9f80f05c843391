// The classes as the user has named them, by the rules of `naming.py`. A box knows its class by its first name, its label.

/** The label of a box that has not been named. */
export const OBJECT = "object";
const COLOURS = "#ffd23c #3cdcff #ff78c8 #4dff88 #ff8c42 #b49bff #c8ff3c #ff5c5c #6fa8ff #2ee6c5".split(" ");

export class Naming {
  /** The number of confirmed boxes, by label. @type {Map<string, number>} */
  #used = new Map();

  /**
   * @param {import("./edits.js").Edits} edits @param {Facts} facts
   * @param {string | null} chosen The label that new boxes get, which is listed before it has any.
   */
  constructor(edits, facts, chosen) {
    this.edits = edits;
    this.defaultThreshold = facts.threshold;
    for (const key of edits.boxes.keys()) {
      for (const box of edits.on(key)) if (box.yes) this.#used.set(box.label, (this.#used.get(box.label) ?? 0) + 1);
    }
    const labels = new Set([
      ...facts.classes,
      ...this.#used.keys(),
      ...(this.given(OBJECT) === OBJECT ? [] : [OBJECT]),
    ]);
    const names = new Set([...labels].map((label) => this.given(label)));
    names.delete(null);
    // Unnamed boxes are a class only while there is no other, unless the user's own files call a class that.
    this.hasUnnamed = !facts.classes.includes(OBJECT);
    if (this.hasUnnamed) names.delete(OBJECT);
    this.exported = names.size ? names : new Set([OBJECT]);
    /** Every label that there has been, oldest first. That order gives the colours. */
    this.labels = [...new Set([...edits.names.keys(), ...labels])].filter((one) => !this.isUnnamed(one));
    const listed = this.labels.filter((label) => labels.has(label) || label === chosen).map((one) => this.given(one));
    /** The classes' names, in the order of their keys. */
    this.names = /** @type {string[]} */ ([...new Set(listed)].filter(Boolean));
    /** @type {Map<string | null, string>} */
    this.colours = new Map(
      this.labels.map((label, i) => /** @type {const} */ ([this.given(label), colour(i)])).reverse(),
    );
  }

  /** Return the name that the user has given a label, or null if they have deleted its class. @param {string} label */
  given(label) {
    const edit = this.edits.names.get(label);
    return edit ? edit.name : label;
  }

  /** Return the name under which a label's boxes are exported, or null if they are not. @param {string} label */
  nameOf(label) {
    const name = this.given(label);
    return this.exported.has(name) ? name : null;
  }

  /** @param {string} label */
  isUnnamed(label) {
    return this.hasUnnamed && this.given(label) === OBJECT;
  }

  /** Return the labels that have a name. There are several after a merge. @param {string} name */
  labelsOf(name) {
    return [...new Set([...this.labels, OBJECT])].filter((label) => this.given(label) === name);
  }

  /** Return the label for a new box of the class with this name. It is one not used before if need be. @param {string} name */
  labelFor(name) {
    let label = this.labelsOf(name)[0] ?? name;
    for (let number = 2; this.given(label) !== name && this.edits.names.has(label); number++)
      label = `${name} #${number}`;
    return label;
  }

  /** @param {string} name */
  threshold(name) {
    return this.edits.thresholds.get(name)?.threshold ?? this.defaultThreshold;
  }

  /** Return the number of a class's confirmed boxes in all the images. @param {string} name */
  confirmedCount(name) {
    return this.labelsOf(name).reduce((sum, label) => sum + (this.#used.get(label) ?? 0), 0);
  }

  /** @param {string | null} name */
  colour(name) {
    return this.colours.get(name) ?? "#d0d4dc";
  }

  /** Return an existing name that `name` may be a slip for. @param {string} name @param {string | null} but */
  nearly(name, but = null) {
    return this.names.includes(name) ? undefined : this.names.find((other) => other !== but && areAlike(name, other));
  }
}

/** @param {number} index */
const colour = (index) => COLOURS[index] ?? `hsl(${(137.5 * index) % 360} 90% 68%)`;

/** Return whether two names differ only in case, accents, spacing, or a slip of the keys. @param {string[]} names */
function areAlike(...names) {
  const [a, b] = names.map((name) =>
    name
      .normalize("NFKD")
      .toLowerCase()
      .replace(/[\p{M}\s_-]/gu, ""),
  );
  if (a === b) return true;
  if (a.replace(/\d/g, "") === b.replace(/\d/g, "")) return false; // "size 1" and "size 2" are meant to differ.
  const longer = Math.max(a.length, b.length);
  return longer >= 3 && distance(a, b) <= (longer >= 9 ? 2 : 1);
}

/** Count the insertions, deletions, replacements and swaps that turn one text into another. @param {string} a @param {string} b */
function distance(a, b) {
  const costs = Array.from({ length: a.length + 1 }, (_, i) => Array.from({ length: b.length + 1 }, (_, j) => i + j));
  for (let i = 1; i <= a.length; i++) {
    for (let j = 1; j <= b.length; j++) {
      const swapped = a[i - 1] === b[j - 2] && a[i - 2] === b[j - 1] && i > 1 ? costs[i - 2][j - 2] + 1 : Infinity;
      const replaced = costs[i - 1][j - 1] + Number(a[i - 1] !== b[j - 1]);
      costs[i][j] = Math.min(costs[i - 1][j] + 1, costs[i][j - 1] + 1, replaced, swapped);
    }
  }
  return costs[a.length][b.length];
}
