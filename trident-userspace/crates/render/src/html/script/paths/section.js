// Where in the code a job ran and waited: a flame graph and three tables.
// They share the chosen measure and the search.

import { aside, el, section } from "../dom.js";
import { Flame } from "./flame.js";
import { Outline } from "./outline.js";
import { measuresOf, outermostMatches, tenths, treeOf } from "./tree.js";

/** @import { Paths, PathView, Verdict } from "../data.js" */
/** @import { Call, Measure, Tree } from "./tree.js" */

/** @type {{ id: PathView, label: string, reading: string }[]} */
const PATH_VIEWS = [
  { id: "top-down", label: "Top-down", reading: "Beneath each row is what it called." },
  { id: "bottom-up", label: "Bottom-up", reading: "Beneath each function is what called it." },
  { id: "flat", label: "Flat", reading: "Beneath each function are its loops and lines." },
];

/**
 * A group of buttons, of which exactly one is pressed.
 * @template {{ id: string }} Option
 * @param {Option[]} options
 * @param {Option} first
 * @param {(option: Option) => (Node | string)[]} label
 * @param {(option: Option) => void} choose
 */
function switcher(options, first, label, choose) {
  const buttons = options.map((option) => {
    const attributes = { id: `show-${option.id}`, "aria-pressed": `${option === first}` };
    const button = el("button", attributes, ...label(option));
    button.addEventListener("click", () => {
      for (const other of buttons) other.setAttribute("aria-pressed", `${other === button}`);
      choose(option);
    });
    return button;
  });
  return el("span", { class: "switcher", role: "group" }, ...buttons);
}

/** @param {Verdict} verdict */
function fittingMeasure({ bottleneck }) {
  if (bottleneck === "cpu_wait") return "run-queue";
  return /^(io_|remote_|lock_|idle)/.test(bottleneck) ? "blocked" : "cpu";
}

/**
 * The amount in or beneath the search's matches. If small rows were pruned from the tree, the flat
 * view may give a larger amount.
 * @param {Paths} paths
 * @param {Record<PathView, Tree>} trees
 * @param {Measure} measure
 * @param {string} query
 */
function matched({ pruned }, trees, { of, whole }, query) {
  /** @type {(calls: Call[], key: "total" | "own") => number} */
  const sum = (calls, key) => calls.reduce((all, call) => all + of(call[key]), 0);
  const flat = outermostMatches(trees.flat, query);
  const most = Math.max(
    sum(outermostMatches(trees["top-down"], query), "total"),
    sum(flat, "own"),
    ...flat.map((call) => of(call.total)),
  );
  if (most === 0) return pruned ? "No match on this page" : "No match";
  return `Matches have ${pruned ? "at least " : ""}${tenths(Math.min(1, most / whole))}`;
}

/** @param {Paths} paths */
function provenance({ samples, wholeSamples, event, pruned, warnings }) {
  const whole = samples > 0 ? `, ${tenths(wholeSamples / samples)} of them with whole paths` : "";
  return [
    aside(
      `From ${samples.toLocaleString("en")} samples of ${event}${whole}.`,
      pruned && " The smallest paths are left out of this page; report --view has them.",
    ),
    ...warnings.map((warning) => el("p", { class: "caution" }, warning)),
  ];
}

/**
 * @param {Paths} paths
 * @param {Verdict} verdict
 */
export function pathsSection(paths, verdict) {
  const measures = measuresOf(paths);
  const first = measures.find(({ id }) => id === fittingMeasure(verdict)) ?? measures[0];
  if (!first) return undefined;
  const trees = {
    "top-down": treeOf(paths, "top-down"),
    "bottom-up": treeOf(paths, "bottom-up"),
    flat: treeOf(paths, "flat"),
  };
  const tabs = PATH_VIEWS.map((it) => ({
    ...it,
    outline: new Outline(trees[it.id], it.id, first),
  }));
  const [topDown] = tabs;
  if (!topDown) return undefined;
  let [measure, tab] = [first, topDown];

  const flame = new Flame(trees["top-down"], measure, (call) => topDown.outline.reveal(call));
  const placeholder = "Find a function, file or library";
  const search = el("input", { type: "search", placeholder, "aria-label": placeholder });
  const [status, reading] = [el("output"), el("span", { class: "dim" })];
  const table = el("div", { id: "outline" });
  const query = () => search.value.trim().toLowerCase();
  const showTab = () => {
    reading.textContent = `${tab.reading} The hot path is bold.`;
    table.replaceChildren(tab.outline.element);
  };
  const showAll = () => {
    flame.show(measure, query());
    for (const { outline } of tabs) outline.show(measure, query());
    status.textContent = query() && matched(paths, trees, measure, query());
  };
  search.addEventListener("input", showAll);
  const byMeasure = switcher(
    measures,
    measure,
    ({ label, unit, whole }) => [label, el("small", {}, unit(whole))],
    (chosen) => {
      measure = chosen;
      showAll();
    },
  );
  const byView = switcher(
    tabs,
    tab,
    ({ label }) => [label],
    (chosen) => {
      tab = chosen;
      showTab();
    },
  );
  const hot = el("button", { id: "hot-path", class: "action" }, "Hot path");
  hot.addEventListener("click", () => {
    search.value = "";
    showAll();
    tab.outline.revealHotPath();
  });
  const collapse = el("button", { id: "collapse", class: "action" }, "Close all");
  collapse.addEventListener("click", () => tab.outline.collapse());
  showAll();
  showTab();
  return section(
    "paths",
    "Where in the code",
    ...provenance(paths),
    el("div", { class: "tools" }, byMeasure, el("span", {}, status, search)),
    flame.element,
    el("div", { class: "tools" }, el("span", {}, byView, reading), el("span", {}, hot, collapse)),
    table,
  );
}
