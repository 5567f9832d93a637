// The list of every object, its filters, and the player. browser.py packs the data.
//
// A link's address has the keys `objects`, which numbers the lists of a page; any of FILTERS;
// `frame`, to draw one, with its sequence as `within` if the list is not filtered by that;
// and the object to mark: a `label` or `result` by its row in the file, or
// in tracking a `gt_id` or a `track`. The filter `id` marks its object too.

const FILTERS = ["change", "outcome", "class", "cause", "sequence", "slice", "id", "true", "predicted"];
FILTERS.push(...["distance", "size", "score"].flatMap((name) => [`${name}_from`, `${name}_to`]));
const MARKS = ["label", "result", "gt_id", "track"];
const NONE = -(2 ** 30);
const PAGE = 100;
const browsers = [];

const spaced = (name) => name.replaceAll("_", " ");
const addressOf = (keys) => `#${new URLSearchParams(Object.entries(keys).filter(([, value]) => value !== ""))}`;

async function unpack({ planes, scale, data }, size) {
  const text = atob(data);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  const raw = new Uint8Array(await new Response(stream).arrayBuffer());
  const values = new (scale ? Float64Array : Int32Array)(size);
  for (let row = 0, value = 0; row < size; row++) {
    let step = 0;
    for (let plane = 0; plane < planes; plane++) step |= raw[plane * size + row] << (8 * plane);
    value = (value + ((step >>> 1) ^ -(step & 1))) | 0;
    values[row] = !scale ? value : value === NONE ? NaN : value / scale;
  }
  return values;
}

async function unpackAll(columns, size) {
  const unpacked = Object.entries(columns).map(async ([name, column]) => [name, await unpack(column, size)]);
  return Object.fromEntries(await Promise.all(unpacked));
}

// One run's boxes, as a property for each column.
class Run {
  constructor(set, name, facts, columns) {
    Object.assign(this, facts, columns, { set, name });
    // A counting sort by frame, since tracks come packed by id.
    this.starts = new Int32Array(set.frames.length + 1);
    for (const frame of this.frame) this.starts[frame + 1]++;
    for (let frame = 0; frame < set.frames.length; frame++) this.starts[frame + 1] += this.starts[frame];
    const next = this.starts.slice();
    this.order = new Int32Array(this.size);
    for (let row = 0; row < this.size; row++) this.order[next[this.frame[row]]++] = row;
  }

  rowsOf(frame) {
    return [...this.order.subarray(this.starts[frame], this.starts[frame + 1])];
  }

  values(name, size, row) {
    return Array.from({ length: size }, (_, part) => this[`${name}_${part}`]?.[row] ?? NaN);
  }

  isMatched(row) {
    return this.outcome[row] <= 1;
  }

  counts(row) {
    return this.outcome[row] <= 3;
  }

  isError(row) {
    return this.counts(row) && this.outcome[row] > 0 && this.kind(row) !== "label";
  }

  kind(row) {
    return this.is_label[row] && this.isMatched(row) ? "label" : this.set.words.kinds[this.outcome[row]];
  }

  // The label that a row is about, or else the row itself. A match is filtered by its label.
  subject(row) {
    return this.isMatched(row) && !this.is_label[row] ? row + this.partner[row] : row;
  }

  changeOf(row) {
    return this.set.words.changes[Math.max(this.change[row], this.isMatched(row) ? this.change[row + this.partner[row]] : -1)];
  }

  // Whether an error is new in a comparison, or one that both runs have.
  age(row) {
    if (!this.name) return "";
    return this.changeOf(row) ? "changed" : this.isError(row) ? "old" : "";
  }

  distance(row) {
    return this.box3d_0 ? Math.hypot(this.box3d_0[row], this.box3d_2[row]) : NaN;
  }

  side(row) {
    return this.box2d_0 ? Math.sqrt((this.box2d_2[row] - this.box2d_0[row]) * (this.box2d_3[row] - this.box2d_1[row])) : NaN;
  }

  hasSwitched(row) {
    return this.kind(row) === "switch" && this.previous[row] !== this.id[row];
  }

