// The data that is embedded in the page.

/** @import { Report } from "./data.js" */

/** @type {Report} */
export const REPORT = JSON.parse(document.getElementById("data")?.textContent ?? "");

export const LAYOUT = REPORT.layout;
