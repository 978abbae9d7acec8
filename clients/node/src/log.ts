/** Where the library says what happens. `console` is one, and so is a logger of pino or winston. */
export interface Logger {
  info(message: string): void;
  warn(message: string): void;
}

/** @internal It leaves stdout to the program. */
export const TO_STDERR: Logger = {
  info: (message) => console.error(`livelist: ${message}`),
  warn: (message) => console.error(`livelist: ${message}`),
};