  identity(row) {
    if (!this.id) return `${this.set.words.sides[1 - this.is_label[row]]}, row ${this.row[row]}`;
    const [object, track] = [this.ids[this.id[this.subject(row)]], this.ids[this.id[row]]];
    if (this.is_label[row]) return `object ${object}`;
    if (this.hasSwitched(row)) return `object ${object}, from track ${this.ids[this.previous[row]]} to track ${track}`;
    return `${this.subject(row) === row ? "" : `object ${object}, `}track ${track}`;
  }

  // How far a result lies from its label, in the parts that a model gets wrong.
  offsets(result, label) {
    const [dt, gt] = [result, label].map((row) => this.values("box3d", 7, row));
    const [x, z, bearing] = [dt[0] - gt[0], dt[2] - gt[2], Math.atan2(gt[0], gt[2])];
    const parts = [
      [x * Math.sin(bearing) + z * Math.cos(bearing), "far", "near"],
      [x * Math.cos(bearing) - z * Math.sin(bearing), "far right", "far left"],
      [gt[1] - gt[3] / 2 - dt[1] + dt[3] / 2, "high", "low"],
      [dt[3] - gt[3], "tall", "short in height"],
      [dt[4] - gt[4], "wide", "narrow"],
      [dt[5] - gt[5], "long", "short"],
    ].sort(([a], [b]) => Math.abs(b) - Math.abs(a));
    const words = parts.slice(0, 2).map(([size, more, less]) => `${Math.abs(size).toFixed(2)} m too ${size > 0 ? more : less}`);
    return isNaN(x) ? "" : `; the box is ${words.join(" and ")}`;
  }

  why(row) {
    const [cause, partner] = [this.causes[this.cause[row]], row + this.partner[row]];
    const [result, label] = this.is_label[row] ? [partner, row] : [row, partner];
    if (!cause) return "";
    if (partner === row) return this.set.meanings.causes[cause] ?? spaced(cause);
    if (cause === "wrong_class") return `${this.is_label[row] ? "detected as" : "on a label of"} ${this.classes[this.class[partner]]}`;
    if (cause === "renamed") return `${this.classes[this.class[label]]} in the reference`;
    if (cause === "low_score") return `its box scores only ${this.scoreWords(result)}`;
    if (cause === "localisation") return `box and label are not close enough${this.set.is3d ? this.offsets(result, label) : ""}`;
    return this.set.meanings.causes[cause] ?? spaced(cause);
  }

  // The result that a row is about. A missed label has the score and the fit of its near miss.
  result(row) {
    return this.is_label[row] ? row + this.partner[row] : row;
  }

  score(row) {
    return this.score_0?.[this.result(row)] ?? NaN;
  }

  fit(row) {
    return this.fit_0?.[this.result(row)] ?? NaN;
  }

  scoreWords(row) {
    return isNaN(this.score(row)) ? "" : String(Number(this.score(row).toPrecision(3)));
  }

  words(row) {
    const [score, fit] = this.is_label[row] ? [] : [this.scoreWords(row), !isNaN(this.fit(row)) && this.fit(row).toFixed(2)];
    const points = this.extras[row]?.points;
    const facts = [`${this.classes[this.class[row]]} ${this.identity(row)}`, score && `score ${score}`];
    facts.push(fit && (this.set.byDistance ? `${fit} m from a label` : `${this.set.fitName} ${fit}`), points !== undefined && `${points} points`);
    const outcome = this.kind(row) === "label" ? "found" : this.set.meanings.kinds[this.kind(row)];
    const change = this.changeOf(row) && `${spaced(this.changeOf(row))}: `;
    const why = this.kind(row) !== "label" && this.why(row);
    return `${change ?? ""}${facts.filter(Boolean).join(", ")}: ${outcome}${why ? `, ${why}` : ""}`;
  }

