// The curves and the table of runs. Users' names reach the page only as text.
const data = JSON.parse(document.getElementById("data").textContent);
const [plot, view, only, logX, logY] = ["curves", "view", "only", "log-x", "log-y"].map(
  id => document.getElementById(id));
let [chosen, hidden, drawn, figure, figureView, sources] = [null, new Set(), "", null, null, []];

function element(tag, text, parent) {
  const made = parent.appendChild(document.createElement(tag));
  made.textContent = text;
  return made;
}

const floats = text => new Float32Array(Uint8Array.from(atob(text), c => c.charCodeAt(0)).buffer);
const nameOf = run => `${data.runs.rows[run][0]}, seed ${data.runs.rows[run][1]}`;
const armOf = run => data.arms.find(one => one.name === data.runs.rows[run][0]);
const settings = () => [view.value, logX.checked, logY.checked].join();

function curvesOf(measure) {
  const onAxis = (values, box) => (box.checked ? values.map(one => (one > 0 ? one : NaN)) : values);
  const [x, y] = [onAxis(floats(measure.x), logX), onAxis(floats(measure.y), logY)];
  let start = 0;
  return measure.runs.map((run, place) => {
    const range = [start, (start += measure.sizes[place])];
    const part = all => (range[1] - range[0] > 1 ? all.subarray(...range) : [all[range[0]], all[range[0]]]);
    return { run, arm: armOf(run), x: part(x), y: part(y), isDot: measure.sizes[place] === 1 };
  });
}

// It leaves the axes alone, so that a zoom stays.
function restyle() {
  for (const { source, curves, measure } of sources) {
    const shown = curves.filter(curve => !hidden.has(curve.arm));
    const usual = chosen === null ? Math.max(0.45, 1 - shown.length / 60) : 0.12;
    shown.sort((a, b) => (a.run === chosen) - (b.run === chosen));
    const column = value => shown.map(value);
    source.data = {
      xs: column(curve => curve.x), ys: column(curve => curve.y),
      run: column(curve => curve.run), colour: column(curve => curve.arm.colour),
      name: column(curve => nameOf(curve.run)), label: column(() => measure.label),
      alpha: column(curve => (curve.run === chosen ? 1 : usual)),
      width: column(curve => (curve.isDot ? 6 : curve.run === chosen ? 2.6 : 1.3)),
    };
  }
  const isDrawn = sources.some(({ measure }) => measure.runs.includes(chosen));
  document.getElementById("chosen").textContent =
    chosen === null ? "" : isDrawn ? `Bold: ${nameOf(chosen)}.` : `Not drawn here: ${nameOf(chosen)}.`;
  const arms = data.arms.filter(arm => !hidden.has(arm));
  for (const arm of data.arms) arm.button.ariaPressed = String(arms.includes(arm));
  only.value = hidden.size === 0 ? "all" : arms.length === 1 ? data.arms.indexOf(arms[0]) : "some";
}

function axesOf(shown) {
  const scale = box => (box.checked ? "log" : "linear");
  const made = Bokeh.Plotting.figure({
    sizing_mode: "stretch_both", toolbar_location: "above", tools: "box_zoom,pan,reset,save",
    x_axis_type: scale(logX), y_axis_type: scale(logY), outline_line_color: null,
  });
  made.toolbar.logo = null;
  // A finger scrolls the page.
  made.toolbar.active_drag = matchMedia("(pointer: coarse)").matches ? null : made.toolbar.tools[0];
  made.x_range.range_padding = made.y_range.range_padding = 0.04;
  for (const [axis, text] of [[made.xaxes[0], shown.x], [made.yaxes[0], shown.label]]) {
    axis.axis_label = new Bokeh.PlainText({ text }); // a plain string could be read as TeX
    axis.setv({ axis_label_text_font_style: "normal", major_label_text_font_size: "12px" });
  }
  if (!logX.checked) made.xaxes[0].formatter = new Bokeh.NumeralTickFormatter({ format: "0,0.[00]" });
  if (shown.is_share && !logY.checked) {
    made.yaxes[0].formatter = new Bokeh.NumeralTickFormatter({ format: "0.[00]%" });
  }
  return made;
}

