// The colour of a series, by the number that the server gave it. No two numbers have one colour.

const PALETTE = ["#2b7bd6", "#e0781e", "#1d9e75", "#c8529b", "#8467d7", "#b39a16", "#3bb0d0", "#8a8f98", "#d1403a"];

// Turning by this angle never comes back to a hue, and keeps the latest hues far apart.
const GOLDEN_ANGLE = 180 * (3 - Math.sqrt(5));
const LIGHTNESSES = [0.52, 0.74];

function colourOf(number) {
  const lightness = LIGHTNESSES[number % LIGHTNESSES.length];
  return PALETTE[number] ?? `oklch(${lightness} 0.13 ${((number * GOLDEN_ANGLE) % 360).toFixed(2)})`;
}

function swatch(number) {
  const attributes = {class: "swatch", viewBox: "0 0 2 2", color: colourOf(number), "aria-hidden": "true"};
  return svg("svg", attributes, svg("circle", {cx: 1, cy: 1, r: 1}));
}
