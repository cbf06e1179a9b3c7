"use strict";
// Asks the model `agent`, and shows its answers. A string only ever becomes a text node, so no cell can be markup.

const form = document.querySelector("form");
const questionBox = document.getElementById("question");
const keyBox = document.getElementById("key");

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

// A sum's last digits are noise. Whole numbers get no separators, since they may be years or ids.
const numberText = (value) => String(Number.isInteger(value) ? value : Number(value.toPrecision(14)));

function cell(value, className) {
  if (value === null) return element("td", `${className} null`, "NULL");
  return element("td", className, typeof value === "number" ? numberText(value) : String(value));
}

function rowCount({rows, row_count: count, capped}) {
  const all = `${capped ? "more than " : ""}${count.toLocaleString("en")} ${count === 1 ? "row" : "rows"}`;
  return rows.length < count ? `The first ${rows.length.toLocaleString("en")} of ${all}` : all;
}

function table({columns, rows}) {
  const isNumeric = (place) => rows.length && rows.every((row) => row[place] === null || typeof row[place] === "number");
  const kinds = columns.map((_, place) => (isNumeric(place) ? "number" : "text"));
  const head = element("tr", "", ...columns.map((name, place) => element("th", kinds[place], name)));
  const body = rows.map((row) => element("tr", "", ...row.map((value, place) => cell(value, kinds[place]))));
  const frame = element("div", "frame", element("table", "", element("thead", "", head), element("tbody", "", ...body)));
  frame.tabIndex = 0; // so that the keyboard can scroll it
  return frame;
}

function shownPart([title, part]) {
  const content = typeof part === "string" ? [element("pre", "", part)] : [table(part), element("p", "note", rowCount(part))];
  return element("section", "", element("h3", "", title), ...content);
}

function sourcesPart(sources) {
  const columns = [...new Set(sources.flatMap(Object.keys))];
  const value = (given) => (typeof given === "object" && given !== null ? JSON.stringify(given) : (given ?? ""));
  const rows = sources.map((source) => columns.map((name) => value(source[name])));
  return element("section", "", element("h3", "", "sources"), table({columns, rows}));
}

function answerParts(answer) {
  if (answer.answer === null) {
    return [element("p", "unknown", answer.reason), element("p", "note", "Other words, or a simpler question, may help.")];
  }
  const parts = Object.entries(answer.shown).map(shownPart);
  if (!parts.length) parts.push(element("p", "answer", answer.answer));
  if (answer.sources.length) parts.push(sourcesPart(answer.sources));
  const support = answer.votes > 1 ? `${Math.round(answer.agreement * answer.votes)} of ${answer.votes} attempts agree. ` : "";
  return [...parts, element("footer", "note", `${support}It took ${answer.seconds.toFixed(1)} s.`)];
}

// The key stays in its box, and is stored nowhere. The address is relative, so the page works under a proxy's path.
async function ask(question) {
  const headers = {"Content-Type": "application/json"};
  if (keyBox.value) headers.Authorization = `Bearer ${keyBox.value.trim()}`;
  const body = JSON.stringify({model: "agent", messages: [{role: "user", content: question}]});
  const response = await fetch("v1/chat/completions", {method: "POST", headers, body}).catch(() => {
    throw new Error("The server cannot be reached.");
  });
  if (response.status === 401) {
    document.getElementById("key-row").hidden = false;
    keyBox.focus();
    throw new Error(keyBox.value ? "That API key is wrong." : "This server needs its API key. Enter it, and ask again.");
  }
  const reply = await response.json().catch(() => ({}));
  if (!response.ok || !reply.choices) throw new Error(reply.error?.message ?? `The server failed (${response.status}).`);
  return reply.choices[0].agent;
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  const question = questionBox.value.trim();
  const button = form.querySelector("button");
  if (!question || button.disabled) return;
  const waiting = element("p", "note", "Working on it…");
  document.querySelector("article:has(.failure)")?.remove();
  document.getElementById("answers").prepend(element("article", "", element("h2", "", question), waiting));
  button.disabled = true;
  try {
    waiting.replaceWith(...answerParts(await ask(question)));
    if (questionBox.value.trim() === question) questionBox.select();
  } catch (error) {
    waiting.replaceWith(element("p", "failure", error.message));
  } finally {
    button.disabled = false;
  }
});