async function draw() {
  const shown = data.views[view.value];
  [drawn, figure] = [settings(), axesOf(shown)];
  sources = shown.measures.map(measure => (
    { measure, curves: curvesOf(measure), source: new Bokeh.ColumnDataSource() }));
  restyle();
  const renderers = sources.map(({ source, measure }) => {
    source.selected.properties.indices.change.connect(() => {
      const place = source.selected.indices.at(-1);
      if (place === undefined) return;
      const run = source.data.run[place];
      source.selected.indices = [];
      choose(run);
    });
    const lines = figure.multi_line({
      source, xs: { field: "xs" }, ys: { field: "ys" }, line_color: { field: "colour" },
      line_alpha: { field: "alpha" }, line_width: { field: "width" },
      line_dash: { value: measure.is_training ? [2, 3] : [] },
      line_cap: measure.is_training ? "butt" : "round",
    });
    lines.setv({ selection_glyph: null, nonselection_glyph: null });
    return lines;
  });
  const tooltips = [["run", "@name"], [shown.x, "$snap_x{0,0}"], ["value", "$snap_y (@label)"]];
  figure.add_tools(
    new Bokeh.HoverTool({ renderers, tooltips, limit: 1, line_policy: "nearest", visible: false }),
    new Bokeh.TapTool({ renderers, visible: false }));
  document.getElementById("splits").hidden = shown.measures.length < 2;
  const frame = document.createElement("div");
  plot.replaceChildren(frame);
  figureView?.then(old => old.remove());
  await (figureView = Bokeh.Plotting.show(figure, frame));
}

function choose(run) {
  chosen = run;
  if (run !== null) hidden.delete(armOf(run));
  restyle();
}

function hide(arms) {
  hidden = new Set(arms);
  choose(chosen === null || hidden.has(armOf(chosen)) ? null : chosen);
}

const showOnly = arm => hide(arm ? data.arms.filter(other => other !== arm) : []);

function startExplorer() {
  data.views.forEach((one, place) => (element("option", one.label, view).value = place));
  data.arms.forEach((arm, place) => {
    element("option", arm.name, only).value = place;
    arm.button = element("button", arm.name, document.getElementById("arms"));
    arm.button.style.setProperty("--colour", arm.colour);
    arm.button.onclick = () => hide(data.arms.filter(one => hidden.has(one) !== (one === arm)));
    arm.button.ondblclick = () => showOnly(only.value === String(place) ? null : arm);
  });
  only.onchange = () => showOnly(data.arms[only.value]);
  view.onchange = () => {
    [logX.checked, logY.checked] = [data.views[view.value].log_x, data.views[view.value].log_y];
    return draw();
  };
  logX.onchange = logY.onchange = draw;
  plot.ondblclick = () => (choose(null), figure.reset.emit());
  view.onchange();
  // After Back, a browser puts the controls as they were, once this script has run, and without events.
  addEventListener("pageshow", () => {
    if (only.value !== "some") only.onchange();
    return settings() === drawn ? restyle() : draw();
  });
}

const written = value =>
  typeof value !== "number" ? value ?? "–"
  : Number.isInteger(value) ? String(value) : String(Number(value.toPrecision(3)));

function fillTable(column, sign) {
  const { header, rows } = data.runs;
  const table = document.getElementById("runs");
  table.replaceChildren();
  const heads = table.createTHead().insertRow();
  header.forEach((title, place) => {
    const head = element("th", "", heads);
    if (place === column) head.ariaSort = sign > 0 ? "ascending" : "descending";
    const button = element("button", title, head);
    button.onclick = () => fillTable(place, place === column ? -sign : 1);
    if (place === column) button.focus({ preventScroll: true }); // the one that was pressed is gone
  });
  const order = [...rows.keys()];
  if (column !== null) {
    const value = run => rows[run][column];
    order.sort((a, b) => (value(a) === null) - (value(b) === null)
      || sign * ((value(a) > value(b)) - (value(a) < value(b))));
  }
  const body = table.createTBody();
  for (const run of order) {
    const row = body.insertRow();
    rows[run].forEach(value => element("td", written(value), row));
    if (!plot) continue;
    // The button is for the keyboard. Its click reaches the row.
    row.cells[0].textContent = "";
    element("button", rows[run][0], row.cells[0]).ariaLabel = `Show ${nameOf(run)}`;
    row.onclick = () => {
      choose(run);
      document.getElementById("explorer").scrollIntoView();
    };
  }
}

if (plot) startExplorer();
document.getElementById("every-run").addEventListener("toggle", () => fillTable(null, 1), { once: true });
