// A report has no server. It answers the page's questions from what it holds.

const stored = JSON.parse(document.getElementById("stored").textContent);

function askReport(question, given) {
  if (question === "folders") return stored.folders;
  const answers = stored.by_folder[given.folder];
  const answer = question === "episodes" ? searchReport(answers.groups, given) : answers[question];
  if (answer.error) throw new Error(answer.error);
  return answer;
}

// Here a position is a count of the episodes that match.
function searchReport({groups, places, problems}, {where, tag, words, task_id: taskId, line: start = 0}) {
  const wanted = words.toLowerCase().split(/\s+/);
  const found = groups.flatMap((group) => group.episodes).filter((episode) => {
    if (!episode.file.startsWith(where) || (tag && !episode.tags.includes(tag))) return false;
    if (taskId && episode.task_id !== taskId) return false;
    const text = words && textOnScreen(episode);
    return wanted.every((word) => text.includes(word));
  });
  const end = start + stored.folders.page_size;
  return {episodes: found.slice(start, end), next: end < found.length ? ["", end] : null, places, problems};
}

function textOnScreen({file, digest, confidence, ...seen}) {
  return textsIn(seen).join("\n").toLowerCase();
}

function textsIn(value) {
  if (typeof value === "string") return [value];
  return Object.values(value ?? {}).flatMap(textsIn);
}
