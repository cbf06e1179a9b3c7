// The ticked runs in one table, and the settings in which they differ.

// The others of a run's setup are settings too.
const COMPARED_SETUP = ["environment", "data", "logs", "tasks"];

async function comparePage({ticked}) {
  const {answers: runs, problems} = await askEach("overview", ticked.filter(({kind}) => kind === "run"));
  const readable = runs.filter((run) => run.about.model);
  const testSets = [...new Set(readable.map((run) => run.test_tasks_sha256))];
  return [
    heading("The ticked runs"),
    problemList(problems),
    runs.length ? runTable(runs, testSets) : note("No run is ticked."),
    testSets.length > 1 && note("Results compare only within a test set. Runs with other letters had other tasks."),
    readable.length > 1 && section("Settings that differ", differenceTable(readable)),
  ];
}

function runTable(runs, testSets) {
  const stageOf = (run, name) => run.stages.find((stage) => stage.name === name);
  const gainOf = (run) => stageOf(run, "final")?.gain;
  const rewardOf = (run) => stageOf(run, "final")?.reward;
  const testSetOf = ({test_tasks_sha256: digest}) =>
    (digest && testSets.length > 1 ? letter(testSets.indexOf(digest)) : null);
  const column = (title, sortBy, cell = sortBy) => ({title, sortBy, cell});
  const successColumn = (name) =>
    column(name, (run) => stageOf(run, name)?.success, (run) => successWithInterval(stageOf(run, name) ?? {}));
  const columns = [
    {...column("run", (run) => run.folder.name, (run) => overviewLink(run.folder)), wrap: true},
    {...column("method", (run) => run.about.method), wrap: true},
    column("test set", testSetOf),
    ...["base model", "warm start", "final"].map(successColumn),
    column("votes", (run) => (stageOf(run, "final")?.votes > 1 ? stageOf(run, "final").votes : null)),
    column("gain", (run) => gainOf(run)?.delta, (run) => gainWithInterval(gainOf(run))),
    column("reward", rewardOf, (run) => figure(rewardOf(run))),
    column("RL steps", (run) => run.steps, (run) => whole(run.steps)),
    column("minutes", (run) => run.seconds, (run) => figure(run.seconds && run.seconds / 60)),
  ];
  return table("Runs", columns, runs, (run) => run.folder.name);
}

function overviewLink({name, colour}) {
  const href = address({...UNFILTERED, page: "overview", folder: name});
  return [swatch(colour), html("a", {href, "data-key": name}, name)];
}

// A, B and so on to Z, and then A2.
function letter(number) {
  const round = Math.floor(number / 26);
  return String.fromCharCode("A".charCodeAt(0) + (number % 26)) + (round ? round + 1 : "");
}

function differenceTable(runs) {
  const valueOf = (run, name) => run.settings[name]?.value ?? run.about[name] ?? "none";
  const names = [...COMPARED_SETUP, ...Object.keys(runs[0].settings)];
  const differing = names.filter((name) => new Set(runs.map((run) => valueOf(run, name))).size > 1);
  if (!differing.length) return note("None.");
  const columns = [
    {title: "setting", cell: (name) => html("b", {}, name)},
    ...runs.map((run) => ({title: run.folder.name, wrap: true, cell: (name) => valueOf(run, name)})),
  ];
  return table(`Settings of ${counted(runs.length, "run")}`, columns, differing, (name) => name);
}
