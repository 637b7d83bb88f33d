// @ts-check
"use strict";

/** @type {(ms: number) => Promise<void>} */
const pause = (ms) => new Promise((done) => setTimeout(done, ms));

/**
 * Asks the server again and again. While it does not answer, the page says that it is out of date.
 * @param {string} url
 * @param {(response: Response) => Promise<void>} use
 */
async function follow(url, use) {
  const stale = /** @type {HTMLElement} */ (document.getElementById("stale"));
  for (; ; await pause(2000)) {
    try {
      const response = await fetch(url);
      if (response.status === 401) return location.reload();
      if (!response.ok) throw new Error(response.statusText);
      stale.textContent = "";
      await use(response);
    } catch {
      stale.textContent = "The server does not answer. This page is out of date.";
    }
  }
}

/**
 * Swaps in the parts that have changed, and keeps the focus on its link.
 * @param {HTMLElement} main
 * @param {Response} response
 */
async function refresh(main, response) {
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  const focused = document.activeElement?.getAttribute("href");
  for (const part of [...main.children]) {
    const next = fresh.getElementById(part.id);
    if (!next || next.isEqualNode(part)) continue;
    const hadFocus = part.contains(document.activeElement);
    part.replaceWith(next);
    if (hadFocus) [...next.querySelectorAll("a")].find((a) => a.getAttribute("href") === focused)?.focus();
  }
}

/**
 * Shows the end of a console's output, without its colour and cursor sequences.
 * @param {HTMLElement} screen
 * @param {Response} response
 */
async function watch(screen, response) {
  const chunks = /** @type {ReadableStream} */ (response.body).pipeThrough(new TextDecoderStream()).getReader();
  let text = screen.textContent ?? "";
  let drawing = false;
  const draw = () => {
    const atEnd = screen.scrollTop + screen.clientHeight >= screen.scrollHeight - 20;
    screen.textContent = text.replace(/\x1b\[[0-?]*[ -\/]*[@-~]|[\0-\x08\x0b-\x1f]/g, "");
    if (atEnd) screen.scrollTop = screen.scrollHeight;
    drawing = false;
  };
  screen.dataset.connected = "true";
  for (let chunk = await chunks.read(); !chunk.done; chunk = await chunks.read()) {
    text = (text + chunk.value).slice(-200_000);
    if (!drawing) setTimeout(draw, 100);
    drawing = true;
  }
}

/** @param {HTMLFormElement} form */
function signInByFile(form) {
  const picker = /** @type {HTMLInputElement} */ (document.getElementById("file"));
  picker.onchange = async () => {
    const text = (await picker.files?.[0]?.slice(0, 65536).text()) ?? "";
    for (const key of ["name", "secret"]) {
      const input = /** @type {HTMLInputElement} */ (form.elements.namedItem(key));
      input.value = text.match(new RegExp(`^${key}: *["']?([\\w-]+)`, "m"))?.[1] ?? "";
    }
    if (form.checkValidity()) form.submit();
    else /** @type {HTMLElement} */ (document.getElementById("refusal")).textContent = "That is not a lab file: it has no name and secret.";
  };
}

{
  const main = /** @type {HTMLElement} */ (document.querySelector("main"));
  const screen = document.getElementById("console");
  const form = document.getElementById("sign-in");
  if (main.dataset.live === "true") follow(location.href, (response) => refresh(main, response));
  if (screen) follow(location.pathname.replace("/console/", "/output/"), (response) => watch(screen, response));
  if (form instanceof HTMLFormElement) signInByFile(form);
}
