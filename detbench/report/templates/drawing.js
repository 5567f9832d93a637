// The drawing of one frame of a run, in SVG. objects.js has the data.

const SVG = "http://www.w3.org/2000/svg";
const MOST_SHAPES = 1500;
const MOST_TAGS = 40;

// Names go in as text nodes and attributes, never as markup.
function make(tag, attributes = {}, ...children) {
  const node = tag.startsWith("svg:") ? document.createElementNS(SVG, tag.slice(4)) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node[name] = value;
    else if (value !== false && value !== undefined) node.setAttribute(name, value);
  }
  node.append(...children.flat().filter((child) => child || child === 0));
  return node;
}

function linesInImage(run, row, [width, height]) {
  const edges = run.extras[row]?.edges;
  if (edges) return edges.map(([x1, y1, x2, y2]) => [[x1, y1], [x2, y2]]);
  const [x1, y1, x2, y2] = run.values("box2d", 4, row);
  const corners = run.quad_0 ? run.values("quad", 8, row) : [x1, y1, x2, y1, x2, y2, x1, y2];
  const [across, down] = run.set.inFractions ? [width, height] : [1, 1];
  return isNaN(x1) ? [] : [[0, 2, 4, 6, 0].map((at) => [corners[at] * across, corners[at + 1] * down])];
}

// Around the box, and from the middle of its front to its centre. Ahead is up.
function linesFromAbove(run, row) {
  const [x, , z, , width, length, yaw] = run.values("box3d", 7, row);
  const [cos, sin] = [Math.cos(yaw), Math.sin(yaw)];
  const corner = ([along, across]) => {
    const [u, v] = [(along * length) / 2, (across * width) / 2];
    return [x + u * cos + v * sin, -(z - u * sin + v * cos)];
  };
  return isNaN(x) ? [] : [[[1, 0], [1, 1], [-1, 1], [-1, -1], [1, -1], [1, 0], [0, 0]].map(corner)];
}

// COCO's run-length string, as a stroke for each run of pixels in a column.
function maskPath({ mask, height }) {
  const counts = [];
  for (let at = 0; at < mask.length; ) {
    let [count, shift, code] = [0, 0, 0];
    do {
      code = mask.charCodeAt(at++) - 48;
      count |= (code & 31) << shift;
      shift += 5;
    } while (code & 32);
    if (code & 16) count |= -1 << shift;
    counts.push(count + (counts.length > 2 ? counts.at(-2) : 0));
  }
  let [path, start] = ["", 0];
  counts.forEach((count, index) => {
    for (let pixel = start; index % 2 && pixel < start + count; ) {
      const length = Math.min(height - (pixel % height), start + count - pixel);
      path += `M${Math.floor(pixel / height) + 0.5} ${pixel % height}v${length}`;
      pixel += length;
    }
    start += count;
  });
  return path;
}

function extent(lines) {
  const [xs, ys] = [0, 1].map((axis) => lines.flat().map((point) => point[axis]));
  return [Math.min(...xs), Math.min(...ys), Math.max(...xs), Math.max(...ys)];
}

function squareAround(lines, margin, least) {
  const [left, top, right, bottom] = extent(lines);
  const side = Math.max(Math.max(right - left, bottom - top) * margin, least);
  return [(left + right - side) / 2, (top + bottom - side) / 2, side, side];
}

// A ring beside a miss and a cross beside a false positive, which need no colour to be told apart.
function mark(kind, [left, top, right], size, age = "") {
  const style = { class: `mark ${kind} ${age}` };
  if (kind === "miss") return make("svg:circle", { ...style, cx: left - size, cy: top, r: size });
  const d = `M${right} ${top - size}l${2 * size} ${2 * size}m0 ${-2 * size}l${-2 * size} ${2 * size}`;
  return kind === "false" && make("svg:path", { ...style, d });
}

