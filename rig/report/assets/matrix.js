// @ts-check
// The case-by-target matrix, and the dialog for one cell. Only one page of lines is in the document.

(() => {
  const PAGE = 25;
  /** @type {Status[]} Indexed by rank. */
  const STATUSES = ["error", "skip", "pass", "blocked", "error", "fail"];
  const [LINE, NAME, ORIGIN, RANK, MILLISECONDS, FIELDS] = [0, 1, 2, 3, 4, 5];
  const rowCount = data.rows.length / FIELDS;
  for (let at = 0, line = 0; at < data.rows.length; at += FIELDS) {
    data.rows[at + LINE] = line += data.rows[at + LINE];
    data.rows[at + NAME] ||= line;
  }
  /** @type {(row: number, which: number) => number} */
  const field = (row, which) => data.rows[row * FIELDS + which];
  /** @param {number} row */
  const originOf = (row) => data.origins[field(row, ORIGIN)];
  /** @param {number} row */
  const statusOf = (row) => STATUSES[field(row, RANK)];

  // The rows of a line are chained, and lines that went wrong come first.
  const first = new Int32Array(data.lines).fill(-1);
  const next = new Int32Array(rowCount);
  const trouble = new Uint8Array(data.lines);
  const counts = STATUSES.map(() => 0);
  const bad = STATUSES.map(isBad);
  for (let row = rowCount - 1; row >= 0; row--) {
    const line = field(row, LINE);
    const rank = field(row, RANK);
    next[row] = first[line];
    first[line] = row;
    if (bad[rank] && rank > trouble[line]) trouble[line] = rank;
    counts[rank]++;
  }
  /** @type {Map<Status, number>} */
  const totals = new Map();
  STATUSES.forEach((status, rank) => counts[rank] && totals.set(status, (totals.get(status) ?? 0) + counts[rank]));
  const byTrouble = STATUSES.map(() => /** @type {number[]} */ ([]));
  for (let line = 0; line < data.lines; line++) byTrouble[trouble[line]].push(line);
  const order = byTrouble.reduce((rest, worse) => worse.concat(rest));

  /** @param {number} line */
  function rowsOf(line) {
    const rows = [];
    for (let row = first[line]; row >= 0; row = next[row]) rows.push(row);
    return rows;
  }

  const search = /** @type {HTMLInputElement} */ (byId("search"));
  const target = /** @type {HTMLSelectElement} */ (byId("target"));
  const finding = /** @type {HTMLSelectElement} */ (byId("finding"));
  const grid = /** @type {HTMLTableElement} */ (byId("grid"));
  const dialog = /** @type {HTMLDialogElement} */ (byId("case"));
  /** @type {Set<Status>} */
  const wanted = new Set();
  let matches = order;
  let from = 0;

  function filter() {
    const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
    const lines = finding.value ? new Set(data.findings?.[+finding.value].lines) : null;
    /** @param {number} row */
    const fits = (row) => {
      if (wanted.size && !wanted.has(statusOf(row))) return false;
      if (target.value && originOf(row).target !== +target.value) return false;
      if (!words.length) return true;
      const detail = data.details[row];
      const text = `${data.names[field(row, LINE)]} ${data.names[field(row, NAME)]} ${detail?.reason ?? ""} ${detail?.text ?? ""}`.toLowerCase();
      return words.every((word) => text.includes(word));
    };
    matches = order.filter((line) => (!lines || lines.has(line)) && rowsOf(line).some(fits));
    show(0);
  }

  /** @param {number} start */
  function show(start) {
    from = start;
    const lines = matches.slice(from, from + PAGE);
    const columns = target.value ? [+target.value] : [...data.targets.keys()];
    const headings = columns.map((c) => {
      const { name, kind, platform } = data.targets[c];
      const parts = (name || "the run").split(/(?<=\/)/).flatMap((part) => [part, element("wbr", "")]);
      const heading = element("th", "", ...parts, element("small", "", name ? kind : "as a whole"));
      heading.title = platform;
      return heading;
    });
    grid.tHead?.replaceChildren(element("tr", "", element("th", "", "Case"), ...headings));
    grid.tBodies[0].replaceChildren(...lines.map((line) => {
      const name = element("th", "", data.names[line]);
      name.scope = "row";
      const rows = rowsOf(line);
      return element("tr", "", name, ...columns.map((c) => cell(line, rows.filter((row) => originOf(row).target === c))));
    }));
    grid.querySelector("button")?.setAttribute("tabindex", "0");
    const count = (/** @type {number} */ n) => n.toLocaleString("en");
    byId("shown").textContent = matches.length ? `${count(from + 1)} to ${count(from + lines.length)} of ${count(matches.length)}` : "No case matches";
    byId("previous").toggleAttribute("disabled", from === 0);
    byId("next").toggleAttribute("disabled", from + PAGE >= matches.length);
    byId("previous").hidden = byId("next").hidden = matches.length <= PAGE;
  }

  /**
   * @param {number} line
   * @param {number[]} rows
   */
  function cell(line, rows) {
    if (!rows.length) return element("td", "");
    rows.sort((a, b) => field(b, RANK) - field(a, RANK));
    const status = statusOf(rows[0]);
    const alike = rows.filter((row) => statusOf(row) === status).length;
    const times = rows.length === 1 ? "" : alike === rows.length ? ` ×${alike}` : ` ${alike} of ${rows.length}`;
    const word = isBad(status) ? data.details[rows[0]]?.reason ?? status : status;
    const b = button(`${SIGNS[status]} ${word}${times}`, () => open(line, rows), `badge ${status}`);
    b.tabIndex = -1;
    b.ariaLabel = `${word === status ? "" : status + ": "}${word}${times}`;
    return element("td", "", b);
  }

  /**
   * @param {number} line
   * @param {number[]} rows
   */
  function open(line, rows) {
    byId("case-name").textContent = `${data.names[line]} on ${data.targets[originOf(rows[0]).target].name || "the run"}`;
    byId("attempts").replaceChildren(...rows.slice(0, 100).map(describe));
    dialog.showModal();
  }

  /** @param {string} file */
  function link(file) {
    const a = element("a", "", file);
    a.href = "./" + file.split("/").map(encodeURIComponent).join("/");
    return a;
  }

  /** @param {Excerpt} log */
  function quote(log) {
    const lines = (log.lines ?? []).map((text, i) => {
      const line = element(log.first + i === log.at ? "mark" : "span", "", text);
      line.dataset.n = String(log.first + i);
      return line;
    });
    return element("figure", "log", element("figcaption", "", link(log.file)), element("pre", "", ...lines));
  }

  /** @param {number} row */
  function describe(row) {
    const [status, origin, detail, id] = [statusOf(row), originOf(row), data.details[row] ?? {}, data.names[field(row, NAME)]];
    const article = element("article", status, element("p", "",
      element("span", "badge", `${SIGNS[status]} ${status}${detail.reason ? ": " + detail.reason : ""}`), " ", element("code", "", id),
      element("span", "soft", ` · ${field(row, MILLISECONDS) / 1000} s · attempt ${origin.attempt} · ${origin.run}`)));
    if (detail.text) article.append(element("pre", "", detail.text));
    if (detail.facts) article.append(element("pre", "", detail.facts.join("\n")));
    for (const note of origin.notes ?? []) article.append(element("p", "soft", "Note: " + note));
    if (detail.log?.lines) article.append(quote(detail.log));
    if (origin.evidence) article.append(element("p", "soft", "Evidence:", ...origin.evidence.flatMap((file) => [" ", link(file)])));
    if (origin.rerun) {
      const word = /^[\w@%+=:,./-]+$/.test(id) ? id : `'${id.replaceAll("'", "'\\''")}'`;
      const command = data.targets[origin.target].name ? `${origin.rerun} --case ${word}` : origin.rerun;
      offerCopy(article.appendChild(element("p", "rerun", element("span", "soft", "Run again"), element("code", "", command))));
    }
    const jump = timeline?.jumpTo(origin.run, origin.job);
    if (jump) {
      article.append(element("p", "", button("Show on the timeline", () => {
        dialog.close();
        jump();
      })));
    }
    return article;
  }

  // The grid is one stop for Tab; the arrows move inside it.
  grid.addEventListener("keydown", (event) => {
    const step = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] }[event.key];
    const here = /** @type {HTMLElement} */ (event.target);
    const [td, tr] = [here.closest("td"), here.closest("tr")];
    if (!step || !td || !tr) return;
    event.preventDefault();
    const column = (/** @type {HTMLElement} */ b) => b.closest("td")?.cellIndex ?? 0;
    const buttons = [...(grid.rows[tr.rowIndex + step[0]]?.querySelectorAll("button") ?? [])];
    const [nearest] = buttons
      .filter((b) => !step[1] || Math.sign(column(b) - td.cellIndex) === step[1])
      .sort((a, b) => Math.abs(column(a) - td.cellIndex) - Math.abs(column(b) - td.cellIndex));
    if (nearest) {
      [here.tabIndex, nearest.tabIndex] = [-1, 0];
      nearest.focus();
    }
  });
  document.addEventListener("keydown", (event) => {
    if (event.key === "/" && event.target !== search && !dialog.open) {
      event.preventDefault();
      search.focus();
    }
  });

  for (const status of STATUSES.slice(1).reverse().filter((s) => totals.has(s))) {
    const chip = button(`${SIGNS[status]} ${status} ${totals.get(status)?.toLocaleString("en")}`, () => {
      if (!wanted.delete(status)) wanted.add(status);
      chip.ariaPressed = String(wanted.has(status));
      filter();
    }, `control chip ${status}`);
    chip.ariaPressed = "false";
    byId("filters").append(chip);
  }
  data.targets.forEach((t, i) => target.add(new Option(t.name || "the run", String(i))));
  data.findings?.forEach((f, i) => finding.add(new Option(f.title, String(i))));
  target.hidden = data.targets.length < 2;
  finding.hidden = !data.findings;
  for (const control of [search, target, finding]) control.addEventListener("input", filter);
  byId("previous").addEventListener("click", () => show(from - PAGE));
  byId("next").addEventListener("click", () => show(from + PAGE));
  show(0);
})();
