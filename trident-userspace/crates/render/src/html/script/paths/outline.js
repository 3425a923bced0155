// One view of the call stacks, as a table whose rows can be expanded.

import { aside, bar, el } from "../dom.js";
import { PAINTS } from "../paint.js";
import { percent } from "../units.js";
import { hasSlots, slotsOf } from "./causes.js";
import { isMatch, lineage, outermostMatches, ranked, tenths } from "./tree.js";

/** @import { PathView } from "../data.js" */
/** @import { Call, Measure, Tree } from "./tree.js" */
/** @typedef {{ call: Call } | { parent: Call | undefined, more: number }} Entry */

const SIBLINGS_AT_FIRST = 15;
/** The indentation in pixels: of one level, and at most of all levels together. */
const INDENT = { each: 14, all: 340 };

export class Outline {
  element = el("div", { class: "outline" });
  /** @type {Set<Call>} */
  #open = new Set();
  /** @type {Set<Call | undefined>} The calls that list all their children. */
  #complete = new Set();
  /** @type {Set<Call> | undefined} In a search, the matches and their ancestors. */
  #found;
  /** @type {Call | undefined} */
  #chosen;
  /** @type {"total" | "own"} */
  #key;
  #query = "";
  #tree;
  #view;
  #measure;

  /**
   * @param {Tree} tree
   * @param {PathView} view
   * @param {Measure} measure
   */
  constructor(tree, view, measure) {
    this.#tree = tree;
    this.#view = view;
    this.#measure = measure;
    this.#key = view === "top-down" ? "total" : "own";
  }

