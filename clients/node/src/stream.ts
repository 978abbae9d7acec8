// Streams that notice a silent server, and are opened again.

import { setTimeout as sleep } from "node:timers/promises";
import type * as grpc from "@grpc/grpc-js";
import { backOff } from "exponential-backoff";
import { RefusedError, UnreachableError } from "./errors.js";
import { errorOf } from "./route.js";

/** For a first answer, until a server has said how often it speaks. */
export const FIRST_PATIENCE = 5000;

/** A two-way call on a connection of its own. */
export class Stream<Request, Reply> {
  constructor(
    private readonly stub: grpc.Client,
    private readonly call: grpc.ClientDuplexStream<Request, Reply>,
  ) {}

  /**
   * Passes replies on until the call ends, `take` throws, or the server falls silent, and resolves with
   * the cause. `take` returns how long the next reply may take.
   */
  read(patience: number, take: (reply: Reply) => number): Promise<Error> {
    return new Promise((resolve) => {
      let silence: NodeJS.Timeout | undefined;
      const end = (cause: Error) => {
        clearTimeout(silence);
        this.call.off("data", onReply);
        resolve(cause);
      };
      const expect = (limit: number) => {
        clearTimeout(silence);
        silence = setTimeout(end, limit, new UnreachableError("the server has fallen silent"));
      };
      const onReply = (reply: Reply) => {
        try {
          expect(take(reply));
        } catch (error) {
          end(error as Error);
        }
      };
      this.call.on("data", onReply).on("status", (status) => end(errorOf(status)));
      // The status tells the same.
      this.call.on("error", () => {});
      expect(patience);
    });
  }

  send(request: Request): void {
    if (this.call.writable) this.call.write(request);
  }

  close(): void {
    this.call.cancel();
    this.stub.close();
  }
}

/**
 * Runs one session after another while `goesOn`, and throws only a refusal. A session that never got
 * going throws too, which makes the next pause longer.
 */
export async function keepTrying(session: () => Promise<void>, goesOn: () => boolean): Promise<void> {
  const retry = (error: unknown) => !(error instanceof RefusedError);
  const options = { retry, jitter: "full", startingDelay: 100, maxDelay: 2000, numOfAttempts: Infinity } as const;
  while (goesOn()) {
    await backOff(async () => goesOn() && session(), options);
    if (goesOn()) await sleep(50 + Math.random() * 50);
  }
}
