// Writes the proto files as a module, so that a bundle of the library needs no file beside it.

import { rmSync, writeFileSync } from "node:fs";
import protobuf from "protobufjs";

const root = new protobuf.Root();
root.resolvePath = (_, file) => `../../proto/${file}`;
root.loadSync(["livelist/v1/watchers.proto", "livelist/v1/liveness.proto"]);
writeFileSync("src/generated/protos.ts", `export const protos: object = ${JSON.stringify(root)};\n`);
rmSync("dist", { recursive: true, force: true });
