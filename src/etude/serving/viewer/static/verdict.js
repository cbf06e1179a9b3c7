// The sentences that answer "did it learn?". A gain counts only if its interval leaves out 0.

const NO_GAIN = "No gain is shown.";

function verdictOn(overview) {
  const {stages, is_finished: isFinished, problems} = overview;
  const last = stages.at(-1);
  let sentences;
  if (!isFinished) sentences = [problems.length ? "It has no final result to show." : "It has not finished."];
  else if (!last) sentences = ["It was not tested on held-out tasks."];
  else if (last.success == null) sentences = [rewardVerdict(stages[0], last)];
  else sentences = [successVerdict(stages[0], last), rlVerdict(overview.steps, last.gain_of_rl)];
  if (!isFinished || !last?.gain) sentences.push(validationVerdict(overview));
  return sentences.filter(Boolean).join(" ");
}

function successVerdict(first, last) {
  const tasks = counted(last.tasks, "held-out task");
  if (!last.gain) return `It solves ${percent(last.success)} of ${tasks}. The base model was not tested on them.`;
  if (last.gain.delta === 0) return `${NO_GAIN} Success on ${tasks} stayed at ${percent(last.success)}.`;
  const change = `Success on ${tasks} went from ${percent(first.success)} to ${percent(last.success)}`;
  const conclusion = {up: "It learned.", down: "It got worse."}[directionOf(last.gain)];
  return conclusion ? `${conclusion} ${change}.` : `${NO_GAIN} ${change}, which chance could explain.`;
}

// A higher reward is not called learning, since nothing shows that the reward pays for the right thing.
function rewardVerdict(first, last) {
  const reward = `Its tasks have no measure of success. The mean reward on ${counted(last.tasks, "held-out task")}`;
  if (!last.reward_gain) return `${reward} is ${figure(last.reward) ?? "unknown"}, with no other stage to compare.`;
  const change = `${reward} went from ${figure(first.reward)} for the ${first.name} to ${figure(last.reward)}`;
  const conclusion = {up: "Its reward rose.", down: "Its reward fell."}[directionOf(last.reward_gain)];
  return conclusion ? `${conclusion} ${change}.` : `${NO_GAIN} ${change}, which chance could explain.`;
}

function rlVerdict(steps, gain) {
  if (!steps || !gain) return null;
  const conclusions = {up: "RL gained over the warm start.", down: "RL did worse than the warm start."};
  return conclusions[directionOf(gain)] ?? "RL shows no gain over the warm start.";
}

// It stands in where the held-out tasks give no gain. It is weaker evidence, since these tasks choose the checkpoint.
function validationVerdict({validation}) {
  if (!validation) return null;
  const change = `from ${percent(validation.before)} to ${percent(validation.after)}`;
  return `On the validation tasks, which choose the checkpoint, success went ${change}.`;
}
