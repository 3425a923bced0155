// Draws curves with uPlot: as steps, since a point stands for a stretch of time.

import { MARGINS } from "./axis.js";
import { area, GRID, INK, PAINTS, pattern } from "./paint.js";

/** @import { TimeAxis } from "./axis.js" */
/** @import { Curve, Point } from "./data.js" */
/** @import { Paint } from "./paint.js" */
/** @import { Unit } from "./units.js" */
/** @typedef {{ curve: Curve, paint: Paint }} Layer */
/** @typedef {{ stacked: boolean, share: boolean, unit: Unit }} Look */

const FONT = "12px system-ui, sans-serif";

/** uPlot's tick formats: the step in seconds, the usual format, then those for a new year, etc. */
const TICKS = [
  [86_400, "{MMM} {D}", null, null, null, null, null, null, 1],
  [60, "{HH}:{mm}", null, null, "{MMM} {D}, {HH}:{mm}", null, null, null, 0],
  [1, "{HH}:{mm}:{ss}", null, null, null, null, null, null, 1],
  [0.001, "{mm}:{ss}.{fff}", null, null, null, null, null, null, 1],
];

/**
 * The data for uPlot: both ends of each point, and a null wherever a gap follows a point.
 * @param {Point[]} points
 * @param {Curve[]} curves
 * @returns {uPlot.AlignedData}
 */
function steps(points, curves) {
  const corners = points.flatMap(([start, end], at) => {
    const ends = [start, end].map((time) => ({ time, at }));
    return (points[at + 1]?.[0] ?? end) > end ? [...ends, { time: end, at: -1 }] : ends;
  });
  const values = curves.map((curve) => corners.map(({ at }) => curve[at] ?? null));
  return [corners.map(({ time }) => time), ...values];
}

/**
 * Stacks each layer on those before it. The tallest comes first, so the others paint over it.
 * @param {Layer[]} layers
 */
function piled(layers) {
  /** @type {number[]} */
  const tops = [];
  /** @type {(value: number | null, at: number) => number | null} */
  const raise = (value, at) => {
    if (value === null) return null;
    tops[at] = (tops[at] ?? 0) + Math.max(0, value);
    return tops[at];
  };
  return layers.map(({ curve, paint }) => ({ curve: curve.map(raise), paint })).reverse();
}

/**
 * Hatches the gaps, and draws a line at each marker and between phases.
 * @param {uPlot} plot
 * @param {TimeAxis} axis
 */
function annotate(plot, axis) {
  const { ctx: pen, bbox: box } = plot;
  const x = (/** @type {number} */ time) => plot.valToPos(time, "x", true);
  pen.save();
  pen.beginPath();
  pen.rect(box.left, box.top, box.width, box.height);
  pen.clip();
  pen.fillStyle = pattern("#80808014", PAINTS.orange.texture, "#80808055");
  axis.view.points.forEach(([, end], at) => {
    const next = axis.view.points[at + 1]?.[0] ?? end;
    if (next > end) pen.fillRect(x(end), box.top, x(next) - x(end), box.height);
  });
  pen.strokeStyle = INK;
  pen.lineWidth = devicePixelRatio;
  /** @type {(times: number[], dash: number[]) => void} */
  const rule = (times, dash) => {
    pen.setLineDash(dash.map((length) => length * devicePixelRatio));
    pen.stroke(
      new Path2D(times.map((t) => `M${Math.round(x(t))} ${box.top}v${box.height}`).join("")),
    );
  };
  const cuts = axis.phases.slice(1).map((phase) => phase.start);
  const markers = axis.view.markers.map((marker) => marker.time);
  rule(cuts, []);
  rule(markers, [2, 3]);
  pen.restore();
}

/**
 * @param {HTMLElement} frame
 * @param {TimeAxis} axis
 * @param {Layer[]} layers
 * @param {Look} look
 */
function createPlot(frame, axis, layers, { stacked, share, unit }) {
  const drawn = stacked ? piled(layers) : layers;
  const lines = {
    stroke: INK,
    font: FONT,
    grid: { stroke: GRID, width: 1 },
    ticks: { show: false },
  };
  /** @type {uPlot.Options} */
  const options = {
    width: frame.clientWidth,
    height: stacked && layers.length > 2 ? 180 : 120,
    padding: [8, MARGINS.right, 0, 0],
    legend: { show: false },
    scales: {
      x: { range: () => [axis.from, axis.to] },
      y: { range: (_plot, _least, most) => [0, share && most <= 1.05 ? 1 : most * 1.08 || 1] },
    },
    axes: [
      { ...lines, size: 26, gap: 9, space: 110, values: TICKS },
      { ...lines, size: MARGINS.left, space: 28, values: (_plot, ticks) => ticks.map(unit) },
    ],
    series: [
      {},
      ...drawn.map(({ paint }) => ({
        points: { show: false },
        ...(stacked
          ? { fill: area(paint), width: 0 }
          : { stroke: paint.colour, width: 2, dash: paint.dash.map((n) => n * devicePixelRatio) }),
      })),
    ],
    cursor: {
      y: false,
      points: { show: false },
      drag: { setScale: false },
      sync: { key: "time", filters: { pub: (type) => ["mousemove", "mouseleave"].includes(type) } },
    },
    hooks: {
      draw: [
        (plot) => {
          annotate(plot, axis);
          Object.assign(plot.root.dataset, { from: plot.scales.x?.min, to: plot.scales.x?.max });
        },
      ],
      setSelect: [
        (plot) => {
          const { left, width } = plot.select;
          plot.setSelect({ left: 0, top: 0, width: 0, height: 0 }, false);
          if (width > 3) axis.zoom(plot.posToVal(left, "x"), plot.posToVal(left + width, "x"));
        },
      ],
    },
  };
  const curves = drawn.map((layer) => layer.curve);
  const plot = new uPlot(options, steps(axis.view.points, curves), frame);
  plot.over.addEventListener("dblclick", () => axis.zoom());
  plot.over.addEventListener("mousemove", (event) => axis.point(plot.posToVal(event.offsetX, "x")));
  plot.over.addEventListener("mouseleave", () => axis.point(Number.NaN));
  return plot;
}

/**
 * Keeps a plot in `frame` that follows the axis and the frame's width.
 * @param {HTMLElement} frame
 * @param {TimeAxis} axis
 * @param {() => Layer[]} layers
 * @param {Look} look
 * @returns {() => void} What to call when the layers have changed.
 */
export function mountPlot(frame, axis, layers, look) {
  /** @type {uPlot | undefined} */
  let plot;
  const draw = () => {
    plot?.destroy();
    plot = createPlot(frame, axis, layers(), look);
  };
  const observer = new ResizeObserver(() => {
    if (plot?.width !== frame.clientWidth) requestAnimationFrame(draw);
  });
  // The frame has a width only once the page holds it.
  queueMicrotask(() => {
    draw();
    observer.observe(frame);
  });
  axis.onZoom.push(() => plot?.setScale("x", { min: axis.from, max: axis.to }));
  axis.onClose.push(() => {
    observer.disconnect();
    plot?.destroy();
  });
  return draw;
}
