// Each held-out task under each stage of a run, or under each policy of an evaluation.

const isSolved = (episode) => Boolean(episode?.tags.includes("solved"));
const hasFailed = (episode) => Boolean(episode?.tags.includes("failed"));

// Each filter's test of a task's episodes, which has one for each column.
const CHANGES = {
  "all tasks": () => true,
  gained: (episodes) => hasFailed(episodes[0]) && isSolved(episodes.at(-1)),
  lost: (episodes) => episodes.some(isSolved) && hasFailed(episodes.at(-1)),
  "always solved": (episodes) => episodes.every(isSolved),
  "never solved": (episodes) => episodes.some(hasFailed) && !episodes.some(isSolved),
};

const taskOf = (episodes) => episodes.find(Boolean);

async function tasksPage(view) {
  const {folder, task, change = "all tasks"} = view;
  const answer = await ask("tasks", folder);
  if (task != null) return taskPage(view, answer);
  if (!Object.hasOwn(CHANGES, change)) throw new Error(`There is no such filter as “${change}”.`);
  const {columns, tasks, problems} = answer;
  const choices = Object.entries(CHANGES).map(([name, holds]) =>
    [name, `${name} (${whole(tasks.filter(holds).length)})`]);
  const filters = html("div", {class: "filters"}, menu("Change", choices, change, (value) => adjust({change: value})));
  return [
    heading(`Held-out tasks of ${folder.name}`),
    problemList(problems),
    tasks.length ? [filters, taskTable(columns, tasks.filter(CHANGES[change]))] : note("Nothing has been tested here."),
  ];
}

function taskTable(names, tasks) {
  const opening = address(CLOSED);
  const link = ({task_id: id, prompt}) => promptLink(`${opening}&${new URLSearchParams({task: id})}`, id, prompt);
  const columns = [
    {title: "task", wrap: true, cell: (episodes) => link(taskOf(episodes))},
    ...names.map((title, n) => ({title, wrap: true, cell: (episodes) => episodes[n] && outcomeCell(episodes[n])})),
  ];
  return table("Held-out tasks", columns, tasks, (episodes) => taskOf(episodes).task_id);
}

function outcomeCell(episode) {
  const hasOutcome = isSolved(episode) || hasFailed(episode);
  return [!hasOutcome && episode.reward && `reward ${episode.reward} `, badges(episode.tags)];
}

async function taskPage({folder, task, tokens}, {columns, tasks, problems}) {
  const row = tasks.find((episodes) => taskOf(episodes).task_id === task);
  if (!row) throw new Error(`${folder.name} was not tested on a task “${task}”.`);
  const groups = await Promise.all(row.map((episode) => episode && groupAt(folder, episode)));
  const entries = columns.flatMap((name, n) => (groups[n] ? [{episode: groups[n].opened, title: name, name}] : []));
  return [
    html("a", {class: "back", href: address(CLOSED)}, "← Tasks"),
    heading(`${folder.name}, task ${task}`),
    problemList([...problems, ...groups.flatMap((group) => group?.problems ?? [])]),
    sideBySide(entries, {label: groups.find(Boolean).label, showsTokens: Boolean(tokens)}),
  ];
}
