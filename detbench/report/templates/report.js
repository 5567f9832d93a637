"use strict";

// Plotly reads a little HTML in names, so users' text is escaped for it too.
const asText = (value) =>
  typeof value === "string"
    ? value.replace(/&/g, "&amp;").replace(/</g, "&lt;").replace(/>/g, "&gt;")
    : value;

function matrixTrace(chart) {
  const share = (row) => {
    const total = row.y.reduce((a, b) => a + b, 0) || 1;
    return row.y.map((size) => size / total);
  };
  return {
    type: "heatmap",
    x: chart.series[0].x.map(asText),
    y: chart.series.map((row) => asText(row.name)),
    z: chart.series.map(share),
    text: chart.series.map((row) => row.y.map((size) => (size ? String(size) : ""))),
    texttemplate: "%{text}",
    hovertemplate: "true %{y}, predicted %{x}: %{text}<extra></extra>",
    colorscale: [[0, "#f7fbff"], [1, "#08519c"]],
    zmin: 0,
    zmax: 1,
    showscale: false,
  };
}

function seriesTrace(chart, series, place) {
  const color = chart.colours[place % chart.colours.length];
  const cutoff = series.score ? "<br>score cut-off %{customdata}" : "";
  const trace = {
    name: asText(series.name),
    x: series.x.map(asText),
    y: series.y,
    customdata: series.score,
    hovertemplate: `${asText(chart.x_label)} %{x}<br>${asText(chart.y_label)} %{y}${cutoff}`,
  };
  if (chart.kind === "bars") {
    const pattern = { shape: ["", "/", "."][place % 3], fgcolor: "#fff", bgcolor: color };
    return { ...trace, type: "bar", marker: { color, pattern } };
  }
  const dash = ["solid", "dash", "dashdot", "dot"][place % 4];
  const dotted = chart.kind === "trend" || series.x.length === 1;
  return { ...trace, mode: dotted ? "lines+markers" : "lines", line: { color, dash, width: 1.8 } };
}

function trendTraces(chart) {
  const [baseline, limit] = chart.band;
  const traces = [];
  if (limit) {
    // A bar for each night, which has a limit of its own.
    const room = baseline.y.map((value, night) => (value === null ? null : value - limit.y[night]));
    const marker = { symbol: "line-ew", size: 18, line: { width: 2, color: "#009E73" } };
    traces.push(
      { type: "bar", name: "allowed", x: limit.x, y: room, base: limit.y, width: 1, marker: { color: "#009E7326" }, hoverinfo: "skip" },
      { name: "limit", x: limit.x, y: limit.y, mode: "markers", marker },
    );
  }
  if (chart.marks?.x.length) {
    const marker = { symbol: "x", size: 10, color: "#D55E00" };
    traces.push({ name: chart.marks.name, x: chart.marks.x, y: chart.marks.y, mode: "markers", marker });
  }
  return traces;
}

// There a swipe must scroll the page, and not zoom a chart.
const byTouch = matchMedia("(pointer: coarse), (max-width: 600px)").matches;

function drawChart(element) {
  const chart = JSON.parse(element.dataset.chart);
  const inPerCent = { tickformat: ".0%", hoverformat: ".1%" };
  const axis = (name) => ({
    title: { text: asText(chart[`${name}_label`]), standoff: 6 },
    automargin: true,
    zeroline: false,
    fixedrange: byTouch,
    ...(chart.per_cent.includes(name) && inPerCent),
  });
  const layout = {
    margin: { l: 10, r: 10, t: 6, b: 10 },
    font: { family: "system-ui, sans-serif", size: 11 },
    xaxis: axis("x"),
    yaxis: axis("y"),
    legend: { orientation: "h", y: 1.02, yanchor: "bottom", x: 0, itemwidth: 30, font: { size: 10 } },
    showlegend: chart.kind !== "matrix",
    hovermode: "closest",
    dragmode: byTouch ? false : "zoom",
  };
  if (chart.kind === "unit") {
    Object.assign(layout.xaxis, { range: [0, 1], dtick: 0.2 });
    layout.yaxis.range = [0, 1.02];
  }
  if (chart.kind === "trend") {
    // Left alone, Plotly pads a flat line by a whole unit.
    const values = [...chart.series, ...chart.band].flatMap((each) => each.y).filter(Number.isFinite);
    const [low, high] = [Math.min(...values), Math.max(...values)];
    const pad = (high - low) / 10 || Math.abs(high) / 50 || 1;
    layout.yaxis.range = [low - pad, high + pad];
    layout.xaxis.nticks = 7;
  }
  if (element.closest(".flat")) {
    layout.showlegend = layout.xaxis.visible = false;
    layout.yaxis.nticks = 3;
  }
  if (["bars", "matrix", "trend"].includes(chart.kind)) layout.xaxis.type = "category";
  if (chart.kind === "matrix") Object.assign(layout.yaxis, { type: "category", autorange: "reversed" });
  const traces =
    chart.kind === "matrix"
      ? [matrixTrace(chart)]
      : chart.series.map((series, place) => seriesTrace(chart, series, place));
  if (chart.kind === "trend") traces.push(...trendTraces(chart));
  // Long names take a line of the legend each, which must not come out of the plot.
  if (chart.kind === "unit" && chart.series.some((series) => series.name.length > 12)) {
    element.style.height = `${250 + 19 * chart.series.length}px`;
  }
  Plotly.newPlot(element, traces, layout, { displayModeBar: false, responsive: true });
  if (chart.kind === "matrix" && document.querySelector(".browser")) {
    element.on("plotly_click", ({ points: [{ pointNumber: [row, column] }] }) =>
      follow({ objects: 0, true: chart.series[row].name, predicted: chart.series[0].x[column] }),
    );
  }
}