  link(row) {
    const subject = this.subject(row);
    const key = MARKS[(this.id ? 2 : 0) + !this.is_label[subject]];
    // The results of two runs have rows and ids of their own.
    const run = this.name === "baseline" && !this.is_label[subject] ? this.name : "";
    return { ...this.set.linkTo(this.frame[row]), [key]: this.id ? this.ids[this.id[subject]] : this.row[subject], run };
  }

  // The rows of a frame that a link marks, with their matches or near misses.
  marked(frame, keys) {
    const isOwn = (keys.run || this.set.runs.at(-1).name) === this.name;
    const isNamed = (row) => {
      const name = this.id ? this.ids[this.id[row]] : String(this.row[row]);
      return this.is_label[row] ? name === (keys.label ?? keys.gt_id ?? keys.id) : isOwn && name === (keys.result ?? keys.track);
    };
    const rows = this.rowsOf(frame).filter(isNamed);
    return [...new Set([...rows, ...rows.map((row) => row + this.partner[row])])];
  }
}

// The runs of one list, on their frames.
class RunSet {
  static async read(element) {
    const set = Object.assign(new RunSet(), JSON.parse(element.firstElementChild.textContent));
    set.fitName = set.byDistance ? "off by (m)" : set.isTracking ? "similarity" : "IoU";
    set.number = element.dataset.objects;
    set.byFrame = await unpackAll(set.byFrame, set.frames.length);
    const names = set.runs.length > 1 ? ["baseline", "candidate"] : [""];
    const runs = set.runs.map(async ({ columns, ...facts }, at) => new Run(set, names[at], facts, await unpackAll(columns, facts.size)));
    set.runs = await Promise.all(runs);
    return set;
  }

  sequenceOf(frame) {
    return this.sequences[this.byFrame.sequence[frame]];
  }

  title(frame) {
    return this.sequenceOf(frame) ? `${this.sequenceOf(frame)}, frame ${this.frames[frame]}` : `Frame ${this.frames[frame]}`;
  }

  linkTo(frame) {
    return { objects: this.number, sequence: this.sequenceOf(frame), frame: this.frames[frame] };
  }

  find(name, sequence) {
    const bare = (text) => text.replace(/^0+/, "");
    return this.frames.findIndex((own, frame) => bare(own) === bare(name) && (!sequence || this.sequenceOf(frame) === sequence));
  }

  // The first and the last frame of a frame's sequence.
  span(frame) {
    const sequence = this.byFrame.sequence;
    return [sequence.indexOf(sequence[frame]), sequence.lastIndexOf(sequence[frame])];
  }
}

// The tests that a row must pass under these filters.
function testsOf(run, filters) {
  const { set } = run;
  const tests = [];
  const equal = (values, names, name, of = (row) => row) => {
    const code = names.indexOf(name);
    if (name) tests.push((row) => code >= 0 && values[of(row)] === code);
  };
  const within = (name, measure) => {
    const [low, high] = ["from", "to"].map((end) => parseFloat(filters[`${name}_${end}`]));
    if (!isNaN(low)) tests.push((row) => measure(row) >= low);
    if (!isNaN(high)) tests.push((row) => measure(row) <= high);
  };
  if (filters.outcome === "errors") tests.push((row) => run.isError(row));
  else if (filters.outcome !== "all") equal(run.outcome, set.words.outcomes, filters.outcome);
  equal(run.class, run.classes, filters.class);
  equal(run.cause, run.causes, filters.cause);
  equal(set.byFrame.sequence, set.sequences, filters.sequence, (row) => run.frame[row]);
  equal(run.id, run.ids, filters.id, (row) => run.subject(row));
  if (filters.id) tests.push((row) => run.is_label[run.subject(row)]);
  if (filters.slice) {
    const at = run.slices.indexOf(filters.slice);
    tests.push((row) => at >= 0 && (run[`slices_${at >> 3}`][run.subject(row)] >> (at & 7)) & 1);
  }
  if (filters.true) {
    const cell = set.matrix.indexOf(filters.true) * set.matrix.length + set.matrix.indexOf(filters.predicted);
    tests.push((row) => run.cell[row] === cell);
  }
  const changes = { worse: set.words.changes.slice(0, 3), none: [undefined] }[filters.change] ?? [filters.change];
  if (filters.change) tests.push((row) => changes.includes(run.changeOf(row)));
  within("distance", (row) => run.distance(run.subject(row)));
  within("size", (row) => run.side(run.subject(row)));
  within("score", (row) => run.score(row));
  return tests;
}

