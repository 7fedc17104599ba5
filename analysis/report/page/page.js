// The curves and the table of runs. Users' names reach the page only as text.
const data = JSON.parse(document.getElementById("data").textContent);
const [plot, view, logX, logY] = ["curves", "view", "log-x", "log-y"].map(
  id => document.getElementById(id));
const hidden = new Set();
let chosen = null;

function element(tag, text, parent) {
  const made = parent.appendChild(document.createElement(tag));
  made.textContent = text;
  return made;
}

// Plotly reads tags in its labels, and %{...} in its templates.
const literal = text => text.replace(/[&<>%]/g, sign => `&#${sign.charCodeAt(0)};`);
const floats = text => new Float32Array(Uint8Array.from(atob(text), c => c.charCodeAt(0)).buffer);
const nameOf = run => `${data.runs.rows[run][0]}, seed ${data.runs.rows[run][1]}`;

function curvesOf(measure) {
  if (!measure.curves) {
    const [x, y] = [floats(measure.x), floats(measure.y)];
    let start = 0;
    measure.curves = measure.runs.map((run, place) => {
      const range = [start, (start += measure.sizes[place])];
      return { run, x: x.subarray(...range), y: y.subarray(...range) };
    });
  }
  return measure.curves;
}

// One trace for all runs of an arm, with gaps between them, draws many times faster.
function trace(measure, arm, curves, width, opacity) {
  const [x, y, customdata] = [[], [], []];
  for (const curve of curves) {
    const point = [literal(nameOf(curve.run)), curve.run];
    curve.x.forEach((at, place) => {
      x.push(at), y.push(curve.y[place]), customdata.push(point);
    });
    x.push(null), y.push(null), customdata.push(point);
  }
  return {
    x, y, customdata, opacity,
    mode: curves.some(curve => curve.x.length > 1) ? "lines" : "markers",
    line: { color: arm.colour, width, dash: measure.is_training ? "2px,2px" : "solid" },
    hovertemplate: `%{customdata[0]}<br>${literal(measure.label)} %{y} at %{x:,}<extra></extra>`,
  };
}

function draw() {
  const shown = data.views[view.value];
  const usual = chosen === null ? Math.max(0.45, 1 - data.runs.rows.length / 60) : 0.12;
  const [traces, inFront] = [[], []];
  for (const measure of shown.measures) {
    for (const arm of data.arms.filter(one => !hidden.has(one))) {
      const own = curvesOf(measure).filter(curve => data.runs.rows[curve.run][0] === arm.name);
      traces.push(trace(measure, arm, own, 1.2, usual * (measure.is_training ? 0.7 : 1)));
      const picked = own.filter(curve => curve.run === chosen);
      if (picked.length) inFront.push(trace(measure, arm, picked, 2.5, 1));
    }
  }
  const axis = (title, box) => ({
    title: { text: literal(title), standoff: 6 }, type: box.checked ? "log" : "linear",
    automargin: true, zeroline: false, gridcolor: "#eee", exponentformat: "power", minexponent: 5,
    uirevision: `${view.value} ${box.checked}`,
  });
  const formats = shown.is_share ? { tickformat: "~%", hoverformat: ".1%" } : { hoverformat: ".4~g" };
  document.getElementById("splits").hidden = shown.measures.length < 2;
  document.getElementById("chosen").textContent = chosen === null ? "" : `Bold: ${nameOf(chosen)}.`;
  return Plotly.react(plot, [...traces, ...inFront], {
    xaxis: axis(shown.x, logX), yaxis: { ...axis(shown.label, logY), ...formats },
    margin: { l: 10, r: 10, t: 28, b: 10 }, showlegend: false, hovermode: "closest",
    font: { family: "system-ui, sans-serif", size: 13 },
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom", // a finger scrolls the page
  }, {
    responsive: true, displaylogo: false,
    modeBarButtons: [["zoom2d", "pan2d", "resetScale2d", "toImage"]],
  });
}

function choose(run) {
  chosen = run === chosen ? null : run;
  draw();
}

function startExplorer() {
  data.views.forEach((one, place) => (element("option", one.label, view).value = place));
  for (const arm of data.arms) {
    const button = element("button", arm.name, document.getElementById("arms"));
    button.style.setProperty("--colour", arm.colour);
    button.ariaPressed = "true";
    button.onclick = () => {
      if (!hidden.delete(arm)) hidden.add(arm);
      button.ariaPressed = String(!hidden.has(arm));
      draw();
    };
  }
  view.onchange = () => {
    [logX.checked, logY.checked] = [data.views[view.value].log_x, data.views[view.value].log_y];
    return draw();
  };
  logX.onchange = logY.onchange = draw;
  view.onchange().then(() => plot.on("plotly_click", ({ points }) => choose(points[0].customdata[1])));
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
    element("button", title, head).onclick = () => fillTable(place, place === column ? -sign : 1);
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
    row.onclick = () => {
      if (!plot) return;
      chosen = null;
      choose(run);
      document.getElementById("explorer").scrollIntoView();
    };
  }
}

if (plot) startExplorer();
document.getElementById("every-run").addEventListener("toggle", () => fillTable(null, 1), { once: true });