// One at a time, so that the page answers while the others are drawn.
function drawVisibleCharts() {
  const undrawn = [...document.querySelectorAll(".chart:not(.js-plotly-plot)")];
  const chart = undrawn.find((each) => !each.closest("[hidden], details:not([open])"));
  if (!chart) return;
  // Plotly takes a second to start, which the list of objects need not wait for.
  if (!window.Plotly) document.body.append(make("script", {}, document.getElementById("plotly").textContent));
  drawChart(chart);
  setTimeout(drawVisibleCharts);
}

// A long list shows its first items, counts the others, and finds any of them by its words.
function addFinder(list) {
  const kind = list.dataset.list;
  const items = () => [...list.querySelectorAll({ rows: "tbody tr", errors: "li" }[kind] ?? "figure")];
  const total = items().length;
  let most = Number(list.dataset.shown);
  if (total <= most) return;
  const [bar, input, tally, button] = ["p", "input", "span", "button"].map((tag) => document.createElement(tag));
  Object.assign(input, { type: "search", placeholder: `Filter ${kind}`, ariaLabel: `Filter ${kind}` });
  const words = (item) =>
    item.cells
      ? [...item.cells].map((cell) => cell.textContent).join(" ")
      : `${(item.firstElementChild ?? item).textContent} ${item.dataset.names ?? ""}`;
  list.refresh = () => {
    const wanted = input.value.toLowerCase().split(" ");
    let found = 0;
    for (const item of items()) {
      const text = words(item).toLowerCase();
      item.hidden = !wanted.every((word) => text.includes(word)) || ++found > most;
    }
    const among = found < total ? `${found} matching, of ${total}` : total;
    tally.textContent = `Showing ${Math.min(found, most)} of ${among} ${kind}.`;
    button.hidden = found <= most;
    if (kind === "charts" && "ready" in document.body.dataset) drawVisibleCharts();
  };
  input.addEventListener("input", list.refresh);
  button.textContent = "Show more";
  button.addEventListener("click", () => {
    most = Math.max(5 * most, { rows: 200, errors: 300 }[kind] ?? 0);
    list.refresh();
  });
  bar.className = "finder";
  bar.append(input, tally, button);
  if (["rows", "errors"].includes(kind)) list.firstElementChild.after(bar);
  else list.prepend(bar);
  return list.refresh;
}

function sortBy(heading) {
  const rising = heading.getAttribute("aria-sort") !== "ascending";
  for (const other of heading.parentElement.children) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", rising ? "ascending" : "descending");
  const body = heading.closest("table").tBodies[0];
  const text = (row) => row.cells[heading.cellIndex].textContent;
  const rows = [...body.querySelectorAll("tr:not(.summary)")].sort((first, second) => {
    const [a, b] = [first, second].map((row) => parseFloat(text(row).replaceAll(",", "")));
    // Cells without a figure go last, whichever way the figures run.
    if (isNaN(a) !== isNaN(b)) return isNaN(a) ? 1 : -1;
    return (a - b || text(first).localeCompare(text(second))) * (rising ? 1 : -1);
  });
  body.prepend(...rows);
  heading.closest("[data-list]").refresh?.();
}

for (const heading of document.querySelectorAll(".sheet th")) {
  heading.tabIndex = 0;
  heading.addEventListener("click", () => sortBy(heading));
  heading.addEventListener("keydown", (event) => event.key === "Enter" && sortBy(heading));
}
for (const fold of document.querySelectorAll("details")) fold.addEventListener("toggle", drawVisibleCharts);
// Every list hides what it does not show before any chart is drawn.
const lists = [...document.querySelectorAll("[data-list]")];
for (const list of lists) {
  [...list.querySelectorAll("figure")].slice(Number(list.dataset.shown)).forEach((each) => (each.hidden = true));
}
lists.forEach((list) => addFinder(list)?.());
