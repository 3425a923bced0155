// The Top-Down tree of a whole job.

import { aside, bar, el, section } from "./dom.js";
import { TOP_DOWN } from "./figures.js";
import { percent, shown } from "./units.js";

/** @import { Job, Metrics } from "./data.js" */

/** @type {Record<string, Record<string, string>>} */
const LEVEL_2 = {
  retiring: { light_operations: "Simple instructions", heavy_operations: "Complex instructions" },
  bad_speculation: { branch_mispredicts: "Branches", machine_clears: "Restarts" },
  frontend_bound: { fetch_latency: "None arrived", fetch_bandwidth: "Too few arrived" },
  backend_bound: { memory_bound: "Memory", core_bound: "Core" },
};

/**
 * The metrics beneath one, each with its label. Those below level 2 come from Intel's files.
 * @param {string} parent
 * @param {Metrics} metrics
 * @returns {[string, string][]}
 */
function children(parent, metrics) {
  const deeper = Object.keys(metrics.job).filter((name) => metrics.job[name]?.parent === parent);
  return Object.entries({ ...LEVEL_2[parent], ...Object.fromEntries(deeper.map((n) => [n, n])) });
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
    const below = children(name, metrics).flatMap((it) => branch(...it, colour));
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
  const reason = values.retiring?.absent ?? "the recording does not hold it";
  const line = section("topdown", "Top-Down", aside(`Not measured: ${reason}.`));
  line.className = "absent";
  return line;
}
