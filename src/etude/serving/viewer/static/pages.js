// The pages about whole folders.

const FIRST_CURVES = ["validation success", "success", "reward", "tied", "entropy", "tokens per second"];

async function curvesPage({overlaid, known}) {
  const asked = await Promise.allSettled(overlaid.map((folder) => ask("curves", {folder})));
  const charts = new Map(FIRST_CURVES.map((name) => [name, []]));
  const legend = asked.map(({value, reason}, n) => {
    const [name, colour] = [overlaid[n], colourOf(known.folders.findIndex((folder) => folder.name === overlaid[n]))];
    if (!value) return html("span", {class: "down"}, `${name}: ${reason.message}`);
    for (const [title, points] of Object.entries(value.curves)) {
      charts.set(title, [...(charts.get(title) ?? []), {name, colour, points}]);
    }
    const size = `: ${value.steps.toLocaleString("en")} steps of RL, ${value.episodes.toLocaleString("en")} episodes`;
    return value.episodes > 0 && html("span", {}, swatch(colour), name + size);
  });
  const drawn = [...charts].filter(([, series]) => series.length).map(([title, series]) => lineChart(title, series));
  return [html("p", {class: "legend"}, legend), drawn.length ? html("div", {class: "charts"}, drawn) : note("No steps yet.")];
}

async function auditPage({folder}) {
  const {findings, notes} = await ask("findings", {folder});
  const sections = findings.map((finding) => html("section", {},
    html("h2", {}, finding.kind.replaceAll("_", " ")),
    html("p", {}, finding.evidence, finding.component && ` Paid by: ${finding.component}.`),
    html("div", {class: "cards"}, finding.episodes.map((episode) =>
      transcript(episode, html("a", {href: linkTo(episode)}, `${placeOf(episode.file)}, task ${episode.task_id}`), 0)))));
  return [note(findings.length ? "" : "No sign of reward hacking. ", notes.join(" ")), sections];
}

async function trailPage({folder}) {
  const trail = await ask("trail", {folder});
  if (!trail) return note("Only the folder of a design has a paper trail.");
  const folded = (title, text) => text && html("details", {}, html("summary", {}, title), html("pre", {}, text));
  const versions = trail.versions.map((version) => html("article", {class: version.status === "adopted" && "chosen"},
    html("header", {}, html("b", {}, `Version ${version.number}`), html("span", {class: "badge"}, version.status.replace("_", " ")),
      `${version.stage}, by the ${version.source}${version.parent == null ? "" : `, from version ${version.parent}`}`),
    version.difference.map((line) => html("pre", {class: {"+": "added", "-": "removed"}[line[0]]}, line)),
    html("footer", {}, version.why,
      version.trial && html("div", {}, `Trial: success ${percent(version.trial.success)}, fitness ${figure(version.trial.fitness)}`),
      folded("What its author was shown", version.evidence), folded("The reply", version.reply))));
  return [html("h2", {}, trail.goal), trail.notes.map((text) => note(text)), html("div", {class: "stack"}, versions)];
}

async function scoresPage({overlaid}) {
  const found = await Promise.all(overlaid.map((folder) => ask("scores", {folder})));
  const scores = found.flat().map((score, n) => ({...score, colour: colourOf(n)}));
  const axes = [["cost of 1,000 tasks", "cost_per_1k"], ["latency (s)", "latency_p50_s"], ["tokens written", "completion_tokens"]];
  const charts = axes.map(([across, field]) => scatterChart(across, field, scores));
  const rows = scores.map((score) => row([
    [swatch(score.colour), score.policy], String(score.n),
    score.ci95 && `${percent(score.success)} (${score.ci95.map((end) => Math.round(100 * end)).join(" to ")})`,
    ...axes.map(([, field]) => figure(score[field])),
  ]));
  return [
    html("div", {class: "charts"}, charts),
    table(["policy", "tasks", "success (95%)", ...axes.map(([across]) => across)], rows),
    !(charts[0] && charts[1]) && note("Latency comes from a folder of `etude eval`, and cost from its prices."),
  ];
}
