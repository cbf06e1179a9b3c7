// The lines of an episode: who said what.

// Each of `marks` is a place at which the episode parts from others. The first `skipped` lines are left out.
function transcript(lines, {marks = [], skipped = 0, forkedAt = null} = {}) {
  const firstOwn = forkedAt == null ? -1 : lines.findIndex((line) => line.turn != null && line.turn >= forkedAt);
  return lines.map((line, n) => n >= skipped && [
    n === firstOwn && html("div", {class: "fork-point"}, "Forked here. Only the turns below are trained."),
    lineElement(line, marks.filter((mark) => mark.line === n)),
  ]);
}

function lineElement(line, marks) {
  const speaker = html("span", {class: "speaker"}, line.agent && html("b", {}, line.agent, " "), line.role);
  const text = html("span", {class: "text"}, markedText(line, marks));
  return html("div", {class: "said", "data-role": line.role}, speaker, text);
}

// A mark goes at its own place in plain text, and before the token in which that place lies.
function markedText({text, tokens}, marks) {
  const waiting = marks.toSorted((a, b) => a.offset - b.offset);
  const cuts = [0, ...waiting.map((mark) => mark.offset)];
  const pieces = tokens ?? cuts.map((cut, n) => [text.slice(cut, cuts[n + 1])]);
  const content = [];
  let end = 0;
  for (const [piece, chance] of pieces) {
    end += piece.length;
    while (waiting[0]?.offset < end) content.push(partingMark(waiting.shift()));
    content.push(tokens ? tokenSpan(piece, chance) : piece);
  }
  return [content, waiting.map(partingMark)];
}
