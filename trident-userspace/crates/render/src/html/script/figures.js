// The charts of the timelines, from the layout that the metrics' declarations give.

import { PAINTS } from "./paint.js";
import { LAYOUT } from "./report.js";

/** @import { ChartLayout, LineLayout, Report, Scope, View } from "./data.js" */
/** @import { Paint } from "./paint.js" */
/** @typedef {[name: string, label: string, paint: Paint]} Line */
/** @typedef {Partial<Omit<ChartLayout, "lines">> & { title: string, scope: Scope, lines: Line[] }} Chart */
/** @typedef {{ id: string, title: string, question: string, charts: Chart[] }} Figure */

/** @type {(line: LineLayout) => Line} */
const painted = ([name, label, colour]) => [name, label, PAINTS[colour]];

export const TOP_DOWN = LAYOUT.topDown.map(painted);

/**
 * A line for each of the job's metrics that is named by `word` and numbers, such as `port_2_3`.
 * @param {string} word
 * @param {View} view
 * @returns {Line[]}
 */
function numberedLines(word, view) {
  const isNumbered = new RegExp(`^${word}(_\\d+)+$`);
  const names = Object.keys(view.curves.job).filter((name) => isNumbered.test(name));
  const paints = Object.values(PAINTS);
  return names.map((name, index) => [
    name,
    `${word.charAt(0).toUpperCase()}${word.slice(1)} ${name.match(/\d+/g)?.join(", ")}`,
    paints[index % paints.length] ?? PAINTS.yellow,
  ]);
}

/**
 * A chart shows one scope. Those of a figure that have lines of both scopes all show the job's if
 * the first such line was measured, and otherwise the node's.
 * @param {ChartLayout[]} charts
 * @param {View} view
 * @returns {Chart[]}
 */
function chartsOf(charts, view) {
  const first = charts.find(({ lines }) => lines.job.length > 0 && lines.node.length > 0);
  const prefersJob = (first?.lines.job[0]?.[0] ?? "") in view.curves.job;
  return charts.map((chart) => {
    const { job, node } = chart.lines;
    const scope = node.length === 0 || (job.length > 0 && prefersJob) ? "job" : "node";
    const numbered = chart.numbered ? numberedLines(chart.numbered, view) : [];
    return { ...chart, scope, lines: [...chart.lines[scope].map(painted), ...numbered] };
  });
}

/**
 * @param {Report} report
 * @param {View} view
 * @returns {Figure[]}
 */
export function figuresOf(report, view) {
  /** @type {Chart[]} */
  const users = /** @type {const} */ (["job", "node"]).flatMap((scope) =>
    Object.entries(report.metrics[scope])
      .filter(([, metric]) => metric.own)
      .map(([name]) => ({ title: name, scope, lines: [painted([name, name, "blue"])] })),
  );
  return [
    ...LAYOUT.figures.map((figure) => ({ ...figure, charts: chartsOf(figure.charts, view) })),
    { id: "own", title: "Your metrics", question: "", charts: users },
  ].filter((figure) => figure.charts.length > 0);
}
