// Asks the server. An answer is kept until its folder changes, so Back is instant, and outlasts a stopped server.

const OFFLINE = "The viewer's server does not answer. Start `etude view` again, and this page will go on by itself.";

const source = {isOffline: false, answers: new Map()};

async function request(question, given = {}) {
  if (stored) return askReport(question, given);
  let response, answer;
  try {
    response = await fetch(`/api/${question}?${new URLSearchParams(given)}`);
    answer = await response.json();
  } catch {
    source.isOffline = true;
    throw new Error("This has not been loaded yet.");
  }
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

// `folder` is an entry of the server's list of folders.
function ask(question, folder, given = {}) {
  const key = JSON.stringify([question, folder.name, given]);
  if (source.answers.get(key)?.version !== folder.version) {
    const answer = request(question, {folder: folder.name, ...given});
    source.answers.set(key, {version: folder.version, answer});
    answer.catch(() => source.answers.delete(key));
  }
  return source.answers.get(key).answer;
}

// The answers of those folders that have one, each with its `folder`, and the problems of all.
async function askEach(question, folders) {
  const settled = await Promise.allSettled(folders.map((folder) => ask(question, folder)));
  const answers = settled.flatMap(({value}, n) => (value ? [{...value, folder: folders[n]}] : []));
  const problems = settled.flatMap(({value, reason}) => value?.problems ?? [reason.message]);
  return {answers, problems};
}
