// Line and scatter charts.

const [WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM] = [360, 190, 44, 14, 10, 34];
const MOST_POINTS = 120;

function scale(values, from, to, whole = false) {
  let [low, high] = values.reduce(([a, b], value) => [Math.min(a, value), Math.max(b, value)], [Infinity, -Infinity]);
  if (high - low < 1e-9) [low, high] = low ? [low - Math.abs(low) / 2, high + Math.abs(low) / 2] : [0, 1];
  const power = 10 ** Math.floor(Math.log10((high - low) / 4));
  const step = Math.max([1, 2, 5, 10].find((size) => size * power >= (high - low) / 5) * power, whole ? 1 : 0);
  const [first, last] = [Math.floor(low / step + 1e-9), Math.ceil(high / step - 1e-9)];
  const place = (value) => from + ((value / step - first) / (last - first)) * (to - from);
  return Object.assign(place, {ticks: Array.from({length: last - first + 1}, (_, n) => (first + n) * step)});
}

function chart(title, across, x, y, format, marks) {
  const grid = y.ticks.map((tick) => [
    svg("line", {class: "grid", x1: LEFT, x2: WIDTH - RIGHT, y1: y(tick), y2: y(tick)}),
    svg("text", {x: LEFT - 6, y: y(tick) + 3, "text-anchor": "end"}, format(tick)),
  ]);
  const centred = (at, height, text) => svg("text", {x: at, y: height, "text-anchor": "middle"}, text);
  const axis = [...x.ticks.map((tick) => centred(x(tick), HEIGHT - 20, figure(tick))), centred(WIDTH / 2, HEIGHT - 4, across)];
  const drawing = svg("svg", {viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": title}, grid, axis, marks);
  return html("figure", {}, html("figcaption", {}, title), drawing);
}

// A long curve is drawn as the means of runs of steps.
function thinned(points) {
  const size = Math.ceil(points.length / MOST_POINTS);
  return Array.from({length: Math.ceil(points.length / size)}, (_, n) => {
    const run = points.slice(n * size, (n + 1) * size);
    return [run.at(-1)[0], run.reduce((sum, point) => sum + point[1], 0) / run.length];
  });
}

function lineChart(title, series) {
  const lines = series.map((one) => ({...one, points: thinned(one.points)}));
  const all = lines.flatMap((one) => one.points);
  const isShare = /^(validation |team )?success$|^tied$/.test(title);
  const format = isShare ? percent : figure;
  const x = scale(all.map((point) => point[0]), LEFT, WIDTH - RIGHT, true);
  const y = scale(isShare ? [0, 1] : all.map((point) => point[1]), HEIGHT - BOTTOM, TOP);
  const marks = lines.map(({name, colour, points}) =>
    svg("g", {class: colour},
      svg("polyline", {points: points.map(([step, value]) => `${x(step)},${y(value)}`).join(" ")}),
      points.map(([step, value]) =>
        svg("circle", {cx: x(step), cy: y(value), r: 2.5, class: points.length > 12 && "faint"},
          svg("title", {}, `${name}, step ${step}: ${format(value)}`)))));
  return chart(title === "tied" ? "tied groups" : title, "step", x, y, format, marks);
}

function scatterChart(across, field, scores) {
  const known = scores.filter((score) => score[field] != null && score.success != null);
  if (!known.length) return null;
  const x = scale([0, ...known.map((score) => score[field])], LEFT, WIDTH - RIGHT);
  const y = scale([0, 1], HEIGHT - BOTTOM, TOP);
  const marks = known.map((score) =>
    svg("g", {class: score.colour},
      svg("polyline", {points: score.ci95.map((end) => `${x(score[field])},${y(end)}`).join(" ")}),
      svg("circle", {cx: x(score[field]), cy: y(score.success), r: 4}, svg("title", {}, score.policy))));
  return chart(`success against ${across}`, across, x, y, percent, marks);
}

const colourOf = (number) => `colour${number % 8}`;
const swatch = (colour) => html("span", {class: `swatch ${colour}`});
