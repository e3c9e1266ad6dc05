// Writes numbers for people.

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const rounded = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

export const count = (number) => whole.format(number);

// Gives at most three digits, as in 12.3K.
export const short = (number) => rounded.format(number);

export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

export const percent = (part, total) => `${(total > 0 ? (100 * part) / total : 0).toFixed(1)}%`;

export function duration(seconds) {
  return seconds < 0.9995 ? `${short(1000 * seconds)} ms` : `${short(seconds)} s`;
}

export function ago(seconds) {
  const units = [["d", 86400], ["h", 3600], ["min", 60]];
  const [unit, size] = units.find(([, size]) => seconds >= size) ?? ["s", 1];
  return `${Math.floor(seconds / size)} ${unit} ago`;
}

export function bytes(number) {
  const [unit, size] = [["GB", 1e9], ["MB", 1e6]].find(([, size]) => number >= size) ?? ["kB", 1e3];
  return `${short(number / size)} ${unit}`;
}
