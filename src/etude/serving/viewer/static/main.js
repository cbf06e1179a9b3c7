// The frame around the pages. Curves follow a run as it trains.

const PAGES = {
  curves: ["Curves", curvesPage], episodes: ["Episodes", episodesPage], tasks: ["Before and after", tasksPage],
  audit: ["Audit", auditPage], trail: ["Reward trail", trailPage], scores: ["Cost and latency", scoresPage],
};
const REFRESH_MS = 3000;
const UNSET = {file: null, line: null, task: null};
let drawn = 0;

// The frame stays while the next page loads, so its links take the rest of the address as it is at the click.
function leadingTo(changes) {
  const current = () => address({...UNSET, ...changes});
  return {href: current(), click: (event) => (event.currentTarget.href = current())};
}

function sidebar({known, folder, overlaid}) {
  const toggled = (name) => (overlaid.includes(name) ? overlaid.filter((other) => other !== name) : [...overlaid, name]);
  const entries = known.folders.map(({name, kind}, n) => html("li", {class: name === folder && "chosen"},
    html("input", {type: "checkbox", "aria-label": `Overlay ${name}`, checked: overlaid.includes(name),
      change: () => go({overlaid: JSON.stringify(toggled(name))})}),
    swatch(colourOf(n)),
    html("a", leadingTo({folder: name}), name, html("small", {}, kind))));
  return html("aside", {}, html("h1", {}, "Etude"), html("ul", {}, entries));
}

async function draw() {
  const mine = ++drawn;
  const page = Object.hasOwn(PAGES, state().page) ? state().page : "curves";
  let side, content;
  try {
    const known = await ask("folders");
    const names = known.folders.map((folder) => folder.name);
    const overlaid = JSON.parse(state().overlaid ?? "null")?.filter((name) => names.includes(name)) ?? names.slice(0, 8);
    const view = {...state(), known, overlaid, folder: names.includes(state().folder) ? state().folder : names[0]};
    side = sidebar(view);
    content = await PAGES[page][1](view);
  } catch (error) {
    content = html("p", {class: "down", role: "alert"}, error.message);
  }
  if (mine !== drawn) return;
  const tabs = Object.entries(PAGES).map(([name, [title]]) =>
    html("a", {...leadingTo({page: name}), "aria-current": name === page && "page"}, title));
  const parts = [side ?? html("aside"), html("main", {}, html("nav", {}, tabs), content)];
  // An unchanged part stays, and with it the focus and the scroll.
  parts.forEach((part) => {
    const old = document.querySelector(part.tagName);
    if (!old) document.body.append(part);
    else if (page !== "curves" || !old.isEqualNode(part)) old.replaceWith(part);
  });
  if (page === "curves" && !stored) setTimeout(() => mine === drawn && draw(), REFRESH_MS);
}

addEventListener("hashchange", draw);
draw();
