// Refuses, at the call, what the registry would refuse later or take wrongly.

import { inspect } from "node:util";

export const DAY = 86_400;

function text(value: unknown, form: RegExp, mostBytes: number, rule: string): string {
  const trimmed = typeof value === "string" ? value.trim() : "";
  if (!form.test(trimmed) || Buffer.byteLength(trimmed) > mostBytes) {
    throw new TypeError(`${rule}, not ${inspect(value)}`);
  }
  return trimmed;
}

export function app(value: unknown): string {
  return text(value, /^[^/\p{Cc}]+$/u, 192, "app must be a name of 1 to 192 bytes, with no /");
}

/** A port from the environment is text, and would be taken for a host. */
export function address(value: unknown): string {
  const rule = "address must be as 10.0.0.7:9999, in 1 to 255 bytes with no comma or space";
  return text(value, /^(?!:?\d+$)[^,\s\p{Cc}]+$/u, 255, rule);
}

export function wholeNumber(name: string, value: unknown, most: number): number {
  if (typeof value !== "number" || !Number.isInteger(value) || value < 1 || value > most) {
    throw new RangeError(`${name} must be a whole number from 1 to ${most}, not ${inspect(value)}`);
  }
  return value;
}

/** `least` and `most` are in seconds. */
export function millis(name: string, value: unknown, least: number, most: number): number {
  if (typeof value !== "number" || !(value >= least * 1000 && value <= most * 1000)) {
    throw new RangeError(`${name} must be from ${least} to ${most} seconds, in milliseconds, not ${inspect(value)}`);
  }
  return value;
}

export function wholeSeconds(name: string, value: unknown, least: number, most: number): number | undefined {
  return value === undefined ? undefined : Math.ceil(millis(name, value, least, most) / 1000);
}

export function labels(name: string, value: unknown = {}): Record<string, string> {
  const isObject = typeof value === "object" && value !== null && !Array.isArray(value);
  const pairs: unknown[][] = value instanceof Map ? [...value] : isObject ? Object.entries(value) : [[value]];
  if (!isObject || !pairs.every((pair) => pair.every((part) => typeof part === "string"))) {
    throw new TypeError(`${name} must map text to text, as { zone: "east" }, not ${inspect(value)}`);
  }
  return Object.fromEntries(pairs);
}

/** A misspelt option would be ignored. */
export function options(given: object, known: string[]): void {
  const unknown = Object.keys(given).find((name) => !known.includes(name));
  if (unknown !== undefined) throw new TypeError(`there is no option ${unknown}: there are ${known.join(", ")}`);
}
