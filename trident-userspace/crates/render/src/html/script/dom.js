// Builds elements. Strings become text nodes, so that nothing in the data is ever parsed as HTML.

/** @typedef {Node | string | false | null | undefined} Child */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string>} attributes
 * @param {Child[]} children
 */
export function el(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  for (const child of children) if (child) element.append(child);
  return element;
}

/**
 * @param {string} id
 * @param {string} title
 * @param {Child[]} children
 */
export function section(id, title, ...children) {
  return el("section", { id }, el("h2", {}, title), ...children);
}

/** @param {Child[]} children */
export function aside(...children) {
  return el("p", { class: "dim" }, ...children);
}

/**
 * @param {string} summary
 * @param {Child[]} children
 */
export function folded(summary, ...children) {
  return el("details", {}, el("summary", {}, summary), ...children);
}

/**
 * A bar that fills a share of its track.
 * @param {number} share
 * @param {string} colour
 */
export function bar(share, colour) {
  const fill = el("span");
  fill.style.width = `${100 * Math.max(0, Math.min(1, share))}%`;
  fill.style.background = colour;
  return el("span", { class: "bar" }, fill);
}
