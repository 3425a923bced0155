// The time axis that all charts share: the range in view, and the time under the pointer.

/** @import { Phase, View } from "./data.js" */

/** The pixels to the left and the right of every plot, so that they line up. */
export const MARGINS = { left: 76, right: 24 };

export class TimeAxis {
  /** @type {(() => void)[]} */
  onZoom = [];
  /** Each listener gets the index of a point, or -1. @type {((point: number) => void)[]} */
  onPoint = [];
  /** @type {(() => void)[]} */
  onClose = [];

  /**
   * @param {View} view
   * @param {Phase[]} phases
   */
  constructor(view, phases) {
    this.view = view;
    this.phases = phases;
    this.start = view.points[0]?.[0] ?? 0;
    this.end = view.points.at(-1)?.[1] ?? 1;
    this.from = this.start;
    this.to = this.end;
  }

  /** Without arguments, shows all the time. */
  zoom(from = this.start, to = this.end) {
    if (to - from < 0.005) return;
    this.from = Math.max(from, this.start);
    this.to = Math.min(to, this.end);
    for (const follow of this.onZoom) follow();
  }

  /** @param {number} time NaN if the pointer is on no chart. */
  point(time) {
    const point = this.view.points.findIndex(([start, end]) => start <= time && time < end);
    for (const follow of this.onPoint) follow(point);
  }

  /** Frees the charts, which the window would otherwise keep. */
  close() {
    for (const close of this.onClose) close();
  }
}
