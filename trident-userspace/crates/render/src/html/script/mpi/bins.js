// Names for the bins that neighbouring ranks share.

import { el } from "../dom.js";

/** @import { Mpi } from "../data.js" */

/** @param {Mpi} mpi */
export function rankBinCount({ lastRank, binWidth }) {
  return Math.floor(lastRank / binWidth) + 1;
}

/**
 * @param {Mpi} mpi
 * @param {number} index
 */
export function rankBinName({ lastRank, binWidth }, index) {
  const [first, last] = [index * binWidth, Math.min(lastRank, (index + 1) * binWidth - 1)];
  return first === last ? `rank ${first}` : `ranks ${first}–${last}`;
}

/**
 * The first rank of some bins, evenly spaced.
 * @param {Mpi} mpi
 * @param {"across" | "down"} direction
 */
export function rankAxis(mpi, direction) {
  const count = rankBinCount(mpi);
  const most = mpi.lastRank < 10_000 ? 8 : 4;
  const step = 2 ** Math.max(0, Math.ceil(Math.log2(count / most)));
  const labels = Array.from({ length: count }, (_, index) =>
    el("span", {}, index % step === 0 && String(index * mpi.binWidth)),
  );
  return el("div", { class: `ticks ${direction}` }, ...labels);
}