class Browser {
  constructor(element, set) {
    Object.assign(this, { element, set, run: set.runs.at(-1), keys: {}, hidden: new Set(["unsure"]), frame: 0 });
    this.form = this.filterForm();
    this.columns = this.listColumns();
    this.body = make("tbody");
    const heading = (name) => make("th", { tabindex: 0, onclick: ({ target }) => this.sortBy(target), onkeydown: (event) => event.key === "Enter" && event.target.click() }, name);
    const table = make("table", {}, make("thead", {}, make("tr", {}, Object.keys(this.columns).map(heading))), this.body);
    this.tally = make("span", { class: "tally" });
    this.more = make("button", { onclick: () => this.listMore() }, "Show more");
    this.status = make("p", { class: "status", role: "status" });
    this.stage = make("div", { class: "stage" });
    this.player = this.playerControls();
    const keys = `With the focus in here, \u2191 and \u2193 go through the list, and \u2190 and \u2192 through the frames.${set.isTracking ? " P and N go from switch to switch, and the space bar plays." : ""}`;
    element.append(this.form, make("div", { class: "listed" }, table), make("p", { class: "finder" }, this.tally, this.more), this.player, this.status, this.stage);
    element.append(legend(set, this.hidden, () => this.draw()), make("p", { class: "caption" }, `${keys} ${set.remark}`));
    Object.assign(element, { tabIndex: -1, onkeydown: (event) => this.press(event) });
    this.open(this.run.change.some((code) => code >= 0 && code < 3) ? { change: "worse", class: set.focus } : {});
  }

  filterForm() {
    const { set, run } = this;
    const used = (values, names) => [...new Set(values)].filter((code) => code >= 0).sort((a, b) => a - b).map((code) => names[code]);
    const choice = (name, values, first = [["", "any"]], words = (value) => value) =>
      values.length > (name === "sequence") &&
      make("label", {}, name, make("select", { name, "aria-label": name }, [...first, ...values.map((value) => [value, words(value)])].map(([value, text]) => make("option", { value }, text))));
    const end = (name, which) => make("input", { name: `${name}_${which}`, type: "number", step: "any", placeholder: which, "aria-label": `${name} ${which}` });
    const range = (name, unit) => make("label", {}, name + unit, make("span", {}, end(name, "from"), " ", end(name, "to")));
    const changes = set.words.changes.filter((name) => set.isTracking || name !== "new_switch");
    return make(
      "form",
      { class: "controls", oninput: (event) => this.refilter(event.target.name), onsubmit: (event) => event.preventDefault() },
      run.name && choice("change", changes, [["", "any"], ["worse", "for the worse"], ["none", "as before"]], spaced),
      choice("class", used(run.class, run.classes)),
      choice("outcome", used(run.outcome, set.words.outcomes), [["errors", "any error"], ["all", "any"]], spaced),
      choice("cause", used(run.cause, run.causes), undefined, spaced),
      set.showsAbove && range("distance", " (m)"),
      run.box2d_0 && !set.inFractions && range("size", " (px)"),
      run.score_0 && range("score", ""),
      choice("slice", run.slices),
      choice("sequence", set.sequences),
      set.isTracking && make("label", {}, "object id", make("input", { name: "id", inputmode: "numeric" })),
      ["true", "predicted"].map((name) => make("input", { name, type: "hidden" })),
      make("button", { type: "button", onclick: () => this.open({}) }, "Reset"),
    );
  }

