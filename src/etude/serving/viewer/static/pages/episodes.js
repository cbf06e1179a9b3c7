// The list of a folder's episodes, with its filters. What has been loaded is kept, so Back finds the same rows.

const TYPING_PAUSE_MS = 200;

const episodeLists = new Map();
let typingTimer;

// While a run trains, its list stays as it was loaded, so that no row moves under the reader. An empty one is renewed.
function episodeList(folder, filters, pageSize) {
  const key = JSON.stringify([folder.name, filters]);
  const kept = episodeLists.get(key);
  if (kept && (kept.episodes.length || kept.next || kept.version === folder.version)) return kept;
  const list = {key, version: folder.version, episodes: [], problems: [], next: [], wanted: pageSize, loading: null};
  episodeLists.set(key, list);
  return list;
}

const isShort = (list) => Boolean(list.next) && list.episodes.length < list.wanted;

// The server searches for a moment only, so it can take many requests to fill a page.
async function loadMore(list, folder, filters) {
  const [file, line] = list.next;
  const start = list.next.length ? {file, line} : {};
  const {episodes, problems, ...rest} = await request("episodes", {folder: folder.name, ...filters, ...start});
  Object.assign(list, rest, {episodes: [...list.episodes, ...episodes], problems: [...list.problems, ...problems]});
}

async function episodesPage(view) {
  if (view.file) return groupPage(view);
  const {folder, known, where = "", tag = "", words = "", task_id: taskId = ""} = view;
  const filters = {where, tag, words, task_id: taskId};
  const list = episodeList(folder, filters, known.page_size);
  const failures = [];
  if (isShort(list)) {
    list.loading ??= loadMore(list, folder, filters).finally(() => (list.loading = null));
    await list.loading.catch((error) => failures.push(error.message));
    if (isShort(list) && !failures.length) setTimeout(draw);
  }
  return [
    heading(`Episodes of ${folder.name}`),
    episodeFilters(filters, list.places ?? {}, known.tags),
    problemList([...list.problems, ...failures]),
    stored && note("A report holds the tests, and a sample of the training steps and validations."),
    list.version !== folder.version && renewButton(list),
    episodeTable(list.episodes),
    html("p", {class: "status", role: "status", "data-has-ended": !list.next}, failures.length ? "" : listStatus(list)),
    moreButton(list, known.page_size),
  ];
}

function episodeFilters({where, tag, words, task_id: taskId}, places, tags) {
  const oninput = (event) => {
    amend({words: event.target.value});
    markOutdated();
    clearTimeout(typingTimer);
    typingTimer = setTimeout(draw, TYPING_PAUSE_MS);
  };
  return html("div", {class: "filters"},
    menu("Where", [["", "Everywhere"], ...Object.entries(places)], where, (value) => adjust({where: value})),
    menu("Kind", [["", "All episodes"], ...tags.map((name) => [name, name])], tag, (value) => adjust({tag: value})),
    html("input", {type: "search", placeholder: "Search", "aria-label": "Search", value: words, oninput}),
    taskId && html("button", {onclick: () => adjust({task_id: null})}, `Show more than task ${taskId}`));
}

function episodeTable(episodes) {
  const link = (episode) => promptLink(episodeAddress(episode), episodeKey(episode), episode.prompt);
  const columns = [
    {title: "task", wrap: true, cell: link},
    {title: "where", wrap: true, cell: (episode) => episode.place},
    {title: "outcome", cell: (episode) => badges(episode.tags)},
    {title: "reward", cell: (episode) => episode.reward},
    {title: "turns", cell: (episode) => whole(episode.turns)},
  ];
  return table("Episodes", columns, episodes, episodeKey);
}

function listStatus(list) {
  if (isShort(list)) return `Searching ${list.reached ?? "further"}…`;
  if (!list.episodes.length) return "No episode matches.";
  const count = counted(list.episodes.length, "episode");
  return list.next ? `The first ${count}.` : `${count} in all.`;
}

// Once it has been used it stays, even at the end of the list, since it may have the focus.
function moreButton(list, pageSize) {
  if (list.wanted === pageSize && (!list.next || isShort(list))) return null;
  const onclick = () => {
    list.wanted = list.episodes.length + pageSize;
    draw();
  };
  return html("button", {class: "more", "aria-disabled": !list.next, onclick}, "More");
}

function renewButton(list) {
  const onclick = () => {
    episodeLists.delete(list.key);
    draw();
  };
  return html("button", {class: "renew", onclick}, "Show newer episodes");
}
