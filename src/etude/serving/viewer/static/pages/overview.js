// What a folder is, and whether it learned.

async function overviewPage({folder}) {
  const overview = await ask("overview", folder);
  const isRun = folder.kind === "run";
  return [
    heading(folder.name),
    problemList(overview.problems),
    isRun && html("p", {class: "verdict"}, verdictOn(overview)),
    overview.stages.length > 0 && stageTable(folder, overview.stages),
    overview.notes.map((text) => note(text)),
    isRun && overview.steps != null && section("Training", definitions(trainingFacts(overview))),
    overviewCharts(folder, overview.curves, overview.kept?.step),
    Object.keys(overview.about).length > 0 && section("Setup", definitions(Object.entries(overview.about))),
    Object.keys(overview.settings).length > 0 && settingsSection(overview.settings),
  ];
}

function stageTable({kind, colour}, stages) {
  const baseline = kind === "run" ? stages[0].name : "first";
  const withBar = (stage) =>
    stage.ci95 && [intervalBar(stage, colour), " ", html("span", {class: "unbroken"}, successWithInterval(stage))];
  const rateColumn = (name) =>
    ({title: name.replaceAll("_", " "), cell: (stage) => stage.rates[name] && successWithInterval(stage.rates[name])});
  const gainOfRl = (stage) => (baseline === "warm start" ? null : gainWithInterval(stage.gain_of_rl));
  const columns = [
    {title: kind === "run" ? "stage" : "policy", wrap: true, cell: (stage) => stage.name},
    {title: "tasks", cell: (stage) => whole(stage.tasks)},
    {title: "success (95%)", cell: withBar},
    {title: "votes", cell: (stage) => (stage.votes > 1 ? whole(stage.votes) : null)},
    {title: "without votes", cell: (stage) => stage.greedy && successWithInterval(stage.greedy)},
    {title: `gain over the ${baseline}`, cell: (stage) => gainWithInterval(stage.gain ?? stage.gain_of_rl)},
    {title: "gain of RL alone", cell: gainOfRl},
    ...Object.keys(stages.at(-1).rates).map(rateColumn),
    {title: "reward", cell: (stage) => figure(stage.reward)},
    {title: `gain in reward over the ${baseline}`, cell: (stage) => gainWithInterval(stage.reward_gain, signed)},
    {title: "turns", cell: (stage) => figure(stage.turns)},
  ];
  return table("Results on held-out tasks", columns, stages, (stage) => stage.name);
}

function trainingFacts(overview) {
  const {steps, warm_start_steps: warmStartSteps, episodes, seconds, kept, diagnosis} = overview;
  const work = [counted(warmStartSteps, "warm-start step"), counted(steps, "RL step"), counted(episodes, "episode")];
  if (seconds != null) work.push(`${figure(seconds / 60)} minutes`);
  return [
    [overview.is_finished ? "trained" : "so far", work.join(", ")],
    ["kept", kept ? `The checkpoint of ${kept.name}` : "It is chosen when the run finishes."],
    ["diagnosis", diagnosis ? html("b", {}, diagnosis) : `None${overview.is_finished ? "" : " so far"}.`],
    ["audit", auditFact(overview)],
  ];
}

function auditFact({findings, was_stopped: wasStopped, audit_gap: gap}) {
  if (!findings.length) return gap ? `Not audited. ${gap}` : NO_FINDINGS;
  const outcome = wasStopped ? "It stopped RL" : "It found signs of reward hacking";
  const link = html("a", {href: address({page: "audit"})}, outcome);
  return [link, findings.map((text) => html("div", {class: "down"}, text))];
}

// Where there is no measure of success, the reward takes its place.
function overviewCharts({name, colour}, curves, keptStep) {
  const measure = curves["training success"] || curves["validation success"] ? "success" : "reward";
  const titles = [`validation ${measure}`, `training ${measure}`, "warm-start loss", "team success", "team reward"];
  const charts = titles.filter((title) => curves[title]).map((title) =>
    lineChart(title, [{name, colour, points: curves[title]}], title.startsWith("validation") ? keptStep : null));
  return html("div", {class: "charts"}, charts);
}

function settingsSection(settings) {
  const entry = ([name, {value, origin}]) =>
    [name, [value, origin && html("span", {class: "origin"}, origin === "given" ? " (given)" : ` (from ${origin})`)]];
  const {own = [], usual = []} = Object.groupBy(Object.entries(settings), ([, setting]) =>
    (setting.is_default && setting.origin !== "given" ? "usual" : "own"));
  return section("Settings",
    definitions(own.map(entry)),
    folded(`${whole(usual.length)} more at Etude's defaults`, definitions(usual.map(entry))));
}
