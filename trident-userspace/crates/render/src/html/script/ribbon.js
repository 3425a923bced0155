// The strip that stays above the charts: the time in view, the phases and the markers.

import { MARGINS } from "./axis.js";
import { el } from "./dom.js";
import { clock, stretch } from "./units.js";
import { accent } from "./verdict.js";

/** @import { TimeAxis } from "./axis.js" */

/**
 * A row in which each item lies above its time in the charts.
 * @param {TimeAxis} axis
 * @param {string} name
 * @param {{ element: HTMLElement, start: number, end: number }[]} items
 */
function lane(axis, name, items) {
  const place = () => {
    const at = (/** @type {number} */ time) => (100 * (time - axis.from)) / (axis.to - axis.from);
    for (const { element, start, end } of items) {
      const [left, right] = [Math.max(0, at(start)), Math.min(100, at(end))];
      element.hidden = right <= left;
      Object.assign(element.style, { left: `${left}%`, width: `${right - left}%` });
    }
  };
  place();
  axis.onZoom.push(place);
  const style = `grid-template-columns: ${MARGINS.left}px 1fr ${MARGINS.right}px`;
  const track = el("div", {}, ...items.map(({ element }) => element));
  const attributes = { class: `lane ${name.toLowerCase()}`, style };
  return items.length > 0 && el("div", attributes, el("span", {}, name), track);
}

/** @param {TimeAxis} axis */
export function ribbon(axis) {
  const time = el("b");
  const reset = el("button", { id: "whole-time" }, "Show all");
  /** @param {number} point */
  const tell = (point) => {
    const [from, to] = axis.view.points[point] ?? [axis.from, axis.to];
    time.textContent = stretch(from, to);
    reset.disabled = axis.from === axis.start && axis.to === axis.end;
  };
  tell(-1);
  axis.onPoint.push(tell);
  axis.onZoom.push(() => tell(-1));
  reset.addEventListener("click", () => axis.zoom());

  const phases = axis.phases.map(({ start, end, verdict }, at) => {
    const attributes = {
      style: accent(verdict),
      title: `${verdict.headline}. ${verdict.evidence.join(" ")}`,
    };
    const element = el("button", attributes, el("b", {}, `${at + 1} `), verdict.headline);
    element.addEventListener("click", () => axis.zoom(start, end));
    return { element, start, end };
  });
  const markers = axis.view.markers.map(({ time: start, label }, at, all) => ({
    element: el("span", { title: `${clock(start)}: ${label}` }, label),
    start,
    end: all[at + 1]?.time ?? axis.end,
  }));
  const hint = el("span", { class: "dim hint" }, "Drag across a chart to zoom.");
  return el(
    "div",
    { class: "ribbon" },
    el("div", { class: "status" }, time, hint, reset),
    lane(axis, "Phases", phases),
    lane(axis, "Markers", markers),
  );
}
