// Episodes: their list, and their transcripts side by side.

const placeOf = (file) => file.replace(/^\w+\/|\.jsonl$/g, "").replace(/-0*(\d+)$/, " $1").replace("_", " ");
// The task is the user's last message before the agent's first turn. Few-shot examples come before it.
const promptOf = (episode) => {
  const firstTurn = episode.lines.findIndex(([role]) => role === "assistant" || role === "call");
  const opening = firstTurn < 0 ? episode.lines : episode.lines.slice(0, firstTurn);
  const isUser = ([role]) => role === "user";
  return (opening.findLast(isUser) ?? episode.lines.find(isUser))?.[1] ?? episode.task_id;
};
const badges = (episode) => episode.tags.map((tag) => html("span", {class: `badge ${tag.replaceAll(" ", "-")}`}, tag));
const linkTo = (episode) => address({page: "episodes", file: episode.file, line: episode.line});
const said = (lines) => lines.map(([role, text]) => html("div", {class: "said", "data-role": role}, text));

// The stored advantages: one figure if all turns agree, and else one for each turn. A fork trains only its own turns.
function advantageOf(episode) {
  const values = episode.advantages?.slice(episode.forked_at ?? 0);
  if (!values?.length) return null;
  const coloured = (value) => html("span", {class: {1: "up", "-1": "down"}[Math.sign(value)]}, ` ${signed(value)}`);
  if (values.every((value) => signed(value) === signed(values[0]))) return html("span", {class: "advantage"}, "advantage", coloured(values[0]));
  return html("span", {class: "advantage"}, "advantage by turn", values.map(coloured));
}

// The lines after the first `skipped`. In a fork, a rule marks where its own turns start.
function linesOf(episode, skipped) {
  if (episode.fork_line == null) return said(episode.lines.slice(skipped));
  const own = Math.max(episode.fork_line, skipped);
  const rule = html("div", {class: "fork-point"}, "Forked here. Only the turns below are trained.");
  return [said(episode.lines.slice(skipped, own)), rule, said(episode.lines.slice(own))];
}

function transcript(episode, title, skipped, chosen) {
  const parts = Object.entries(episode.components).map(([name, value]) => {
    const weight = episode.weights[name] ?? 1;
    return `${name} ${figure(value)}${weight === 1 ? "" : ` × ${figure(weight)}`}`;
  });
  return html("article", {class: chosen && "chosen"},
    html("header", {}, html("b", {}, title), badges(episode), advantageOf(episode)),
    linesOf(episode, skipped),
    html("footer", {},
      html("div", {}, [`reward ${figure(episode.reward) || "none"}`, ...parts, `ended: ${episode.end}`].join(" · ")),
      episode.verdict && html("div", {class: "verdict"}, `Judge ${figure(episode.verdict.score)}. ${episode.verdict.reason}`),
      episode.constraints.filter((rule) => !rule.met).map((rule) => html("div", {class: "down"}, `${rule.name}: ${rule.reason}`)),
      episode.error && html("div", {class: "down"}, episode.error)));
}

// What they were all given is shown once, above them.
function sideBySide(episodes, titleOf, line) {
  const first = episodes[0].lines;
  const isShared = ([role, text], n) =>
    ["system", "user"].includes(role) && episodes.every((episode) => episode.lines[n]?.[1] === text);
  const shared = [...first.map(isShared), false].indexOf(false);
  const cards = episodes.map((episode, n) => transcript(episode, titleOf(episode, n), shared, episode.line === line));
  return [html("div", {class: "given"}, said(first.slice(0, shared))), html("div", {class: "cards"}, cards)];
}

async function groupPage(folder, file, line) {
  const group = (await ask("groups", {folder, file}))?.find((members) => members.some((one) => one.line === line));
  if (!group) return note("That episode is not here.");
  const back = html("a", {href: address({file: null, line: null})}, "← Episodes");
  const heading = html("h2", {}, back, ` ${placeOf(file)}, task ${group[0].task_id}`);
  const ranked = group.toSorted((a, b) => (b.reward ?? -Infinity) - (a.reward ?? -Infinity) || 0);
  return [heading, sideBySide(ranked, (episode) => `#${episode.line - group[0].line + 1}`, line)];
}

const PLACES = [
  ["", "Everywhere"], ["episodes/rl", "RL"], ["episodes/warm_start", "Warm start"],
  ["eval/validation", "Validation"], ["eval/base", "Test, base"], ["eval/final", "Test, final"],
];

async function episodesPage({folder, known, file, line, where = "", tag = "", words = ""}) {
  if (file) return groupPage(folder, file, Number(line));
  const list = table(["where", "task", "", "reward", "turns"], []);
  const status = note();
  const more = html("button", {click: () => load(), hidden: true}, "More");
  let next = [];
  async function load() {
    const from = next.length ? {file: next[0], line: next[1]} : {};
    more.hidden = true;
    const found = await ask("episodes", {folder, where, tag, words, ...from});
    list.tBodies[0].append(...found.episodes.map((episode) => row([
      placeOf(episode.file), html("a", {href: linkTo(episode), class: "prompt"}, promptOf(episode)),
      badges(episode), figure(episode.reward), String(episode.turns),
    ])));
    next = found.next;
    const searching = next && found.episodes.length < 40;
    more.hidden = !next || searching;
    if (searching) {
      status.textContent = `Searching ${placeOf(next[0])}…`;
      setTimeout(() => list.isConnected && load());
    } else {
      status.textContent = list.tBodies[0].rows.length ? "" : "No episode matches.";
    }
  }
  await load();
  const box = {type: "search", placeholder: "Search", "aria-label": "Search", value: words};
  const filters = html("div", {class: "filters"},
    menu("Where", PLACES, where, (value) => go({where: value})),
    menu("Kind", [["", "All episodes"], ...known.tags.map((name) => [name, name])], tag, (value) => go({tag: value})),
    html("input", {...box, change: (event) => go({words: event.target.value})}));
  return [filters, stored && note("A report holds the tests, and a sample of the training steps."), list, status, more];
}

const CHANGES = {
  "": () => true,
  gained: (first, last) => !first && last,
  lost: (first, last) => first && !last,
  "never solved": (first, last) => !first && !last,
};

async function tasksPage({folder, task, change = ""}) {
  const {files, tasks} = await ask("tasks", {folder});
  if (!tasks.length) return note("Nothing has been tested here yet.");
  const open = tasks.find((episodes) => episodes.find(Boolean).task_id === task)?.filter(Boolean);
  if (open) {
    const heading = html("h2", {}, html("a", {href: address({task: null})}, "← Tasks"), ` ${task}`);
    return [heading, sideBySide(open, (episode) => placeOf(episode.file))];
  }
  const solved = (episode) => Boolean(episode?.tags.includes("solved"));
  const rows = tasks.filter((episodes) => CHANGES[change](solved(episodes[0]), solved(episodes.at(-1)))).map((episodes) => {
    const one = episodes.find(Boolean);
    const link = html("a", {href: address({task: one.task_id}), class: "prompt"}, promptOf(one));
    return row([link, ...episodes.map((episode) => episode && (episode.tags.length ? badges(episode) : figure(episode.reward)))]);
  });
  const choices = Object.keys(CHANGES).map((name) => [name, name || "All tasks"]);
  const filters = html("div", {class: "filters"}, menu("Change", choices, change, (value) => go({change: value})));
  return [filters, table(["held-out task", ...files.map(placeOf)], rows)];
}
