// Line and scatter charts.

const CHART = {width: 360, height: 190, top: 12, bottom: 34, characterWidth: 7};
const MOST_DOTS = 12;

// Round values that span all of `values`, about five of them.
function ticksFor(values, smallestStep = 0) {
  let low = values.reduce((a, b) => Math.min(a, b));
  let high = values.reduce((a, b) => Math.max(a, b));
  if (high - low <= 1e-9 * Math.abs(low)) {
    [low, high] = low ? [low - Math.abs(low) / 2, high + Math.abs(low) / 2] : [0, 1];
  }
  const power = 10 ** Math.floor(Math.log10((high - low) / 5));
  const roundSteps = [1, 2, 5, 10].map((size) => size * power);
  const step = Math.max(roundSteps.find((size) => 5.0001 * size >= high - low), smallestStep);
  const first = Math.floor(low / step + 1e-9);
  const last = Math.ceil(high / step - 1e-9);
  return Array.from({length: last - first + 1}, (_, n) => (first + n) * step);
}

// A tick is round, so this many digits show all that it has.
const tickText = (tick) => figure(tick, 10);

// The function from a value to its place, between the places of the first and last ticks.
function scale(ticks, from, to) {
  return (value) => from + ((value - ticks[0]) / (ticks.at(-1) - ticks[0])) * (to - from);
}

// The margins fit the longest labels, with their signs.
function axes(xTicks, yTicks, yText, xTitle) {
  const widest = (labels) => CHART.characterWidth * Math.max(...labels.map((label) => label.length));
  const overhang = 4 + widest(xTicks.map(tickText)) / 2;
  const left = Math.max(10 + widest(yTicks.map(yText)), overhang);
  const right = CHART.width - overhang;
  const x = scale(xTicks, left, right);
  const y = scale(yTicks, CHART.height - CHART.bottom, CHART.top);
  const centred = (at, height, text) => svg("text", {x: at, y: height, "text-anchor": "middle"}, text);
  const drawing = svg("g", {class: "axes"},
    yTicks.map((tick) => [
      svg("line", {x1: left, x2: right, y1: y(tick), y2: y(tick)}),
      svg("text", {x: left - 6, y: y(tick) + 3, "text-anchor": "end"}, yText(tick)),
    ]),
    xTicks.map((tick) => centred(x(tick), CHART.height - 20, tickText(tick))),
    centred((left + right) / 2, CHART.height - 4, xTitle));
  return {x, y, drawing};
}

// `readout(x, y)` gives the text to show while the pointer is at that place of the drawing.
function chart(title, content, readout) {
  const show = (event, text) => (event.currentTarget.parentElement.querySelector(".readout").textContent = text);
  const onpointermove = (event) => {
    const inverse = event.currentTarget.getScreenCTM().inverse();
    const {x, y} = new DOMPoint(event.clientX, event.clientY).matrixTransform(inverse);
    show(event, readout(x, y));
  };
  const attributes = {viewBox: `0 0 ${CHART.width} ${CHART.height}`, role: "img", "aria-label": title};
  return html("figure", {"data-key": title},
    html("figcaption", {}, title),
    svg("svg", {...attributes, onpointermove, onpointerleave: (event) => show(event, "")}, content),
    html("div", {class: "readout"}));
}

// Each dot has an `x` and a `y`. Only the nearest is put into words, since formatting thousands would be slow.
function nearestText(dots, textOf) {
  return (x, y) => {
    const distance = (dot) => Math.hypot(dot.x - x, dot.y - y);
    return textOf(dots.reduce((nearest, dot) => (distance(dot) < distance(nearest) ? dot : nearest)));
  };
}

// Each series has a `name`, a `colour` and its `points`. A line is drawn at `keptStep`, if there is one.
function lineChart(title, series, keptStep) {
  const all = series.flatMap((one) => one.points);
  const steps = all.map(([step]) => step);
  const isShare = /^(validation|training|team) success$|^tied groups$/.test(title);
  const xTitle = steps.some((step) => step < 0) ? "step (the warm start ends at 0)" : "step";
  const yTicks = ticksFor(isShare ? [0, 1] : all.map(([, value]) => value));
  const xTicks = ticksFor([...steps, 0, keptStep ?? 0], 1);
  const {x, y, drawing} = axes(xTicks, yTicks, isShare ? percent : tickText, xTitle);
  const dotsOf = ({name, points}) => points.map(([step, value]) => ({x: x(step), y: y(value), name, step, value}));
  const textOf = ({name, step, value}) => `${name}, step ${step}: ${isShare ? percent(value) : figure(value)}`;
  const lines = series.map((one) => {
    const dots = dotsOf(one);
    return svg("g", {color: colourOf(one.colour), "data-key": one.name},
      svg("polyline", {points: dots.map((dot) => `${dot.x},${dot.y}`).join(" ")}),
      dots.length <= MOST_DOTS && dots.map((dot) => svg("circle", {cx: dot.x, cy: dot.y, r: 2.5})));
  });
  const keptSide = x(keptStep) < CHART.width / 2 ? "start" : "end";
  const kept = keptStep != null && svg("g", {class: "kept"},
    svg("line", {x1: x(keptStep), x2: x(keptStep), y1: y(yTicks[0]), y2: CHART.top}),
    svg("text", {x: x(keptStep), y: CHART.top - 3, "text-anchor": keptSide}, "kept"));
  return chart(title, [drawing, kept, lines], nearestText(series.flatMap(dotsOf), textOf));
}

// Success with its interval, against another `field` of the scores.
function scatterChart(across, field, scores) {
  const known = scores.filter((score) => score[field] != null && score.success != null);
  if (!known.length) return null;
  const {x, y, drawing} = axes(ticksFor([0, ...known.map((score) => score[field])]), ticksFor([0, 1]), percent, across);
  const dots = known.map((score) => ({x: x(score[field]), y: y(score.success), score}));
  const textOf = ({score}) => `${score.policy}: ${percent(score.success)}`;
  const marks = known.map((score, n) => svg("g", {color: colourOf(score.colour), "data-key": score.policy},
    svg("polyline", {points: score.ci95.map((end) => `${dots[n].x},${y(end)}`).join(" ")}),
    svg("circle", {cx: dots[n].x, cy: dots[n].y, r: 4})));
  return chart(`success against ${across}`, [drawing, marks], nearestText(dots, textOf));
}

// A share and its interval on a line from 0 to 1, for a cell of a table.
function intervalBar({success, ci95}, colour) {
  if (success == null) return null;
  return svg("svg", {class: "bar", viewBox: "-4 -6 108 12", color: colourOf(colour), "aria-hidden": "true"},
    svg("line", {x1: 0, x2: 100}),
    svg("polyline", {points: ci95.map((end) => `${100 * end},0`).join(" ")}),
    svg("circle", {cx: 100 * success, r: 3.5}));
}
