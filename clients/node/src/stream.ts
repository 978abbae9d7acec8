// A call whose silence is noticed.

import * as grpc from "@grpc/grpc-js";
import { fromJSON, type MethodDefinition, type ServiceDefinition } from "@grpc/proto-loader";
import { DeniedError, RefusedError, SilenceError, UnreachableError } from "./errors.js";
import { protos } from "./generated/protos.js";
import type { Connection, Route } from "./route.js";
import type { Ends } from "./servers.js";

/** How long to wait for a first answer, until a server has said how often it sends pulses. */
export const FIRST_PATIENCE = 5000;

const definitions = fromJSON(protos, { defaults: true, longs: String });

/** A proxy's refusal has the same codes as the registry's, and may be gone in a second. */
export function errorOf({ code, details, metadata }: grpc.StatusObject): Error {
  const [reason] = metadata.get("livelist-refusal");
  if (reason && [grpc.status.UNAUTHENTICATED, grpc.status.PERMISSION_DENIED].includes(code)) {
    return new DeniedError(details, false);
  }
  if (reason && [grpc.status.INVALID_ARGUMENT, grpc.status.FAILED_PRECONDITION].includes(code)) {
    return new RefusedError(details, reason === "replaced");
  }
  return new UnreachableError(code === grpc.status.OK ? "the server ended the stream" : details);
}

export interface Plan<Request, Reply> {
  service: string;
  method: string;
  first: (ends: Ends) => Request;
  patience: number;
  onReply: (reply: Reply) => void;
  onFailure: (error: Error) => void;
}

/** A stream reports only its first failure, and stays open until it is closed. */
export class Stream<Request, Reply> {
  readonly connection: Connection;
  readonly #route: Route;
  /** It is undefined once the stream has failed. */
  #plan?: Plan<Request, Reply>;
  #call?: grpc.ClientDuplexStream<Request, Reply>;
  #silence?: NodeJS.Timeout;
  #isClosed = false;

  constructor(route: Route, plan: Plan<Request, Reply>) {
    this.#route = route;
    this.#plan = plan;
    this.connection = route.reserve();
    this.expectWithin(plan.patience);
    this.connection.made
      .then(({ client, ends }) => this.#open(client, ends))
      .catch((error) => this.#fail(new UnreachableError(error.message)));
  }

  send(request: Request): void {
    if (this.#call?.writable) this.#call.write(request);
  }

  /** Sets the time by which an answer must come, unless an earlier limit is still running. */
  expectWithin(millis: number): void {
    if (!this.#plan || this.#silence) return;
    const timer = setTimeout(() => {
      // After a blocked event loop, timers run before the answers that are waiting.
      setImmediate(() => this.#silence === timer && this.#fail(new SilenceError("the server has fallen silent")));
    }, millis);
    this.#silence = timer;
  }

  close(): void {
    if (this.#isClosed) return;
    this.#isClosed = true;
    this.#plan = undefined;
    this.#heard();
    this.#call?.cancel();
    this.#route.release(this.connection);
  }

  #open(client: grpc.Client, ends: Ends): void {
    if (!this.#plan) return;
    const service = definitions[`livelist.v1.${this.#plan.service}`] as ServiceDefinition;
    const method = service[this.#plan.method] as unknown as MethodDefinition<Request, Reply>;
    const { path, requestSerialize, responseDeserialize } = method;
    const call = client.makeBidiStreamRequest(
      path,
      requestSerialize,
      responseDeserialize,
      this.#route.servers.metadata,
    );
    this.#call = call;
    call.on("data", (reply: Reply) => {
      this.#heard();
      this.#plan?.onReply(reply);
    });
    // A last reply may still be on its way to the listener.
    call.on("status", (status) => setImmediate(() => this.#fail(errorOf(status))));
    // The call's status reports the same error.
    call.on("error", () => {});
    call.write(this.#plan.first(ends));
    if (!method.requestStream) call.end();
  }

  #heard(): void {
    clearTimeout(this.#silence);
    this.#silence = undefined;
  }

  #fail(error: Error): void {
    const plan = this.#plan;
    this.#plan = undefined;
    this.#heard();
    plan?.onFailure(error);
  }
}
