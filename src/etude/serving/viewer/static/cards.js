// Episodes of one task side by side: the task with its gold answer, and a card for each with its reward at the top.

function advantageElement(text) {
  const directions = {"+": "up", "-": "down"};
  const words = text.split(" ").map((word) => [html("span", {class: directions[word[0]]}, word), " "]);
  return html("span", {class: "advantage"}, words);
}

function card(episode, title, content, isOpened = false) {
  const attributes = {"data-key": episodeKey(episode), "aria-current": isOpened, tabindex: isOpened && -1};
  const reasons = episode.reasons.map(([text, isFault]) => html("li", {class: isFault && "down"}, text));
  return html("article", attributes,
    html("header", {},
      html("div", {class: "title"}, html("h3", {}, title), badges(episode.tags)),
      html("div", {class: "earned"},
        html("span", {class: "reward"}, episode.headline),
        episode.advantage && advantageElement(episode.advantage)),
      html("ul", {class: "reasons"}, reasons)),
    content,
    leastSure(episode));
}

// `label` names the field that holds the gold answer. Without one, no field of the task is folded away.
function taskPanel({task, prompt}, label, given) {
  const gold = task.filter(([name]) => name === label).map(([, text]) => ["gold answer", text]);
  // The episodes may not share their prompt's message, as when only the base model was given a guide before it.
  const hasPrompt = given.at(-1)?.role === "user";
  const lead = hasPrompt ? given.slice(0, -1) : given;
  const asked = hasPrompt ? given.at(-1) : {role: "task", text: prompt};
  const others = task.filter(([name, text]) => name !== label && text !== asked.text);
  return html("div", {class: "given"},
    lead.length > 0 && folded("The messages before it", transcript(lead)),
    transcript([asked]),
    definitions(gold.length ? gold : others),
    gold.length > 0 && others.length > 0 && folded("The task's other fields", definitions(others)));
}

// Each entry has an `episode`, its card's `title`, the short `name` by which other cards call it, and perhaps
// `isOpened`. `remarks` stand between the task and the cards.
function sideBySide(entries, {label, showsTokens, remarks}) {
  const linesOf = (episode) => (showsTokens ? linesAsTokens(episode) : episode.lines);
  const all = entries.map((entry) => ({...entry, lines: linesOf(entry.episode)}));
  const skipped = givenLines(all.map((entry) => entry.lines));
  const cards = all.map(({episode, title, lines, isOpened}) => {
    const content = transcript(lines, {marks: partings(lines, all), skipped, forkedAt: episode.forked_at});
    return card(episode, title, content, isOpened);
  });
  return [
    taskPanel(all[0].episode, label, all[0].lines.slice(0, skipped)),
    remarks,
    confidenceSwitch(all.map((entry) => entry.episode), showsTokens),
    html("div", {class: "cards"}, cards),
  ];
}
