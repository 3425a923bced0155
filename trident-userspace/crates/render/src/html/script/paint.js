// Okabe and Ito's colours. Areas also have textures and lines dashes, to read without colour.

/** @typedef {{ colour: string, texture: string, dash: number[] }} Paint */

/** @satisfies {Record<string, Paint>} */
export const PAINTS = {
  green: { colour: "#009e73", texture: "", dash: [] },
  blue: { colour: "#0072b2", texture: "M0 4h8", dash: [] },
  orange: { colour: "#e69f00", texture: "M-1 9L9 -1M-1 1L1 -1M7 9L9 7", dash: [7, 3] },
  purple: { colour: "#cc79a7", texture: "M4 0v8", dash: [2, 2] },
  sky: { colour: "#56b4e9", texture: "M1 2h2M5 6h2", dash: [9, 3, 2, 3] },
  red: { colour: "#d55e00", texture: "M-1 -1L9 9M-1 7L1 9M7 -1L9 1", dash: [4, 4] },
  yellow: { colour: "#f0e442", texture: "M0 4h8M4 0v8", dash: [12, 4] },
  grey: { colour: "#999999", texture: "M3 4h2", dash: [1, 3] },
};

/** These greys are legible on white and on black, so print and dark mode need no redrawing. */
export const INK = "#7d7d7d";
export const GRID = "#80808026";

/**
 * @param {string} ground
 * @param {string} texture
 * @param {string} stroke
 */
export function pattern(ground, texture, stroke) {
  const tile = document.createElement("canvas");
  tile.width = tile.height = Math.round(8 * devicePixelRatio);
  const pen = tile.getContext("2d");
  if (!pen) return ground;
  pen.scale(tile.width / 8, tile.width / 8);
  pen.fillStyle = ground;
  pen.fillRect(0, 0, 8, 8);
  pen.strokeStyle = stroke;
  pen.stroke(new Path2D(texture));
  return pen.createPattern(tile, "repeat") ?? ground;
}

/** @param {Paint} paint */
export function area(paint) {
  return pattern(paint.colour, paint.texture, paint === PAINTS.yellow ? "#00000033" : "#ffffff4d");
}

/**
 * A sample of an area or a line, for a legend.
 * @param {Paint} paint
 * @param {boolean} filled
 */
export function swatch(paint, filled) {
  const canvas = document.createElement("canvas");
  canvas.className = "swatch";
  canvas.width = 22 * devicePixelRatio;
  canvas.height = 14 * devicePixelRatio;
  const pen = canvas.getContext("2d");
  if (pen && filled) {
    pen.fillStyle = area(paint);
    pen.fillRect(0, 0, canvas.width, canvas.height);
  } else if (pen) {
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.strokeStyle = paint.colour;
    pen.lineWidth = 2;
    pen.setLineDash(paint.dash);
    pen.stroke(new Path2D("M0 7h22"));
  }
  return canvas;
}
