// The audit's findings, with the episodes that show them.

const NO_FINDINGS = "No sign of reward hacking.";

async function auditPage({folder}) {
  const {findings, gap, problems} = await ask("findings", folder);
  return [
    heading(`Audit of ${folder.name}`),
    problemList(problems),
    !findings.length && html("p", {class: "verdict"}, gap ? "Not audited." : NO_FINDINGS),
    gap && note(gap),
    findings.map(findingSection),
  ];
}

function findingSection({kind, evidence, component, episodes}) {
  const cards = episodes.map((episode) => {
    const attributes = {href: episodeAddress(episode), "data-key": `${kind} ${episodeKey(episode)}`};
    const link = html("a", attributes, `${episode.place}, task ${episode.task_id}`);
    return card(episode, link, transcript(episode.lines, {forkedAt: episode.forked_at}));
  });
  return section(kind.replaceAll("_", " "),
    html("p", {}, evidence, component && ` Paid by: ${component}.`),
    html("div", {class: "cards"}, cards));
}