  /**
   * Expands the ancestors of each match, or else the hot path.
   * @param {Measure} measure
   * @param {string} query
   */
  show(measure, query) {
    const { calls, roots } = this.#tree;
    this.#measure = measure;
    this.#query = query;
    this.#chosen = undefined;
    this.#complete.clear();
    const matches = query ? outermostMatches(this.#tree, query) : [];
    // In the views that give every function a top-level row, a search means that row.
    const tops = roots.filter((root) => this.#view !== "top-down" && matches.includes(root));
    const found = tops.length > 0 ? tops : matches;
    this.#found = query ? new Set(found.flatMap(lineage)) : undefined;
    const hot = calls.filter((call) => call.hot & measure.bit);
    const leading = found.flatMap((call) => lineage(call.parent));
    this.#open = new Set(
      query ? leading : hot.slice(0, this.#view === "bottom-up" ? 3 : undefined),
    );
    this.#draw();
  }

  /** @param {Call | undefined} call */
  reveal(call) {
    this.#chosen = call;
    for (const step of lineage(call)) {
      this.#open.add(step);
      this.#found?.add(step);
    }
    this.#draw();
    const row = this.element.querySelector(".chosen");
    if (row instanceof HTMLElement) this.element.scrollTop = row.offsetTop - 100;
  }

  revealHotPath() {
    this.reveal(this.#tree.calls.findLast((call) => call.hot & this.#measure.bit));
  }

  collapse() {
    this.#open.clear();
    this.#draw();
  }

  /** @returns {Entry[]} */
  #entries() {
    const chosen = new Set(lineage(this.#chosen));
    /** @type {(parent: Call | undefined) => Entry[]} */
    const beneath = (parent) => {
      const all = ranked(parent?.children ?? this.#tree.roots, this.#measure, this.#key);
      const found = all.filter((call) => this.#found?.has(call));
      const calls = this.#found && (found.length > 0 || !parent) ? found : all;
      const most = this.#complete.has(parent) ? calls.length : SIBLINGS_AT_FIRST;
      const listed = calls.filter((call, at) => at < most || chosen.has(call));
      const more = calls.length - listed.length;
      const tail = more > 0 || (parent?.pruned && calls === all) ? [{ parent, more }] : [];
      return [...listed.map((call) => ({ call })), ...tail].reverse();
    };
    const [entries, next] = [/** @type {Entry[]} */ ([]), beneath(undefined)];
    for (let entry = next.pop(); entry; entry = next.pop()) {
      entries.push(entry);
      if ("call" in entry && this.#open.has(entry.call)) next.push(...beneath(entry.call));
    }
    return entries;
  }

  /** @param {Call} [focused] */
  #draw(focused) {
    const entries = this.#entries();
    if (entries.length === 0) return this.element.replaceChildren(aside("Nothing here matches."));
    const calls = this.#measure.id === "cpu" ? this.#tree.calls : [];
    const extras = { ipc: calls.some((it) => "ipc" in it.estimates), slots: calls.some(hasSlots) };
    const deepest = Math.max(...entries.map((it) => ("call" in it ? it.call.depth : 0)));
    const style = `--indent: ${Math.min(INDENT.each, INDENT.all / deepest)}px`;
    const of = this.#view === "top-down" ? "total" : "own time";
    const title = `Estimated from the counts between samples, for the row's ${of}`;
    const head = el(
      "tr",
      {},
      el("th", {}, "Function, loop or line"),
      this.#sorter("total", "Total", "With all that it called"),
      this.#sorter("own", "Own", "Without what it called"),
      extras.ipc && el("th", { title, class: "ipc" }, "IPC"),
      extras.slots && el("th", { title, class: "slots" }, "≈ Top-Down"),
    );
    const rows = entries.map((it) => ("call" in it ? this.#row(it.call, extras) : this.#rest(it)));
    this.element.replaceChildren(
      el("table", { style }, el("thead", {}, head), el("tbody", {}, ...rows)),
    );
    const row = rows[entries.findIndex((it) => "call" in it && it.call === focused)];
    row?.querySelector("button")?.focus({ preventScroll: true });
  }

  /**
   * @param {"total" | "own"} key
   * @param {string} label
   * @param {string} title
   */
  #sorter(key, label, title) {
    const button = el("button", { title }, label);
    button.addEventListener("click", () => {
      this.#key = key;
      this.#draw();
    });
    const order = this.#key === key ? "descending" : "none";
    return el("th", { class: `amount ${key}`, "aria-sort": order }, button);
  }

  /**
   * Expands a row, and then its descendants for as long as each has only one child.
   * @param {Call} call
   */
  #toggle(call) {
    const wasOpen = this.#open.delete(call);
    for (let level = wasOpen ? [] : [call]; level[0] && level.length === 1; ) {
      this.#open.add(level[0]);
      level = ranked(level[0].children, this.#measure, this.#key);
    }
    this.#draw(call);
  }

  /**
   * @param {Call} call
   * @param {{ ipc: boolean, slots: boolean }} extras
   */
  #row(call, extras) {
    const { of, unit, whole, bit } = this.#measure;
    const { frame, source, site, file, module, estimates } = call;
    const opens = call.pruned > 0 || call.children.some((child) => of(child.total) > 0);
    const name = opens
      ? el("button", { class: "name", "aria-expanded": `${this.#open.has(call)}` }, frame.label)
      : el("span", { class: "name" }, frame.label);
    if (opens) name.addEventListener("click", () => this.#toggle(call));
    const calling = this.#view === "top-down" ? "called" : "calls";
    const place = site ? `${calling} at ${site}` : !frame.label.endsWith(source) && source;
    const details = [frame.kind === "inlined" && "inlined", place].filter(Boolean).join(", ");
    const title = [frame.full, file, module].filter(Boolean).join("\n");
    const amount = (/** @type {"total" | "own"} */ key) => {
      const value = of(call[key]);
      const parts = [
        el("span", { class: "dim" }, unit(value)),
        el("span", {}, tenths(value / whole)),
        bar(value / whole, call.hot & bit ? "var(--text)" : PAINTS.grey.colour),
      ];
      return el("td", { class: key }, value > 0 && el("div", {}, ...parts));
    };
    const row = el(
      "tr",
      { class: frame.kind, style: `--depth: ${call.depth}` },
      el("th", { scope: "row", title }, el("div", {}, name, el("small", {}, details))),
      amount("total"),
      amount("own"),
      extras.ipc &&
        el("td", { class: "ipc" }, estimates.ipc !== undefined && `≈ ${estimates.ipc.toFixed(2)}`),
      extras.slots && el("td", {}, hasSlots(call) && slotsBar(estimates)),
    );
    row.classList.toggle("hot", (call.hot & bit) !== 0);
    row.classList.toggle("chosen", call === this.#chosen);
    row.classList.toggle("match", this.#query !== "" && isMatch(call, this.#query));
    return row;
  }

  /** @param {{ parent: Call | undefined, more: number }} entry */
  #rest({ parent, more }) {
    const button = el("button", {}, `Show ${more} more`);
    button.addEventListener("click", () => {
      this.#complete.add(parent);
      this.#draw();
    });
    const content = more > 0 ? button : `${parent?.pruned} more, too small for this page`;
    const style = `--depth: ${parent ? parent.depth + 1 : 0}`;
    return el("tr", { class: "rest", style }, el("th", { colspan: "3" }, el("div", {}, content)));
  }
}

/** @param {Record<string, number>} estimates */
function slotsBar(estimates) {
  const share = (/** @type {string} */ name) => estimates[name] ?? 0;
  const slots = slotsOf(estimates);
  const title = slots.map(({ name, label }) => `${label} ${percent(share(name))}`).join("\n");
  const parts = slots.map(({ name, paint }) =>
    el("span", { style: `width: ${100 * share(name)}%; background: ${paint.colour}` }),
  );
  return el("span", { class: "bar stacked", role: "img", title }, ...parts);
}
