// The top-down view as a flame graph that hangs from its root. A click zooms.

import { el } from "../dom.js";
import { hundredths, percent } from "../units.js";
import { colouring, hasSlots, slotsOf } from "./causes.js";
import { isMatch, lineage, ranked, tenths } from "./tree.js";

/** @import { Cause } from "./causes.js" */
/** @import { Call, Measure, Tree } from "./tree.js" */

const FLAME_ROW = 20;
/** The least width of a box, and of a box with a label, as shares of the whole width. */
const NARROWEST = { drawn: 0.001, named: 0.02 };

export class Flame {
  #boxes = el("div");
  #window = el("div", { class: "flame" }, this.#boxes);
  #legend = el("p", { class: "causes" });
  #detail = el("p", { class: "detail" });
  #reset = el("button", { id: "whole-flame", class: "action" }, "Zoom out");
  /** @type {Map<EventTarget | null, Call>} */
  #calls = new Map();
  /** @type {Call | undefined} */
  #focus;
  #query = "";
  #tree;
  #measure;
  #topDown;

  /**
   * @param {Tree} tree
   * @param {Measure} measure
   * @param {(call: Call | undefined) => void} onZoom
   */
  constructor(tree, measure, onZoom) {
    this.#tree = tree;
    this.#measure = measure;
    this.#topDown = tree.calls.some(hasSlots);
    const zoom = (/** @type {Call | undefined} */ call) => {
      this.#focus = call;
      this.#draw();
      onZoom(call);
      const focused = [...this.#calls].find(([, own]) => own === call)?.[0];
      if (focused instanceof HTMLElement) focused.focus({ preventScroll: true });
    };
    this.#boxes.addEventListener("click", ({ target }) => {
      if (this.#calls.has(target)) zoom(this.#calls.get(target));
    });
    for (const kind of ["mouseover", "focusin"]) {
      this.#boxes.addEventListener(kind, ({ target }) => this.#tell(this.#calls.get(target)));
    }
    this.#boxes.addEventListener("mouseleave", () => this.#tell(undefined));
    this.#boxes.addEventListener("keydown", ({ key }) => key === "Escape" && zoom(undefined));
    this.#reset.addEventListener("click", () => zoom(undefined));
    const above = el("div", { class: "tools" }, this.#legend, this.#reset);
    this.element = el("figure", { id: "flame" }, above, this.#window, this.#detail);
  }

  /**
   * @param {Measure} measure
   * @param {string} query
   */
  show(measure, query) {
    if (this.#focus && measure.of(this.#focus.total) <= 0) this.#focus = undefined;
    this.#measure = measure;
    this.#query = query;
    this.#draw();
  }

  /** Each call that is wide enough, with its left edge and width as shares. */
  #layout() {
    const [focus, measure] = [this.#focus, this.#measure];
    const whole = focus ? measure.of(focus.total) : measure.whole;
    const placed = lineage(focus).map((call) => ({ call, left: 0, width: 1 }));
    const next = [{ calls: focus?.children ?? this.#tree.roots, left: 0 }];
    for (let level = next.pop(); level; level = next.pop()) {
      let { left } = level;
      for (const call of ranked(level.calls, measure, "total")) {
        const width = measure.of(call.total) / whole;
        if (width < NARROWEST.drawn) break;
        placed.push({ call, left, width });
        next.push({ calls: call.children, left });
        left += width;
      }
    }
    return placed;
  }

  #draw() {
    const colours = colouring(this.#measure, this.#topDown);
    const placed = this.#layout();
    const depth = this.#focus?.depth ?? 0;
    /** @type {Set<Cause>} */
    const causes = new Set();
    this.#calls.clear();
    const boxes = placed.map(({ call, left, width }) => {
      const [{ label, kind }, cause] = [call.frame, colours.of(call)];
      const named = width >= NARROWEST.named;
      const box = el("button", { class: kind, "aria-label": label }, named && label);
      box.style.cssText = `left: ${100 * left}%; width: ${100 * width}%;
        top: ${FLAME_ROW * call.depth}px; --paint: ${cause.paint.colour}`;
      if (call.frame.full !== label) box.title = call.frame.full;
      box.tabIndex = named ? 0 : -1;
      box.dataset.cause = cause.label;
      box.classList.toggle("above", call.depth < depth);
      if (this.#query) box.classList.add(isMatch(call, this.#query) ? "match" : "other");
      causes.add(cause);
      this.#calls.set(box, call);
      return box;
    });
    const deepest = Math.max(0, ...placed.map(({ call }) => call.depth));
    this.#boxes.style.height = `${FLAME_ROW * (deepest + 1)}px`;
    this.#boxes.replaceChildren(...boxes);
    this.#window.scrollTop = FLAME_ROW * (depth - 4);
    const keys = [...causes].map(({ label, paint }) =>
      el("span", {}, el("i", { style: `--paint: ${paint.colour}` }), label),
    );
    this.#legend.replaceChildren(colours.title, ...keys);
    this.#reset.disabled = !this.#focus;
    this.#tell(undefined);
  }

  /** @param {Call | undefined} pointed */
  #tell(pointed) {
    const call = pointed ?? this.#focus;
    if (!call) {
      const hint = "Beneath each box is what it called; its width is its share. Click one to zoom.";
      return this.#detail.replaceChildren(el("span", { class: "dim hint" }, hint));
    }
    const { id, of, unit, whole } = this.#measure;
    const { frame, estimates, source, site, total, own } = call;
    const slots = slotsOf(estimates).map((it) => `${it.label} ${percent(estimates[it.name] ?? 0)}`);
    const facts = [
      `Total ${unit(of(total))} (${tenths(of(total) / whole)}), own ${unit(of(own))}`,
      id === "cpu" && estimates.ipc !== undefined && `IPC ≈ ${hundredths(estimates.ipc)}`,
      id === "cpu" && hasSlots(call)
        ? slots.join(", ")
        : colouring(this.#measure, this.#topDown).of(call).label,
    ];
    const places = [
      frame.kind === "inlined" && "inlined",
      !frame.label.endsWith(source) && source,
      site && `called at ${site}`,
    ];
    this.#detail.replaceChildren(
      el("span", {}, el("b", {}, frame.label), el("small", {}, places.filter(Boolean).join(", "))),
      el("span", {}, facts.filter(Boolean).join(" · ")),
    );
  }
}
