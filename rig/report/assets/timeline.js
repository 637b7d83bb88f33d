// @ts-check
// The timeline: lanes on one clock, redrawn for each window of time.

const timeline = data.recordings && ((recordings) => {
  const [LETTER, AXIS, ROW, MAX_ROWS, NARROWEST] = [6.8, 22, 22, 6, 1e-4];
  const svg = byId("lanes");
  const choice = /** @type {HTMLSelectElement} */ (byId("recording"));
  let recording = recordings[0];
  let [from, to, cursor, current, width, labels] = [0, 1, 0, 0, 1000, 150];
  /** @type {{lane: Lane, mark: Mark, at: number}[]} Every mark in order of time. A job is there at its end. */
  let moments = [];
  /** @type {Map<Mark, number>} The row of each job, as jobs overlap. */
  const stacked = new Map();

  /** @param {number} t */
  const x = (t) => labels + Math.min(1, Math.max(0, (t - from) / (to - from))) * (width - labels);
  /** @param {MouseEvent} event */
  const timeAt = (event) => from + Math.max(0, (event.clientX - svg.getBoundingClientRect().left - labels) / (width - labels)) * (to - from);
  /** @param {Mark} mark */
  const endOf = (mark) => mark.at + (mark.for ?? 0);
  /** @param {Mark} mark */
  const labelOf = (mark) => (mark.status ? SIGNS[mark.status] + " " : "") + mark.text;
  /** @type {(text: string, pixels: number) => string} */
  const fitted = (text, pixels) => (text.length * LETTER <= pixels ? text : pixels < 28 ? text.slice(0, +(pixels > 9)) : text.slice(0, pixels / LETTER - 1) + "…");

  /**
   * @param {Element} parent
   * @param {string} tag
   * @param {Record<string, string | number>} attributes
   */
  function draw(parent, tag, attributes, text = "") {
    const e = document.createElementNS(svg.namespaceURI, tag);
    for (const [name, value] of Object.entries(attributes)) e.setAttribute(name, String(value));
    e.textContent = text;
    return parent.appendChild(e);
  }

  /** @typedef {(g: Element, lane: Lane, top: number) => number} Painter It returns the height that it took. */

  /** @type {Painter} */
  function spans(g, lane, top) {
    let rows = 1;
    const painted = new Set();
    for (const mark of lane.marks ?? []) {
      const row = stacked.get(mark) ?? 0;
      rows = Math.max(rows, row + 1);
      const [left, y] = [x(mark.at), top + row * ROW];
      const [w, pixel] = [Math.max(2, x(endOf(mark)) - left), `${row} ${Math.round(left)} ${mark.status}`];
      if (endOf(mark) < from || mark.at > to || (w < 3 && painted.has(pixel))) continue;
      painted.add(pixel);
      draw(draw(g, "rect", { class: `span ${mark.status ?? ""}`, x: left, y: y + 3, width: w, height: ROW - 4, rx: 3 }), "title", {}, labelOf(mark));
      if (w > 14) draw(g, "text", { x: left + 4, y: y + 16, "pointer-events": "none" }, fitted(labelOf(mark), w - 4));
    }
    return rows * ROW + 2;
  }

  /** @type {Painter} A tick for each record, taller where they crowd. */
  function ticks(g, lane, top) {
    /** @type {Map<number, number>} */
    const crowd = new Map();
    for (const { at } of lane.marks ?? []) {
      if (at >= from && at <= to) crowd.set(Math.round(x(at)), (crowd.get(Math.round(x(at))) ?? 0) + 1);
    }
    const [most, bucket] = [Math.max(1, ...(lane.counts ?? [])), lane.width ?? 0];
    const counted = (lane.counts ?? []).map((n, i) => (n ? `M${x(i * bucket)} ${top + 28}v${-3 - (22 * n) / most}H${x((i + 1) * bucket)}V${top + 28}z` : ""));
    draw(g, "path", { class: "band", d: counted.join("") });
    draw(g, "path", { class: "curve", d: [...crowd].map(([at, n]) => `M${at} ${top + 28}v${-Math.min(24, 10 + 3 * Math.log2(n))}`).join("") });
    return 32;
  }

  /** @type {Painter} A level, or a current with its range. */
  function curve(g, lane, top) {
    const [points, analogue] = [lane.curve ?? [], lane.kind === "current"];
    const height = analogue ? 72 : 28;
    const steps = points
      .map(([at, least, mean, most], i) => ({ at, end: points[i + 1]?.[0] ?? recording.seconds, least, mean, most }))
      .filter((s) => s.least <= s.most && s.end >= from && s.at <= to);
    const peak = analogue ? steps.reduce((p, s) => Math.max(p, s.most), 1e-9) : 1;
    const y = (/** @type {number} */ value) => top + height - 5 - (Math.max(0, value) / peak) * (height - 10);
    draw(g, "path", { class: "band", d: steps.map((s) => `M${x(s.at)} ${y(analogue ? s.least : 0)}V${y(s.most)}H${x(s.end)}V${y(analogue ? s.least : 0)}z`).join("") });
    draw(g, "path", { class: "curve", d: steps.map((s, i) => `${steps[i - 1]?.end === s.at ? "L" : "M"}${x(s.at)} ${y(s.mean)}H${x(s.end)}`).join("") });
    if (analogue && steps.length) {
      const [scale, unit] = peak < 1e-3 ? [1e6, "µA"] : peak < 1 ? [1e3, "mA"] : [1, "A"];
      draw(g, "text", { x: 0, y: top + 34 }, `0 to ${(peak * scale).toPrecision(3)} ${unit}`);
    }
    for (const mark of lane.marks ?? []) {
      if (mark.status && endOf(mark) >= from && endOf(mark) <= to) draw(g, "text", { class: `bar ${mark.status}`, x: x(endOf(mark)), y: top + 17 }, SIGNS[mark.status]);
    }
    return height;
  }

  /** @type {Record<string, Painter>} */
  const PAINTERS = { jobs: spans, actions: spans, power: curve, line: curve, current: curve, console: ticks, packets: ticks, radio: ticks };

  function paint() {
    width = Math.max(svg.getBoundingClientRect().width, 250);
    labels = Math.min(width / 3, Math.max(110, ...recording.lanes.map((lane) => lane.name.length * LETTER + 12)));
    svg.replaceChildren();
    const axis = draw(svg, "g", {});
    let top = AXIS;
    for (const lane of recording.lanes) {
      const g = draw(svg, "g", { "data-kind": lane.kind });
      draw(g, "path", { class: "rule", d: `M0 ${top + 0.5}H${width}` });
      draw(draw(g, "text", { class: "name", x: 0, y: top + 17 }, fitted(lane.name, labels - 6)), "title", {}, lane.name);
      top += PAINTERS[lane.kind](g, lane, top) + 2;
    }
    const rough = ((to - from) * 110) / (width - labels);
    const power = Math.floor(Math.log10(rough));
    const step = 10 ** power * ([1, 2, 5].find((n) => n * 10 ** power >= rough) ?? 10);
    const digits = Math.max(0, -Math.floor(Math.log10(step)));
    for (let t = Math.ceil(from / step) * step; t <= to; t += step) {
      draw(axis, "path", { class: "rule", d: `M${x(t)} 4V${top}` });
      if (x(t) < width - 50) draw(axis, "text", { x: x(t) + 4, y: 14 }, `${t.toFixed(digits)} s`);
    }
    if (cursor >= from && cursor <= to) draw(svg, "path", { class: "cursor", d: `M${x(cursor)} 0V${top}` });
    svg.setAttribute("height", String(top));
    byId("window").textContent = `${from.toFixed(digits + 1)} s to ${to.toFixed(digits + 1)} s`;
  }

  /** @type {(start: number, end: number) => void} */
  function view(start, end) {
    const whole = Math.max(recording.seconds, NARROWEST);
    const length = Math.min(whole, Math.max(end - start, NARROWEST));
    from = Math.min(Math.max(start, 0), whole - length);
    to = from + length;
    paint();
  }

  /** @param {number} factor */
  function zoom(factor, around = cursor >= from && cursor <= to ? cursor : (from + to) / 2) {
    view(around - (around - from) * factor, around + (to - around) * factor);
  }

  /**
   * Puts the cursor on a moment, and lists those around it.
   * @param {number} index
   */
  function select(index) {
    current = Math.min(Math.max(index, 0), moments.length - 1);
    cursor = moments[current]?.at ?? 0;
    const [start, list] = [Math.max(0, current - 100), byId("moments")];
    const pad = Math.max(...recording.lanes.map((lane) => lane.name.length));
    list.replaceChildren(...moments.slice(start, current + 100).map(({ lane, mark, at }, i) =>
      element(start + i === current ? "mark" : "span", "", `${start + i === current ? "▶" : " "} ${at.toFixed(4).padStart(9)} s  ${lane.name.padEnd(pad)}  ${labelOf(mark)}`)));
    const marked = list.querySelector("mark");
    if (marked) list.scrollTop += marked.getBoundingClientRect().top - list.getBoundingClientRect().top - list.clientHeight * 0.7;
    if (cursor < from || cursor > to) view(cursor - (to - from) / 2, cursor + (to - from) / 2);
    else paint();
  }

  /** @param {number} index */
  function frame(index) {
    const { mark } = moments[index];
    const margin = Math.max((mark.for ?? 0) * 0.1, 0.002);
    view(mark.at - margin, endOf(mark) + margin);
    select(index);
  }

  /** @param {Recording} chosen */
  function load(chosen) {
    recording = chosen;
    choice.selectedIndex = recordings.indexOf(chosen);
    moments = chosen.lanes
      .flatMap((lane) => (lane.marks ?? []).map((mark) => ({ lane, mark, at: lane.kind === "jobs" ? endOf(mark) : mark.at })))
      .sort((a, b) => a.at - b.at);
    for (const lane of chosen.lanes.filter((l) => l.kind === "jobs")) {
      const busyUntil = Array(MAX_ROWS).fill(0);
      for (const mark of (lane.marks ?? []).sort((a, b) => a.at - b.at)) {
        const row = Math.max(0, busyUntil.findIndex((t) => t <= mark.at));
        busyUntil[row] = endOf(mark);
        stacked.set(mark, row);
      }
    }
    const problem = moments.findIndex((m) => isBad(m.mark.status));
    byId("trouble").hidden = problem < 0;
    [from, to] = [0, Math.max(chosen.seconds, NARROWEST)];
    select(problem);
  }

  /** @type {Record<string, () => void>} */
  const KEYS = {
    "+": () => zoom(0.5), "=": () => zoom(0.5), "-": () => zoom(2), 0: () => view(0, Infinity),
    arrowleft: () => view(from - (to - from) / 5, to - (to - from) / 5),
    arrowright: () => view(from + (to - from) / 5, to + (to - from) / 5),
    n: () => select(current + 1), p: () => select(current - 1),
  };
  svg.addEventListener("keydown", (event) => {
    const act = KEYS[event.key.toLowerCase()];
    if (!act || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    act();
  });
  svg.addEventListener("wheel", (event) => {
    if (!event.ctrlKey) return; // a plain wheel scrolls the page; a pinch arrives with Ctrl
    event.preventDefault();
    zoom(event.deltaY > 0 ? 1.25 : 0.8, timeAt(event));
  }, { passive: false });
  svg.addEventListener("pointerdown", (down) => {
    const start = timeAt(down);
    const band = draw(svg, "path", { class: "band" });
    svg.setPointerCapture(down.pointerId);
    svg.onpointermove = (move) => band.setAttribute("d", `M${x(start)} 0H${x(timeAt(move))}v9999H${x(start)}z`);
    svg.onpointerup = svg.onpointercancel = (up) => {
      svg.onpointermove = svg.onpointerup = svg.onpointercancel = null;
      if (up.type === "pointercancel") paint();
      else if (Math.abs(up.clientX - down.clientX) > 4) view(Math.min(start, timeAt(up)), Math.max(start, timeAt(up)));
      else select(moments.reduce((best, m, i) => (Math.abs(m.at - start) < Math.abs(moments[best].at - start) ? i : best), 0));
    };
  });
  byId("zoom-in").addEventListener("click", KEYS["+"]);
  byId("zoom-out").addEventListener("click", KEYS["-"]);
  byId("fit").addEventListener("click", KEYS[0]);
  byId("trouble").addEventListener("click", () => {
    const problems = [...moments.keys()].filter((i) => isBad(moments[i].mark.status));
    frame(problems.find((i) => i > current) ?? problems[0]);
  });
  recordings.forEach((r) => choice.add(new Option(`${r.name} (${r.run})`)));
  choice.hidden = recordings.length < 2;
  choice.addEventListener("input", () => load(recordings[choice.selectedIndex]));
  addEventListener("resize", paint);
  load(recording);

  /**
   * Returns what brings a job into view, if the timeline has it.
   * @param {string | undefined} run
   * @param {string | undefined} job
   */
  function jumpTo(run, job) {
    const home = recordings.find((r) => r.run === run);
    const mark = home?.lanes.filter((lane) => lane.kind === "jobs").flatMap((lane) => lane.marks ?? []).find((m) => m.text === job);
    return home && mark && (() => {
      load(home);
      frame(moments.findIndex((m) => m.mark === mark));
      byId("timeline").scrollIntoView();
      svg.focus({ preventScroll: true });
    });
  }

  for (const cause of /** @type {NodeListOf<HTMLElement>} */ (document.querySelectorAll(".fail > [data-job], .error > [data-job]"))) {
    const jump = jumpTo(cause.dataset.run, cause.dataset.job);
    if (jump) cause.querySelector(".rerun")?.append(button("Timeline", jump));
  }
  return { jumpTo };
})(data.recordings);
