// Figures as text. An unknown figure is null, and so is its text. No rounding hides a sign.

const whole = (value) => value?.toLocaleString("en");

const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;

function figure(value, digits = 3) {
  if (value == null) return null;
  if (value === 0) return "0";
  const isTiny = Math.abs(value) < 1e-4;
  if (isTiny) return Number(value.toPrecision(digits)).toExponential();
  const notation = Math.abs(value) < 1e5 ? "standard" : "compact";
  return value.toLocaleString("en", {maximumSignificantDigits: digits, notation});
}

const percent = (share) => (share == null ? null : `${Math.round(100 * share)}%`);

// A change of a share, in percentage points.
function inPoints(change) {
  const size = Math.abs(100 * change);
  const sign = change < 0 ? "-" : "+";
  if (size < 1e-9) return "0";
  return sign + (size < 1 ? figure(size, 1) : Math.round(size));
}

const signed = (change) => (change > 0 ? "+" : "") + figure(change, 2);

const interval = (ends) => html("span", {class: "interval"}, `(${ends.join(" to ")})`);

function successWithInterval({success, ci95}) {
  if (success == null) return null;
  return [percent(success), " ", interval(ci95.map((end) => Math.round(100 * end)))];
}

// "up" or "down" if the gain's whole interval lies on that side of 0.
function directionOf({ci95: [low, high]}) {
  if (low > 0) return "up";
  return high < 0 ? "down" : null;
}

function gainWithInterval(gain, textOf = inPoints) {
  if (!gain) return null;
  const ends = interval(gain.ci95.map(textOf));
  return [html("span", {class: directionOf(gain)}, textOf(gain.delta)), " ", ends];
}
