// The model's confidence in each token. A token is its text and its chance, which is null if the model had no choice.

// The chances below which a token gets each deeper shade.
const SHADES = [0.9, 0.5, 0.1];
const LEAST_SURE = 3;

const chanceText = (chance) => `${figure(100 * chance, 2)}%`;

function shadeOf(chance) {
  return chance == null ? "forced" : `shade${SHADES.filter((limit) => chance < limit).length}`;
}

function tokenSpan(text, chance) {
  const title = chance == null ? "not sampled" : chanceText(chance);
  return html("span", {class: `token ${shadeOf(chance)}`, title}, text);
}

// The episode's lines, with each turn as one line of the `tokens` that the model wrote.
function linesAsTokens({lines, confidence}) {
  return lines.flatMap((line, n) => {
    const tokens = confidence?.turns[line.turn];
    if (!tokens) return [line];
    if (line.turn === lines[n - 1]?.turn) return [];
    return [{...line, role: "wrote", text: tokens.map(([text]) => text).join(""), tokens}];
  });
}

// For readers who have no pointer to hold over a token.
function leastSure({confidence}) {
  const unsure = Object.values(confidence?.turns ?? {}).flat().filter(([, chance]) => (chance ?? 1) < SHADES[0]);
  const least = unsure.sort((a, b) => a[1] - b[1]).slice(0, LEAST_SURE);
  if (!least.length) return null;
  const visible = (text) => text.trim() || JSON.stringify(text);
  const listed = least.map(([text, chance]) =>
    [" ", html("code", {}, tokenSpan(visible(text), chance)), ` ${chanceText(chance)}`]);
  return html("p", {class: "least-sure"}, "Least sure of", listed);
}

function confidenceSwitch(episodes, isOn) {
  const known = episodes.filter((episode) => episode.confidence);
  if (!known.length) return null;
  const label = "Show the model's confidence in each token";
  const shades = SHADES.map((limit) => [tokenSpan(`under ${percent(limit)}`, limit - 0.01), " "]);
  const lacksText = known.some((episode) => !episode.confidence.has_text);
  return html("div", {class: "filters"},
    html("label", {}, checkbox(label, isOn, (checked) => adjust({tokens: checked ? "shown" : null})), label),
    isOn && html("span", {class: "key"}, shades, tokenSpan("set by the grammar", null)),
    lacksText && note("The model's tokenizer is not on this machine, so tokens are shown as their ids."));
}
