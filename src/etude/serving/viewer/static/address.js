// All of the page's state is in the address, so that links and the Back button work.

// What says which thing is shown. The rest of an address only filters or sorts it.
const VIEW_FIELDS = ["page", "folder", "file", "line", "digest", "task"];
const CLOSED = {file: null, line: null, digest: null, task: null};
const UNFILTERED = {where: null, tag: null, words: null, task_id: null, change: null, sort: null, order: null};

// `unticked` is a list, so that a run which appears later is ticked and changes no other.
function state() {
  const fields = new URLSearchParams(location.hash.slice(1));
  return {...Object.fromEntries(fields), unticked: fields.getAll("unticked")};
}

// The present address with some fields changed. Null or an empty text removes a field.
function address(changes) {
  const fields = new URLSearchParams();
  for (const [name, value] of Object.entries({...state(), ...changes})) {
    for (const item of [value].flat()) {
      if (item != null && item !== "") fields.append(name, item);
    }
  }
  return `#${fields}`;
}

const viewOf = (fields) => JSON.stringify(VIEW_FIELDS.map((name) => fields[name]));

// Changes the address without a step in the history, so that Back leaves the page however often it was filtered.
const amend = (changes) => history.replaceState(history.state, "", address(changes));

function adjust(changes) {
  amend(changes);
  draw();
}

const episodeKey = ({file, line}) => `${file} ${line}`;

const episodeAddress = ({file, line, digest}) => address({...CLOSED, page: "episodes", file, line, digest});
