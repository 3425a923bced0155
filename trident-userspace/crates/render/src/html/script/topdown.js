// The Top-Down tree of a whole job.

import { aside, bar, el, section } from "./dom.js";
import { TOP_DOWN } from "./figures.js";
import { LAYOUT } from "./report.js";
import { percent, shown } from "./units.js";

/** @import { Job, Metrics } from "./data.js" */

/**
 * The metrics beneath `parent`, each with its label. Those below level 2 come from Intel's files.
 * @param {string} parent
 * @param {Metrics} metrics
 * @returns {[string, string][]}
 */
function children(parent, metrics) {
  const deeper = Object.keys(metrics.job).filter((name) => metrics.job[name]?.parent === parent);
  const level2 = LAYOUT.level2.filter((entry) => entry[2] === parent);
  return Object.entries(Object.fromEntries([...level2, ...deeper.map((name) => [name, name])]));
}

/**
 * @param {Job} job
 * @param {Metrics} metrics
 */
export function topDownSection({ values }, metrics) {
  /** @type {(name: string, label: string, colour: string) => HTMLElement[]} */
  const branch = (name, label, colour) => {
    const { value, estimated } = values[name] ?? {};
    if (value === undefined) return [];
    const below = children(name, metrics).flatMap((child) => branch(...child, colour));
    const row = el(
      "div",
      {},
      el("span", { title: name }, label),
      el("b", {}, shown(values[name], percent)),
      bar(value, colour),
      aside(metrics.job[name]?.about, estimated && el("i", {}, ` Estimated: ${estimated}.`)),
    );
    return [el("li", {}, row, below.length > 0 && el("ul", {}, ...below))];
  };
  const tree = TOP_DOWN.flatMap(([name, label, paint]) => branch(name, label, paint.colour));
  if (tree.length > 0) return section("topdown", "Top-Down", el("ul", {}, ...tree));
  const reason = values[TOP_DOWN[0]?.[0] ?? ""]?.absent ?? "the recording does not hold it";
  const line = section("topdown", "Top-Down", aside(`Not measured: ${reason}.`));
  line.className = "absent";
  return line;
}
