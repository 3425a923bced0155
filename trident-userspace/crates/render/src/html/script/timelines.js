// The figures, one below the other on one time axis.

import { chartElement, measuredPart } from "./chart.js";
import { aside, el, folded, section } from "./dom.js";
import { figuresOf } from "./figures.js";
import { ribbon } from "./ribbon.js";
import { stretch } from "./units.js";
import { accent } from "./verdict.js";

/** @import { TimeAxis } from "./axis.js" */
/** @import { Metrics, Report, View } from "./data.js" */
/** @import { Chart, Figure } from "./figures.js" */

/**
 * @param {Chart} chart
 * @param {View} view
 */
function whyAbsent({ scope, lines }, view) {
  const reasons = lines.map(([name]) => view.whole[scope][name]?.absent);
  return `Not measured: ${reasons.find(Boolean) ?? "the recording does not hold it"}.`;
}

/**
 * @param {Chart[]} charts
 * @param {View} view
 * @param {Metrics} metrics
 */
function meanings(charts, view, metrics) {
  const entries = charts.flatMap(({ title, scope, lines }) =>
    lines.flatMap(([name, label]) => {
      const estimated = view.whole[scope][name]?.estimated;
      const caveat = estimated && el("i", {}, ` Estimated (≈): ${estimated}.`);
      const term = charts.length > 1 ? `${title}: ${label}` : label;
      return [el("dt", {}, term), el("dd", {}, metrics[scope][name]?.about, caveat)];
    }),
  );
  const threads = charts.some((chart) => chart.threads);
  return folded(
    "What these mean",
    threads &&
      aside("Each time is divided by the time that passed, which gives a number of threads."),
    el("dl", { class: "meanings" }, ...entries),
  );
}

/**
 * @param {Figure} figure
 * @param {TimeAxis} axis
 * @param {Metrics} metrics
 */
function figureElement({ id, title, question, charts }, axis, metrics) {
  const { view } = axis;
  const measured = charts.map((chart) => measuredPart(chart, view)).filter((c) => c.lines.length);
  const [main] = charts;
  const why = main && !measuredPart(main, view).lines.length && whyAbsent(main, view);
  if (measured.length === 0) {
    return el("div", { id, class: "figure absent" }, el("h3", {}, title), aside(why));
  }
  return el(
    "div",
    { id, class: "figure" },
    el("h3", {}, title),
    aside(question),
    why && el("p", { class: "lacking" }, el("b", {}, `${main.title}. `), why),
    ...measured.map((chart) => chartElement(chart, axis, metrics)),
    meanings(measured, view, metrics),
  );
}

/**
 * @param {Report} report
 * @param {TimeAxis} axis
 */
export function timelinesSection(report, axis) {
  const figures = figuresOf(report, axis.view).map((each) =>
    figureElement(each, axis, report.metrics),
  );
  return el("section", { id: "timelines", "aria-label": "Timelines" }, ribbon(axis), ...figures);
}

/** @param {TimeAxis} axis */
export function phasesSection({ phases }) {
  const items = phases.map(({ start, end, verdict }) =>
    el(
      "li",
      { style: accent(verdict) },
      el("b", {}, verdict.headline),
      el("span", { class: "dim" }, `${stretch(start, end)}, ${verdict.confidence} confidence`),
      el("p", {}, [...verdict.evidence, verdict.advice].join(" ")),
    ),
  );
  return phases.length > 1 && section("phases", "Phases", el("ol", {}, ...items));
}
