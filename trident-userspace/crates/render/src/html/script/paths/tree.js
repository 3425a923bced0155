// A view's rows as a tree, and their measures. Nothing here recurses, so any depth is safe.

import { duration, prefixed } from "../units.js";

/** @import { Amounts, PathFrame, PathRow, Paths, PathView } from "../data.js" */
/** @import { Unit } from "../units.js" */
/**
 * @typedef {object} Call
 * @property {{ kind: PathFrame[0], origin: PathFrame[1], label: string, full: string }} frame
 * @property {string} source The frame's file and line, or else its binary.
 * @property {string} site The line from which the parent makes the call, if there is just one.
 * @property {string} file
 * @property {string} module
 * @property {number} depth
 * @property {Call | undefined} parent
 * @property {Call[]} children
 * @property {Amounts} total
 * @property {Amounts} own
 * @property {number} hot
 * @property {number} pruned
 * @property {PathRow[7]} wait
 * @property {Record<string, number>} estimates
 */
/** @typedef {{ roots: Call[], calls: Call[] }} Tree Among `calls`, a parent is before its children. */
/**
 * @typedef {object} Measure
 * @property {string} id
 * @property {string} label
 * @property {number} bit The measure's bit in a call's `hot`.
 * @property {(amounts: Amounts) => number} of
 * @property {number} whole
 * @property {Unit} unit
 */

/**
 * @param {Paths} paths
 * @param {PathView} view
 * @returns {Tree}
 */
export function treeOf({ views, frames, texts }, view) {
  /** @type {Tree} */
  const tree = { roots: [], calls: [] };
  /** @type {Call[]} */
  const above = [];
  const text = (/** @type {number} */ at) => texts[at] ?? "";
  for (const [depth, index, calledAt, total, own, hot, pruned, wait, estimates] of views[view]) {
    const [packed, parent] = [frames[index], above[depth - 1]];
    if (!packed) continue;
    const [kind, origin, [label, full, source, file, module]] = packed;
    const frame = { kind, origin, label: text(label), full: text(full) };
    /** @type {Call} */
    const call = {
      ...{ frame, depth, parent, total, own, hot, pruned, wait },
      source: text(source),
      site: text(frames[calledAt ?? -1]?.[2][0] ?? -1),
      file: text(file),
      module: text(module),
      children: [],
      estimates: estimates ?? {},
    };
    above[depth] = call;
    (parent?.children ?? tree.roots).push(call);
    tree.calls.push(call);
  }
  return tree;
}

/** @param {Paths} paths */
export function sampledUnit({ timed }) {
  return timed ? duration : prefixed("");
}

/**
 * The measures of which the job has any amount.
 * @param {Paths} paths
 * @returns {Measure[]}
 */
export function measuresOf(paths) {
  const { timed, event, total } = paths;
  /** @type {[id: string, label: string, of: Measure["of"], unit: Unit][]} */
  const all = [
    ["cpu", timed ? "CPU time" : event, (it) => it[0], sampledUnit(paths)],
    ["blocked", "Blocked", (it) => it[1], duration],
    ["run-queue", "Queueing for a CPU", (it) => it[2], duration],
    ["all", "All together", (it) => (timed ? it[0] + it[1] + it[2] : 0), duration],
  ];
  const some = all
    .map(([id, label, of, unit], at) => ({ id, label, of, unit, bit: 1 << at, whole: of(total) }))
    .filter(({ whole }) => whole > 0);
  return some.filter(({ id }) => id !== "all" || some.length > 2);
}

/**
 * The calls that have any amount of the measure, the largest first.
 * @param {Call[]} calls
 * @param {Measure} measure
 * @param {"total" | "own"} key
 */
export function ranked(calls, { of }, key) {
  return calls
    .filter((call) => of(call.total) > 0)
    .sort((a, b) => of(b[key]) - of(a[key]) || of(b.total) - of(a.total));
}

/**
 * The call's ancestors from the root down, and the call itself.
 * @param {Call | undefined} call
 */
export function lineage(call) {
  const calls = [];
  for (let step = call; step; step = step.parent) calls.push(step);
  return calls.reverse();
}

/**
 * @param {Call} call
 * @param {string} query In lower case.
 */
export function isMatch({ frame, source, module }, query) {
  return [frame.full, source, module].some((text) => text.toLowerCase().includes(query));
}

/**
 * The matches that lie beneath no other match, so that their totals add up.
 * @param {Tree} tree
 * @param {string} query
 */
export function outermostMatches({ calls }, query) {
  const covered = new Set();
  return calls.filter((call) => {
    const beneath = covered.has(call.parent);
    if (beneath || isMatch(call, query)) covered.add(call);
    return !beneath && covered.has(call);
  });
}

/** @param {number} share */
export function tenths(share) {
  return share < 0.0005 ? "< 0.1 %" : `${(100 * share).toFixed(1)} %`;
}