function panel(run, shapes, { name, bounds, isAbove, picture, marked, isLarge }) {
  const [left, top, width, height] = bounds;
  // About four pixels on the screen.
  const unit = width / (name === "image" ? 170 : isLarge ? 120 : 70);
  const label = { image: "Image plane", above: "From above", close: "Close-up" }[name];
  const svg = make("svg:svg", { class: name, viewBox: bounds.join(" "), role: "img", "aria-label": label });
  // The part of the picture that is wider than the view must not show.
  const view = make("svg:svg", { x: left, y: top, width, height, viewBox: bounds.join(" ") });
  if (picture) {
    const [x, y, width, height] = picture.bounds;
    view.append(make("svg:image", { href: picture.uri, x, y, width, height, class: isAbove && "scan", preserveAspectRatio: "none" }));
  }
  if (isAbove) {
    for (let r = 10; r < 160; r += 10) view.append(make("svg:circle", { class: "ring", r }));
    view.append(make("svg:path", { class: "ego", d: "M0 -1.2l0.9 2.2h-1.8z" }));
  }
  const pointedOut = shapes.filter(({ row }) => marked.includes(row)).flatMap(({ lines }) => lines);
  if (pointedOut.length && name !== "close") {
    const [x1, y1, x2, y2] = extent(pointedOut);
    const pad = 1.5 * unit;
    view.append(make("svg:rect", { class: "halo", x: x1 - pad, y: y1 - pad, width: x2 - x1 + 2 * pad, height: y2 - y1 + 2 * pad, rx: pad }));
  }
  const area = ({ box: [x1, y1, x2, y2] }) => (x2 - x1) * (y2 - y1);
  const hasFew = shapes.filter(({ row }) => !run.is_label[row]).length <= MOST_TAGS || name === "close";
  const tags = [];
  // The small ones on top, where they can be pointed at.
  for (const { row, lines, box } of shapes.sort((a, b) => area(b) - area(a))) {
    const [kind, age, isMarked] = [run.kind(row), run.age(row), marked.includes(row)];
    const d = lines.map((line) => `M${line.map((point) => point.map((value) => value.toFixed(2))).join("L")}`).join("");
    if (!isAbove && run.extras[row]?.mask) view.append(make("svg:path", { class: `mask ${kind}`, d: maskPath(run.extras[row]) }));
    const title = make("svg:title", {}, run.words(row));
    const style = `box ${kind} ${isMarked ? "marked" : age}`;
    view.append(make("svg:path", { class: style, d, "data-key": row }, title), mark(kind, box, unit, age) || "");
    if (run.id && !run.is_label[row] && (hasFew || isMarked || kind === "switch")) {
      const words = (run.hasSwitched(row) ? `${run.ids[run.previous[row]]}\u2192` : "") + run.ids[run.id[row]];
      tags.push(make("svg:text", { class: "tag", x: box[0], y: box[1] - unit / 2, "font-size": 3 * unit }, words));
    }
  }
  const words = name === "above" ? "from above, rings 10 m apart" : isAbove && `${width.toFixed(0)} m across`;
  const place = { x: left + width / 50, y: top + height * 0.98, "font-size": 3 * unit };
  view.append(...tags, words ? make("svg:text", { ...place, class: "tag" }, words) : "");
  svg.append(view);
  return svg;
}

function light(figure, key) {
  for (const each of figure.querySelectorAll("[data-key]")) each.classList.toggle("lit", each.dataset.key === key);
}

function errorList(run, rows) {
  const errors = rows.filter((row) => run.isError(row)).sort((a, b) => run.change[b] - run.change[a]);
  const item = (row) =>
    make("li", { class: `${run.kind(row)} ${run.age(row)}`, "data-key": row }, make("a", { href: addressOf(run.link(row)) }, run.words(row)));
  const list = make("div", { "data-list": "errors", "data-shown": 8 }, make("ol", { class: "errors" }, errors.map(item)));
  addFinder(list)?.();
  return list;
}

