// Success against cost, latency and tokens, for each stage and policy of the ticked folders.

const COSTS = {cost_per_1k: "cost of 1,000 tasks", latency_p50_s: "latency (s)", completion_tokens: "tokens written"};

async function scoresPage({ticked}) {
  const {answers, problems} = await askEach("scores", ticked);
  const scores = answers.flatMap((answer) => answer.scores);
  const costs = Object.entries(COSTS);
  const charts = costs.map(([field, title]) => scatterChart(title, field, scores));
  const nameOf = (score) => [swatch(score.colour), score.policy];
  const columns = [
    {title: "policy", wrap: true, sortBy: (score) => score.policy, cell: nameOf},
    {title: "tasks", sortBy: (score) => score.n, cell: (score) => whole(score.n)},
    {title: "votes", cell: (score) => (score.votes > 1 ? whole(score.votes) : null)},
    {title: "success (95%)", sortBy: (score) => score.success, cell: successWithInterval},
    ...costs.map(([field, title]) => ({title, sortBy: (score) => score[field], cell: (score) => figure(score[field])})),
  ];
  return [
    heading("Cost and latency of the ticked runs"),
    problemList(problems),
    html("div", {class: "charts"}, charts),
    table("Scores", columns, scores, (score) => score.policy),
    charts.includes(null) && note("Latency comes from a folder of `etude eval`, and cost from its prices."),
  ];
}
