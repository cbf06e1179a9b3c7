// Asks the server, or in a report the answers that it holds.

const stored = JSON.parse(document.getElementById("stored").textContent);

async function ask(question, given = {}) {
  if (stored) return askStored(question, given);
  const response = await fetch(`/api/${question}?${new URLSearchParams(given)}`);
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

function askStored(question, {folder, file, line = 0, where, tag, words}) {
  if (question === "folders") return stored.folders;
  const own = stored.by_folder[folder];
  if (question === "groups") return own.groups[file];
  if (question !== "episodes") return own[question];
  const needles = words.toLowerCase().split(/\s+/);
  const found = Object.values(own.groups).flat(2).filter((episode) => {
    const text = [episode.task_id, episode.error, episode.verdict?.reason, ...episode.lines.map((said) => said[1])];
    const searched = text.join("\n").toLowerCase();
    const fits = episode.file.startsWith(where) && (!tag || episode.tags.includes(tag));
    return fits && needles.every((needle) => searched.includes(needle));
  });
  return {episodes: found.slice(line, line + 40), next: line + 40 < found.length ? ["", line + 40] : null};
}
