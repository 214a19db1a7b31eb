// Numbers and times as the page writes them. A missing one is a dash.

const written = (value, options) =>
  value == null ? "–" : (value + 0).toLocaleString("en", options).replace("-", "−");

export const count = (value) => written(value);
export const number = (value, digits = 4) => written(value, { maximumSignificantDigits: digits });
export const fixed = (value, decimals, options = {}) =>
  written(value, { minimumFractionDigits: decimals, maximumFractionDigits: decimals, ...options });
export const signed = (value, decimals) => fixed(value, decimals, { signDisplay: "exceptZero" });
export const percent = (share, decimals = 1) => fixed(share, decimals, { style: "percent" });
/** For an axis, whose ticks are round already. */
export const roundPercent = (share) =>
  written(share, { style: "percent", maximumSignificantDigits: 4 });
export const plural = (amount, noun) => `${count(amount)} ${noun}${amount === 1 ? "" : "s"}`;
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const inBrackets = (unit) => (unit ? ` (${unit})` : "");

/** Such as "6 hours", or "6" where the unit is unknown. */
export const duration = (length, unit) =>
  `${number(length)} ${length === 1 ? unit.replace(/s$/, "") : unit}`.trim();

export const interval = (lower, upper) => `(${number(lower, 3)} to ${number(upper, 3)})`;

/** A change and its interval, with the decimals that the interval's width calls for. */
export function change(middle, lower, upper) {
  const size = upper - lower || Math.abs(middle) / 10 || 10;
  const decimals = Math.min(Math.max(1 - Math.floor(Math.log10(size)), 0), 8);
  const ends = lower === upper ? "" : ` (${signed(lower, decimals)} to ${signed(upper, decimals)})`;
  return signed(middle, decimals) + ends;
}

/** A difference between two shares, in percentage points. */
export const points = ({ difference, lower, upper }) =>
  difference == null
    ? "cannot be estimated"
    : `${signed(100 * difference, 1)} (${signed(100 * lower, 1)} to ${signed(100 * upper, 1)})`;
