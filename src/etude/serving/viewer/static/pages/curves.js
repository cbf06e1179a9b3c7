// The curves of the ticked folders, with a chart for each figure.

const FIRST_CURVES = ["validation success", "training success", "training reward", "tied groups", "entropy"];

async function curvesPage({ticked}) {
  const {answers, problems} = await askEach("curves", ticked);
  const titles = new Set([...FIRST_CURVES, ...answers.flatMap(({curves}) => Object.keys(curves))]);
  const charts = [...titles].flatMap((title) => {
    const series = answers.flatMap(({folder, curves}) => (curves[title] ? [{...folder, points: curves[title]}] : []));
    return series.length ? [lineChart(title, series)] : [];
  });
  const drawn = answers.filter(({curves}) => Object.keys(curves).length);
  return [
    heading("Curves of the ticked runs"),
    problemList(problems),
    html("ul", {class: "legend inline"}, drawn.map(({folder}) => html("li", {}, swatch(folder.colour), folder.name))),
    charts.length ? html("div", {class: "charts"}, charts) : note("No ticked run has taken a step yet."),
  ];
}
