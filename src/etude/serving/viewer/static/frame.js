// The frame around the pages: the list of folders, and the tabs. It stays whatever happens to a page.

// A page is about the chosen folder, unless it is about all that are ticked.
const PAGES = {
  overview: {title: "Overview", build: overviewPage},
  episodes: {title: "Episodes", build: episodesPage},
  tasks: {title: "Before and after", build: tasksPage},
  audit: {title: "Audit", build: auditPage},
  trail: {title: "Reward trail", build: trailPage},
  compare: {title: "Compare", build: comparePage, isAboutTicked: true},
  curves: {title: "Curves", build: curvesPage, isAboutTicked: true},
  scores: {title: "Cost and latency", build: scoresPage, isAboutTicked: true},
};

const pageNamed = (name) => (Object.hasOwn(PAGES, name) ? PAGES[name] : null);

// The frame stays while the next page loads, so its links take the rest of the address as it is at the click.
function leadingTo(changes) {
  const current = () => address({...CLOSED, ...UNFILTERED, ...changes()});
  return {href: current(), onclick: (event) => event.currentTarget.setAttribute("href", current())};
}

function sidebar(folders, fields) {
  const names = folders.map((folder) => folder.name);
  const button = (text, onclick) => html("button", {class: "plain", onclick}, text);
  return html("aside", {},
    html("button", {class: "skip", onclick: () => pageHeading().focus()}, "Skip to the page"),
    html("div", {class: "top"},
      html("h1", {}, "Etude"),
      button("Tick all", () => adjust({unticked: []})),
      button("Tick none", () => adjust({unticked: names}))),
    html("ul", {}, folders.map((folder) => folderEntry(folder, fields))));
}

// From a page that is not about one folder, its link leads to the folder's overview.
function folderEntry({name, kind, colour}, fields) {
  const tick = (isTicked) => {
    const others = state().unticked.filter((other) => other !== name);
    adjust({unticked: isTicked ? others : [...others, name]});
  };
  const target = () => {
    const page = pageNamed(state().page);
    return {folder: name, page: page && !page.isAboutTicked ? state().page : "overview"};
  };
  return html("li", {"data-key": name},
    checkbox(`Tick ${name}`, !fields.unticked.includes(name), tick),
    swatch(colour),
    html("a", {...leadingTo(target), "aria-current": name === fields.folder}, name, " ", html("small", {}, kind)));
}

function tabs(fields) {
  const links = Object.entries(PAGES).map(([name, {title}]) =>
    html("a", {...leadingTo(() => ({page: name})), "aria-current": name === fields.page && "page"}, title));
  return html("nav", {}, links);
}

function frame(folders, fields, content) {
  return html("div", {class: "frame"},
    sidebar(folders, fields),
    html("main", {},
      tabs(fields),
      source.isOffline && html("p", {class: "offline", role: "alert"}, OFFLINE),
      html("div", {class: "page", "data-key": viewOf(fields)}, content)));
}

function errorPage(error, folders) {
  const folder = folders.some(({name}) => name === state().folder) ? state().folder : null;
  const overview = address({...CLOSED, ...UNFILTERED, page: "overview", folder});
  return [heading("This cannot be shown"), problem(error.message), html("a", {href: overview}, "Go to the overview")];
}
