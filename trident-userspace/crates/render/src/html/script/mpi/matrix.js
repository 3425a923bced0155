// The matrix of the traffic from each rank to each other rank.

import { aside, el } from "../dom.js";
import { prefixed, tally } from "../units.js";
import { rankAxis, rankBinCount, rankBinName } from "./bins.js";

/** @import { Mpi, MpiCell } from "../data.js" */

/** The faintest shade, which still tells the least traffic from none. */
const FAINTEST_CELL = 0.2;

/** @param {Mpi} mpi */
export function matrixFigure(mpi) {
  const title = el("h3", {}, "Who sends to whom");
  if (mpi.matrix.length === 0) {
    return el(
      "figure",
      { id: "matrix" },
      title,
      aside("No point-to-point message to a known rank."),
    );
  }
  const side = rankBinCount(mpi);
  const canvas = el("canvas", { role: "img", "aria-label": "The communication matrix" });
  canvas.width = canvas.height = side;
  const [readout, scale] = [el("p", { class: "readout" }), el("p", { class: "scale" })];
  const menu = el("select", { "aria-label": "Colour by" }, el("option", {}, "Bytes"));
  menu.append(el("option", {}, "Messages"));
  if (mpi.figures.bytes_sent == null) menu.selectedIndex = 1;

  /** @param {MpiCell} cell */
  const describe = ([from, to, messages, bytes]) => {
    const size = bytes === 0 && mpi.unknownSizes ? "" : `${prefixed("B")(bytes)} in `;
    const amount = `${size}${tally(messages)} message${messages === 1 ? "" : "s"}`;
    return `${rankBinName(mpi, from)} → ${rankBinName(mpi, to)}: ${messages ? amount : "nothing"}`;
  };
  const amount = (/** @type {MpiCell} */ cell) => (menu.selectedIndex === 0 ? cell[3] : cell[2]);
  const heaviest = () => mpi.matrix.reduce((a, b) => (amount(b) > amount(a) ? b : a));
  const rest = () => readout.replaceChildren(`Most: ${describe(heaviest())}`);
  const draw = () => {
    const pen = canvas.getContext("2d");
    if (!pen) return;
    const most = amount(heaviest());
    pen.clearRect(0, 0, side, side);
    pen.fillStyle = getComputedStyle(document.documentElement).getPropertyValue("--traffic");
    for (const cell of mpi.matrix) {
      pen.globalAlpha = FAINTEST_CELL + (1 - FAINTEST_CELL) * (amount(cell) / (most || 1));
      pen.fillRect(cell[1], cell[0], 1, 1);
    }
    const unit = menu.selectedIndex === 0 ? prefixed("B") : tally;
    scale.replaceChildren("some", el("i"), unit(most));
    rest();
  };
  menu.addEventListener("change", draw);
  canvas.addEventListener("pointerleave", rest);
  canvas.addEventListener("pointermove", ({ offsetX, offsetY }) => {
    const bin = (/** @type {number} */ offset) =>
      Math.max(0, Math.min(side - 1, Math.floor((side * offset) / canvas.clientWidth)));
    const [from, to] = [bin(offsetY), bin(offsetX)];
    const cell = mpi.matrix.find((it) => it[0] === from && it[1] === to);
    readout.replaceChildren(describe(cell ?? [from, to, 0, 0]));
  });
  draw();
  return el(
    "figure",
    { id: "matrix" },
    title,
    aside("Point-to-point messages, from a row's ranks to a column's."),
    el(
      "div",
      { class: "frame" },
      rankAxis(mpi, "down"),
      canvas,
      el("span"),
      rankAxis(mpi, "across"),
    ),
    el("div", { class: "key" }, menu, scale),
    readout,
  );
}