// `marked` are the rows to point out, and `hidden` the kinds of boxes to leave out.
function frameFigure(run, frame, { marked = [], hidden, withErrors = true }) {
  const set = run.set;
  const rows = run.rowsOf(frame);
  const wanted = rows.filter((row) => marked.includes(row) || !hidden.has(run.kind(row)));
  const drawn = wanted.sort((a, b) => run.isError(b) - run.isError(a) || marked.includes(b) - marked.includes(a)).slice(0, MOST_SHAPES);
  const { image, scan } = set.pictures[frame] ?? {};
  const size = image?.bounds.slice(2) ?? [set.byFrame.width[frame], set.byFrame.height[frame]];
  const shapesOf = (linesOf) =>
    drawn.map((row) => ({ row, lines: linesOf(row) })).filter(({ lines }) => lines.length).map((shape) => ({ ...shape, box: extent(shape.lines) }));
  const views = [];
  if (size[0] && size[1]) {
    views.push({ name: "image", bounds: [0, 0, ...size], picture: image, shapes: shapesOf((row) => linesInImage(run, row, size)) });
  }
  if (set.showsAbove) {
    // Both runs get the same view, which reaches as far as the boxes that count.
    const counted = set.runs.flatMap((each) => each.rowsOf(frame).filter((row) => each.counts(row)).flatMap((row) => linesFromAbove(each, row)));
    const bounds = squareAround([[[0, 0]], ...counted], 1.15, 20);
    views.push({ name: "above", bounds, isAbove: true, picture: scan, shapes: shapesOf((row) => linesFromAbove(run, row)) });
  }
  const main = set.is3d ? views.at(-1) : views[0];
  const near = main?.shapes.filter(({ row }) => marked.includes(row)).flatMap(({ lines }) => lines) ?? [];
  if (near.length) views.push({ ...main, name: "close", bounds: squareAround(near, 2, main.isAbove ? 5 : 60) });
  const count = (...kinds) => rows.filter((row) => kinds.includes(run.kind(row))).length;
  let tally = Object.entries(set.words.tallies).map(([word, kinds]) => `${word} ${count(...kinds)}`).join(", ");
  if (wanted.length > drawn.length) tally += `; ${wanted.length - drawn.length} boxes are not drawn`;
  const title = make("a", { href: addressOf(set.linkTo(frame)) }, set.title(frame));
  const point = (event) => light(figure, event.target.closest("[data-key]")?.dataset.key);
  const choose = ({ target }) => target.dataset.key && follow(run.link(Number(target.dataset.key)));
  const figure = make(
    "figure",
    { onpointerover: point, onmouseleave: () => light(figure) },
    make("figcaption", {}, title, `${run.name && `, ${run.name}`}: ${tally}`),
    make("div", { class: "panels", onclick: choose }, views.map((view) => panel(run, view.shapes, { ...view, marked, isLarge: views[0].isAbove && !run.name && innerWidth > 600 }))),
    withErrors && errorList(run, rows),
  );
  figure.addEventListener("focusin", point);
  return figure;
}

function legend(set, hidden, redraw) {
  const entry = ([kind, meaning]) => {
    const onchange = ({ target }) => (hidden[target.checked ? "delete" : "add"](kind), redraw());
    const box = make("svg:path", { class: `box ${kind}`, d: "M9 4H35V16H9z" });
    const picture = make("svg:svg", { viewBox: "0 0 44 18", width: 44, height: 18 }, box, mark(kind, [8, 4, 36], 3));
    return make("label", {}, make("input", { type: "checkbox", checked: !hidden.has(kind) && "", onchange }), picture, meaning);
  };
  return make("p", { class: "legend" }, Object.entries(set.meanings.kinds).map(entry));
}

// A frame of one run, or of a baseline and a candidate side by side.
function framePair(set, frame, options) {
  const figures = set.runs.map((run) => frameFigure(run, frame, { ...options, marked: options.marked?.(run) }));
  return figures.length > 1 ? make("div", { class: "pair" }, figures) : figures[0];
}

function drawGallery(element, set) {
  const [places, hidden] = [[...element.children], new Set(["unsure"])];
  const draw = () => {
    for (const place of places) {
      place.replaceChildren(framePair(set, Number(place.dataset.frame), { hidden }));
      place.classList.toggle("wide", place.querySelectorAll(".panels").length > 1 || place.querySelectorAll(".panels > svg").length > 1);
    }
  };
  element.before(legend(set, hidden, draw));
  draw();
}

openObjects().finally(() => setTimeout(drawVisibleCharts));
