// One chart, with a legend that shows the values and switches its lines.

import { el } from "./dom.js";
import { swatch } from "./paint.js";
import { mountPlot } from "./plot.js";
import { LAYOUT } from "./report.js";
import { hundredths, percent, shown, unitOf } from "./units.js";

/** @import { TimeAxis } from "./axis.js" */
/** @import { Metrics, View } from "./data.js" */
/** @import { Chart } from "./figures.js" */

/**
 * The chart with only the lines that were measured.
 * @param {Chart} chart
 * @param {View} view
 * @returns {Chart}
 */
export function measuredPart(chart, view) {
  const curves = view.curves[chart.scope];
  const lines = chart.lines.filter(([name]) =>
    chart.sparse ? curves[name]?.some(Boolean) : curves[name],
  );
  return { ...chart, lines };
}

/**
 * @param {Chart} chart
 * @param {TimeAxis} axis
 * @param {Metrics} metrics
 */
export function chartElement(
  { title, scope, lines, stacked = false, threads, numbered },
  axis,
  metrics,
) {
  const { view } = axis;
  const first = lines[0]?.[0] ?? "";
  // Numbered metrics are shares, but their stacked sum is a plain number.
  const unit = threads || numbered ? hundredths : unitOf(first, metrics[scope][first]);
  /** @type {(value: number | null | undefined, seconds: number | undefined) => number | null} */
  const level = (value, seconds) => (value == null ? null : value / (threads ? (seconds ?? 1) : 1));

  const layers = lines.map(([name, label, paint]) => {
    const whole = view.whole[scope][name];
    const curve = (view.curves[scope][name] ?? []).map((v, at) => level(v, view.points[at]?.[2]));
    const reading = el("b");
    /** @param {number} point */
    const read = (point) => {
      const value = point < 0 ? level(whole?.value, view.seconds) : curve[point];
      reading.textContent = shown({ ...whole, value: value ?? undefined }, unit);
    };
    read(-1);
    axis.onPoint.push(read);
    const on = String(!LAYOUT.hidden.includes(name));
    const attributes = { "aria-pressed": on, title: metrics[scope][name]?.about ?? "" };
    return { curve, paint, key: el("button", attributes, swatch(paint, stacked), label, reading) };
  });

  const frame = el("div", { class: "plot", role: "img", "aria-label": `${title} over time` });
  const visible = () => layers.filter(({ key }) => key.ariaPressed === "true");
  const redraw = mountPlot(frame, axis, visible, { stacked, share: unit === percent, unit });
  for (const { key } of layers) {
    key.addEventListener("click", () => {
      key.ariaPressed = String(key.ariaPressed !== "true");
      redraw();
    });
  }
  const heading = el("h4", {}, title, scope === "node" && el("small", {}, "whole node"));
  const legend = el("figcaption", {}, heading, ...layers.map(({ key }) => key));
  return el("figure", {}, legend, frame);
}
