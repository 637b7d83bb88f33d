// @ts-check
// This script and those after it run as one. Text only ever enters the page as text nodes.
"use strict";

/**
 * @typedef {"skip" | "pass" | "blocked" | "error" | "fail"} Status
 * @typedef {{name: string, kind: string, platform: string}} Target
 * @typedef {{target: number, run: string, job: string, attempt: number, rerun?: string, evidence?: string[], notes?: string[]}} Origin
 * @typedef {{file: string, at: number, first: number, lines: string[] | null}} Excerpt
 * @typedef {{reason?: string, text?: string, facts?: string[], log?: Excerpt}} Detail
 * @typedef {{at: number, for?: number, text: string, status?: Status}} Mark
 * @typedef {{name: string, kind: string, marks?: Mark[], curve?: number[][], counts?: number[], width?: number}} Lane
 * @typedef {{run: string, name: string, start: string, seconds: number, lanes: Lane[]}} Recording
 * @typedef {object} Data
 * @property {string[]} names
 * @property {number} lines
 * @property {Target[]} targets
 * @property {Origin[]} origins
 * @property {Record<number, Detail>} details
 * @property {{title: string, lines: number[]}[] | null} findings
 * @property {Recording[] | null} recordings
 * @property {number[]} rows
 */

/** @param {string} id */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @type {Data} */
const data = JSON.parse(byId("data").textContent ?? "");

/** @type {Record<Status, string>} */
const SIGNS = { skip: "–", pass: "✓", blocked: "○", error: "!", fail: "✕" };

/** @param {Status | undefined} status */
const isBad = (status) => status === "fail" || status === "error" || status === "blocked";

/**
 * @template {keyof HTMLElementTagNameMap} T
 * @param {T} tag
 * @param {string} classes
 * @param {...(Node | string)} children
 */
function element(tag, classes, ...children) {
  const e = document.createElement(tag);
  if (classes) e.className = classes;
  e.append(...children);
  return e;
}

/**
 * @param {string} label
 * @param {() => void} action
 */
function button(label, action, classes = "control") {
  const b = element("button", classes, label);
  b.addEventListener("click", action);
  return b;
}

/**
 * Gives a rerun command its Copy button.
 * @param {Element} rerun
 */
function offerCopy(rerun) {
  const code = /** @type {HTMLElement} */ (rerun.querySelector("code"));
  const copy = button("Copy", () => {
    getSelection()?.selectAllChildren(code);
    copy.textContent = document.execCommand("copy") ? "Copied" : "Selected"; // the clipboard API needs HTTPS
  });
  rerun.append(copy);
}

document.querySelectorAll(".scripted, #theme").forEach((e) => e.removeAttribute("hidden"));
document.querySelectorAll(".rerun").forEach(offerCopy);
byId("theme").addEventListener("click", () => {
  const root = document.documentElement.dataset;
  const dark = root.theme ? root.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.theme = dark ? "light" : "dark";
});