  // Each column's text, and the value that it sorts by.
  listColumns() {
    const { set } = this;
    const named = (of) => [of, of];
    const measured = (of, digits) => [(run, row) => (isNaN(of(run, row)) ? "" : of(run, row).toFixed(digits)), of];
    const columns = {
      change: this.run.name && named((run, row) => spaced(run.changeOf(row) ?? "")),
      frame: [(run, row) => set.title(run.frame[row]).replace(/^Frame /, ""), (run, row) => run.frame[row]],
      class: named((run, row) => run.classes[run.class[row]]),
      outcome: named((run, row) => spaced(set.words.outcomes[run.outcome[row]])),
      cause: named((run, row) => spaced(run.causes[run.cause[row]] ?? "")),
      metres: set.showsAbove && measured((run, row) => run.distance(run.subject(row)), 1),
      pixels: this.run.box2d_0 && !set.inFractions && measured((run, row) => run.side(run.subject(row)), 0),
      score: this.run.score_0 && [(run, row) => run.scoreWords(row), (run, row) => run.score(row)],
      [set.fitName]: this.run.fit_0 && measured((run, row) => run.fit(row), 2),
      box: [(run, row) => run.identity(row), (run, row) => (run.id ?? run.row)[run.subject(row)]],
    };
    return Object.fromEntries(Object.entries(columns).filter(([, column]) => column));
  }

  playerControls() {
    // After a click the space bar must play, and not press that button again.
    const button = (words, label, act) =>
      make("button", { "aria-label": label, onclick: ({ detail }) => (act(), detail && this.element.focus({ preventScroll: true })) }, words);
    this.slider = make("input", { type: "range", "aria-label": "frame slider", oninput: () => this.show(Number(this.slider.value)) });
    this.typed = make("input", { name: "frame", "aria-label": "frame", onchange: () => this.showTyped() });
    this.playing = this.set.isTracking && button("Play", "Play", () => this.play(!this.timer));
    const switches = [button("\u2190 switch", "previous switch", () => this.stepSwitch(-1)), button("switch \u2192", "next switch", () => this.stepSwitch(1))];
    const steps = [button("\u2190", "previous frame", () => this.step(-1)), this.typed, button("\u2192", "next frame", () => this.step(1))];
    return make("div", { class: "controls player" }, steps, this.playing, this.set.isTracking && make("span", {}, switches[0], " ", switches[1]), this.slider);
  }

  // Go where a link leads.
  open(keys) {
    const isWide = keys.true || (keys.change && keys.change !== "worse");
    this.form.reset();
    for (const name of FILTERS) {
      const field = this.form.elements[name];
      if (field) field.value = keys[name] ?? (name !== "outcome" ? "" : isWide ? "all" : "errors");
    }
    this.filter();
    this.keys = { ...keys, sequence: keys.within ?? keys.sequence ?? "" };
    const frame = keys.frame ? this.set.find(keys.frame, this.keys.sequence) : -1;
    if (frame >= 0) this.show(frame);
    else this.showFirst(keys);
  }

  showFirst({ sequence, id }) {
    if (this.found.length) return this.choose(0);
    // An object without errors is still shown, from its first frame on.
    const isThere = (_, frame) => (!sequence || this.set.sequenceOf(frame) === sequence) && (!id || this.run.marked(frame, { id }).length);
    this.show(Math.max(this.set.frames.findIndex(isThere), 0));
  }

  refilter(name) {
    const fields = this.form.elements;
    // These name boxes that need not be errors.
    if (["change", "cause"].includes(name) && fields.outcome.value === "errors") {
      this.filter();
      if (!this.found.length) fields.outcome.value = "all";
    }
    this.filter();
    if (this.found.length) this.choose(0);
    this.remember();
  }

  // Puts the filters and the marked object into the address, which can then be sent on.
  remember() {
    const { sequence, ...keys } = this.keys;
    const place = { ...keys, frame: this.set.frames[this.frame], within: this.set.sequenceOf(this.frame) };
    history.replaceState(null, "", addressOf({ objects: this.set.number, ...place, ...Object.fromEntries(new FormData(this.form)) }));
  }

