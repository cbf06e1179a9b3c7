// A design's versions of its reward, each with its changes and all its verdicts.

async function trailPage({folder}) {
  const {trail} = await ask("trail", folder);
  const title = heading(`Reward trail of ${folder.name}`);
  if (!trail) return [title, note("Only the folder of a design has a trail.")];
  return [
    title,
    html("p", {class: "verdict"}, trail.goal),
    trail.notes.map((text) => note(text)),
    html("div", {class: "stack"}, trail.versions.map(versionCard)),
  ];
}

function versionCard(version) {
  const {number, status, stage, source, parent, evidence, reply} = version;
  const changes = {"+": "added", "-": "removed"};
  return html("article", {"data-key": number},
    html("header", {class: "title"},
      html("h3", {}, `Version ${number}`),
      badge(status.replace("_", " ")),
      note(`${stage}, by the ${source}${parent == null ? "" : `, from version ${parent}`}`)),
    version.difference.map((line) => html("pre", {class: changes[line[0]]}, line)),
    html("ul", {class: "reasons"}, version.verdicts.map(verdictItem), trialItems(version)),
    version.note && note(version.note),
    evidence && folded("What its author was shown", html("pre", {}, evidence)),
    reply && folded("The reply", html("pre", {}, reply)));
}

function verdictItem({check, passed, reason}) {
  return html("li", {}, badge(passed ? "passed" : "failed"), ` ${check}`, reason && `: ${reason}`);
}

function trialItems({trial, confirmations}) {
  const item = (name, {success, fitness}) =>
    html("li", {}, `${name}: success ${percent(success)}, fitness ${figure(fitness)}`);
  return [trial && item("Trial", trial), confirmations.map((again) => item("On a fresh seed", again))];
}
