// Draws the page that the address names, and draws it again when the address or a folder changes.

const POLL_MS = 2000;

const root = document.body.appendChild(html("div", {class: "frame"}));
let known = {folders: []};
let latestDraw = 0;

// The page counts as out of date until the next draw ends. One that is still waiting for its answers will not be shown.
function markOutdated() {
  root.setAttribute("aria-busy", "true");
  return ++latestDraw;
}

// An address that names no page or no folder gets the first, so that each link from it names both.
function completeAddress() {
  const {page, folder, file, task} = state();
  if (!page) amend({page: "overview"});
  if (!folder && !file && !task) amend({folder: known.folders[0]?.name});
}

function buildPage(fields) {
  const page = pageNamed(fields.page);
  if (!page) throw new Error(`There is no page “${fields.page}”.`);
  if (!known.folders.length) throw new Error("There is no run to show.");
  const folder = known.folders.find(({name}) => name === fields.folder);
  if (!fields.folder) throw new Error("This link does not say which run it is of.");
  if (!folder && !page.isAboutTicked) throw new Error(`There is no run “${fields.folder}” here.`);
  const ticked = known.folders.filter(({name}) => !fields.unticked.includes(name));
  return page.build({...fields, folder, ticked, known});
}

async function draw() {
  const mine = markOutdated();
  completeAddress();
  const fields = state();
  let content;
  try {
    content = await buildPage(fields);
  } catch (error) {
    content = errorPage(error, known.folders);
  }
  if (mine !== latestDraw) return;
  keepingPosition(viewOf(fields), () => {
    patch(root, frame(known.folders, fields, content));
    fitTables();
  });
  document.title = `${pageHeading().textContent} · Etude`;
}

// Whether the folders have changed, or the server has stopped or come back.
async function hasNews() {
  const before = JSON.stringify([known, source.isOffline]);
  try {
    known = await request("folders");
    source.isOffline = false;
  } catch {
    source.isOffline = true;
  }
  return JSON.stringify([known, source.isOffline]) !== before;
}

async function poll() {
  if (await hasNews()) await draw();
  if (!stored) setTimeout(poll, POLL_MS);
}

// The server sends this page for any path, so that a mangled address gets a message within the frame.
if (!stored && location.pathname !== "/") history.replaceState(null, "", `/${address({page: location.pathname})}`);
addEventListener("hashchange", draw);
addEventListener("resize", refitTables);
poll();