  filter() {
    const filters = Object.fromEntries(new FormData(this.form));
    // The baseline's rows are counted from -1 downwards. Of those, only the removed ones are listed.
    const [baseline, found] = [this.set.runs[0], []];
    const tests = testsOf(this.run, filters);
    for (const row of this.run.order) {
      const isListed = !(this.run.is_label[row] && this.run.isMatched(row)) || filters.true;
      if (isListed && tests.every((test) => test(row))) found.push(row);
    }
    if (filters.change === "removed_false") {
      const own = testsOf(baseline, filters);
      for (const row of baseline.order) if (own.every((test) => test(row))) found.push(-1 - row);
    }
    // What was lost comes first, then the new switches and the new false positives.
    const rank = (row) => ["lost", "new_switch", "new_false"].indexOf(this.run.changeOf(row));
    this.found = filters.change === "worse" ? found.sort((a, b) => rank(a) - rank(b)) : found;
    this.cell = filters.true ? ` that are ${filters.true} and predicted as ${filters.predicted}` : "";
    for (const heading of this.element.querySelectorAll("th")) heading.removeAttribute("aria-sort");
    this.relist();
  }

  item(place) {
    const row = this.found[place];
    return row < 0 ? [this.set.runs[0], -1 - row] : [this.run, row];
  }

  sortBy(heading) {
    const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    for (const other of heading.parentElement.children) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const keyed = this.found.map((row, place) => [this.columns[heading.textContent][1](...this.item(place)), row]);
    // Rows without a figure go last, whichever way the figures run.
    keyed.sort(([a], [b]) => Number.isNaN(a) - Number.isNaN(b) || sign * ((a > b) - (a < b)));
    this.found = keyed.map(([, row]) => row);
    this.relist();
  }

  relist() {
    this.body.replaceChildren();
    this.place = -1;
    this.listMore();
    this.body.closest(".listed").scrollTop = 0;
  }

  listMore() {
    const first = this.body.rows.length;
    for (let place = first; place < Math.min(first + PAGE, this.found.length); place++) {
      const cells = Object.values(this.columns).map(([text]) => make("td", {}, text(...this.item(place))));
      const onclick = () => (this.choose(place), this.remember(), this.stage.scrollIntoView({ block: "nearest" }));
      this.body.append(make("tr", { onclick, tabindex: place ? -1 : 0, onkeydown: (event) => event.key === "Enter" && onclick() }, cells));
    }
    const [shown, total] = [this.body.rows.length, this.found.length];
    this.tally.textContent = `Showing ${shown.toLocaleString("en")} of ${total.toLocaleString("en")} objects${this.cell}, ${this.set.matching}.`;
    this.more.hidden = shown === total;
  }

  choose(place) {
    if (place < 0 || place >= this.found.length) return;
    if (place >= this.body.rows.length) this.listMore();
    this.body.rows[this.place]?.removeAttribute("aria-current");
    const [line, list] = [this.body.rows[place], this.body.closest(".listed")];
    line.setAttribute("aria-current", "true");
    const top = line.offsetTop - line.offsetHeight - 4;
    list.scrollTop = Math.min(top, Math.max(list.scrollTop, line.offsetTop + line.offsetHeight - list.clientHeight));
    this.place = place;
    this.showRow(...this.item(place));
  }

  showRow(run, row) {
    this.keys = Object.fromEntries(Object.entries(run.link(row)).map(([key, value]) => [key, String(value)]));
    this.show(run.frame[row]);
  }

  show(frame) {
    // Only an id goes on from one frame to the next.
    const isSame = this.set.isTracking ? this.keys.sequence === this.set.sequenceOf(frame) : this.set.find(this.keys.frame ?? "?", this.keys.sequence) === frame;
    if (!isSame) this.keys = {};
    this.frame = frame;
    const [min, max] = this.set.span(frame);
    Object.assign(this.slider, { min, max, value: frame });
    this.slider.setAttribute("aria-valuetext", this.set.title(frame));
    this.typed.value = this.set.frames[frame];
    this.draw();
  }

