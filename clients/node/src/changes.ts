/** Lets callers wait until something holds. */
export class Changes {
  readonly #checks = new Set<() => void>();

  tell(): void {
    for (const check of [...this.#checks]) check();
  }

  /** It resolves at the next `tell`, or at the timeout. */
  next(timeout: number): Promise<void> {
    let looks = 0;
    return this.until(() => looks++ > 0, timeout);
  }

  /** It resolves at the timeout too. */
  until(holds: () => unknown, timeout = Infinity): Promise<void> {
    return new Promise((resolve) => {
      const end = () => {
        clearTimeout(timer);
        this.#checks.delete(check);
        resolve();
      };
      const check = () => {
        if (holds()) end();
      };
      const timer = timeout < 2 ** 31 ? setTimeout(end, Math.max(timeout, 0)) : undefined;
      this.#checks.add(check);
      check();
    });
  }
}
