// Where the episodes of a group part. A transcript here is a list of lines, each with a `role` and a `text`.

const isSameLine = (a, b) => a?.role === b?.role && a?.agent === b?.agent && a?.text === b?.text;

// How many lines at the start of all the transcripts are the same, and were given to the policy.
function givenLines(transcripts) {
  const [first] = transcripts;
  const isGiven = (line, n) =>
    ["system", "user", "given"].includes(line.role) && transcripts.every((other) => isSameLine(other[n], line));
  const end = first.findIndex((line, n) => !isGiven(line, n));
  return end < 0 ? first.length : end;
}

// The `line` of `own`, and the `offset` in its text, at which it first differs from `other`. Null if it never does.
function partingFrom(own, other) {
  const line = own.findIndex((one, n) => !isSameLine(one, other[n]));
  if (line < 0) return other.length > own.length && own.length ? {line: own.length - 1, offset: Infinity} : null;
  if (own[line].role !== other[line]?.role) return {line, offset: 0};
  return {line, offset: sharedWords(own[line].text, other[line].text)};
}

// The length of the start that two texts share, without a word that they go on to spell differently.
function sharedWords(a, b) {
  const [first, second] = [a, b].map((text) => text.match(/[\p{L}\p{N}_]+|[^]/gu) ?? []);
  const end = first.findIndex((piece, n) => piece !== second[n]);
  return end < 0 ? a.length : first.slice(0, end).join("").length;
}

// Each place at which `own` parts from some of the `others`, with the `names` of those. Each has a `name` and `lines`.
function partings(own, others) {
  const found = others.map((other) => ({name: other.name, place: partingFrom(own, other.lines)}));
  const byPlace = Map.groupBy(found.filter(({place}) => place), ({place}) => `${place.line} ${place.offset}`);
  return [...byPlace.values()].map((same) => ({...same[0].place, names: same.map(({name}) => name)}));
}

// Its words come from the style sheet, so they are not copied with the text around them.
function partingMark({names}) {
  const title = `Here it parts from ${names.join(", ")}`;
  return html("span", {class: "parting", role: "img", "aria-label": title, title, "data-names": names.join(" ")});
}
