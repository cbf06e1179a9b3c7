// One episode, beside the others that its step compared it with.

const MOST_LISTED = 24;

const wasFound = (episode) => episode.file.startsWith("found/");

// The group that holds the episode on a line of a file, with that episode as `opened`.
async function groupAt(folder, {file, line, digest}) {
  const {groups, problems} = await ask("groups", folder, {file, line});
  const isOpened = (episode) => episode.file === file && String(episode.line) === String(line);
  const group = groups.find(({episodes}) => episodes.some(isOpened));
  const opened = group?.episodes.find(isOpened);
  if (!opened) throw new Error([`${folder.name} has no such episode here.`, ...problems].join(" "));
  if (digest && digest !== opened.digest) {
    throw new Error(`The episode of this link is no longer in ${folder.name}. Another has taken its place.`);
  }
  return {...group, opened, problems};
}

async function groupPage({folder, file, line = "", digest, tokens}) {
  const {episodes, opened, label, replay, problems} = await groupAt(folder, {file, line, digest});
  const played = episodes.filter((episode) => !wasFound(episode));
  const remarks = [distinctRemark(played), replay && replayRemark(replay)];
  return [
    html("a", {class: "back", href: address(CLOSED)}, "← Episodes"),
    heading(`${folder.name}, ${opened.place}, task ${opened.task_id}`),
    problemList(problems),
    sideBySide(groupEntries(episodes, opened), {label, showsTokens: Boolean(tokens), remarks}),
    replay && replayedTasks(replay),
  ];
}

// Equal episodes share a card. The opened one comes first, and then the best paid.
function groupEntries(episodes, opened) {
  const nameOf = (episode) => (wasFound(episode) ? "found" : `#${episodes.indexOf(episode) + 1}`);
  const sameness = (episode) =>
    JSON.stringify([episode.file, episode.lines, episode.headline, episode.advantage, episode.reasons]);
  const entries = [...Map.groupBy(episodes, sameness).values()].map((equal) => ({
    episode: equal.includes(opened) ? opened : equal[0],
    isOpened: equal.includes(opened),
    name: nameOf(equal[0]),
    title: wasFound(equal[0]) ? "Found by search" : equal.map(nameOf).join(" "),
  }));
  const rank = ({episode, isOpened}) => (isOpened ? Number.MAX_VALUE : (episode.value ?? -Number.MAX_VALUE));
  return entries.sort((a, b) => rank(b) - rank(a));
}

function distinctRemark(played) {
  if (played.length < 2) return null;
  const distinct = new Set(played.map((episode) => JSON.stringify(episode.lines))).size;
  if (distinct === 1) return note(`All ${played.length} episodes are the same.`);
  const isTied = new Set(played.map((episode) => episode.value)).size === 1;
  const tie = isTied ? " All got the same reward." : "";
  return note(`${distinct} of the ${played.length} episodes are distinct.${tie} A ≠ marks where they part.`);
}

function replayRemark({count, steps}) {
  const listed = steps.slice(0, MOST_LISTED).join(", ") + (steps.length > MOST_LISTED ? " and later" : "");
  return note(
    `This step also replayed ${counted(count, "kept episode")}.`,
    steps.length > 0 && ` A success of this task was replayed at ${steps.length > 1 ? "steps" : "step"} ${listed}.`);
}

function replayedTasks({tasks}) {
  if (!tasks.length) return null;
  const successesOf = (task) => address({...CLOSED, ...UNFILTERED, tag: "solved", task_id: task});
  const links = tasks.map((task) => html("li", {}, html("a", {href: successesOf(task)}, `task ${task}`)));
  return section("The tasks whose successes this step replayed", html("ul", {class: "inline"}, links));
}