  draw() {
    const marked = (run) => run.marked(this.frame, this.keys);
    this.stage.replaceChildren(framePair(this.set, this.frame, { marked, hidden: this.hidden, withErrors: !this.timer }));
    const run = this.keys.run ? this.set.runs[0] : this.run;
    const rows = marked(run);
    // A result tells more of a match than its label does.
    const row = rows.find((each) => run.kind(each) !== "label");
    this.status.textContent = row === undefined ? "" : `Marked: ${run.words(row)}.`;
  }

  showTyped() {
    const name = this.typed.value.trim();
    const frame = [this.set.sequenceOf(this.frame), ""].map((sequence) => this.set.find(name, sequence)).find((at) => at >= 0);
    if (frame === undefined) this.status.textContent = `The page has no box in a frame ${name}.`;
    else this.show(frame);
  }

  step(step) {
    const [first, last] = this.set.span(this.frame);
    const isInside = first <= this.frame + step && this.frame + step <= last;
    if (isInside) this.show(this.frame + step);
    return isInside;
  }

  play(isOn) {
    clearInterval(this.timer);
    if (isOn && this.frame === this.set.span(this.frame)[1]) this.show(this.set.span(this.frame)[0]);
    this.timer = isOn ? setInterval(() => this.step(1) || this.play(false), 100) : 0;
    this.playing.textContent = this.playing.ariaLabel = isOn ? "Pause" : "Play";
    this.draw();
  }

  // To the next or the previous switch in this sequence, of the object that is filtered for or of any.
  stepSwitch(step) {
    const { run } = this;
    const tests = testsOf(run, { outcome: "switch", sequence: this.set.sequenceOf(this.frame), id: this.form.elements.id.value });
    const switches = [...run.order.filter((row) => !run.is_label[row] && tests.every((test) => test(row)))];
    const current = switches.findIndex((row) => run.marked(this.frame, this.keys).includes(row));
    const later = switches.filter((row) => run.frame[row] < this.frame).length;
    const place = current >= 0 ? current + step : later - (step < 0);
    this.play(false);
    if (!(place in switches)) return (this.status.textContent = `There is no ${step > 0 ? "later" : "earlier"} switch in this sequence.`);
    this.showRow(run, switches[place]);
    this.status.textContent = `Switch ${place + 1} of ${switches.length}. ${this.status.textContent}`;
  }

  press(event) {
    const isTyping = event.target.matches("select, input:not([type=range], [type=checkbox])");
    const actions = { ArrowLeft: () => this.step(-1), ArrowRight: () => this.step(1), ArrowUp: () => this.choose(this.place - 1), ArrowDown: () => this.choose(this.place + 1) };
    if (this.set.isTracking) Object.assign(actions, { p: () => this.stepSwitch(-1), n: () => this.stepSwitch(1) });
    if (this.set.isTracking && !event.target.matches("button, input")) actions[" "] = () => this.play(!this.timer);
    const action = actions[event.key] ?? actions[event.key.toLowerCase()];
    if (!action || isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
    // The drawing may have taken the focus with it.
    if (!this.element.contains(document.activeElement)) this.element.focus({ preventScroll: true });
  }
}

function openAddress() {
  const keys = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  const browser = browsers[keys.objects];
  if (!browser) return;
  browser.open(keys);
  browser.element.focus({ preventScroll: true });
  (keys.frame && !keys.outcome ? browser.player : browser.element).scrollIntoView();
}

function follow(keys) {
  if (location.hash === addressOf(keys)) openAddress();
  else location.hash = addressOf(keys);
}

async function openObjects() {
  for (const element of document.querySelectorAll(".browser")) {
    browsers[element.dataset.objects] = new Browser(element, await RunSet.read(element));
  }
  for (const gallery of document.querySelectorAll(".drawings")) drawGallery(gallery, browsers[gallery.dataset.objects].set);
  addEventListener("hashchange", openAddress);
  // A link to where the page already is fires no event.
  addEventListener("click", ({ target }) => target.closest("a[href]")?.hash === location.hash && openAddress());
  openAddress();
  document.body.dataset.ready = Math.round(performance.now());
}
