// Calls each target 50 times a second with no retry, and prints who answered.

const grpc = require("@grpc/grpc-js");
require("@grpc/grpc-js-xds").register();

const same = (bytes) => bytes;
for (const target of process.argv.slice(2)) {
  const client = new grpc.Client(target, grpc.credentials.createInsecure(), { "grpc.enable_retries": 0 });
  const report = (error, reply) => console.log(error ? "failed" : reply.subarray(2).toString());
  setInterval(() => client.makeUnaryRequest("/Worker/Who", same, same, Buffer.alloc(0), { deadline: Date.now() + 20_000 }, report), 20);
}
