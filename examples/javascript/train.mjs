// Uploads rows, trains, watches, fetches the weights and predicts, with nothing but protos/.
//
//   npm install --prefix examples/javascript
//   node examples/javascript/train.mjs localhost:50051 credentials

import { readFileSync } from "node:fs";
import { join } from "node:path";
import { createSecureContext } from "node:tls";
import { fileURLToPath } from "node:url";
import grpc from "@grpc/grpc-js";
import protoLoader from "@grpc/proto-loader";

const [address, folder] = process.argv.slice(2);
const protos = protoLoader.loadSync("croupier/v1/master.proto", {
  includeDirs: [fileURLToPath(new URL("../../protos", import.meta.url))],
  defaults: true,
  enums: String,
  longs: Number,
});
const { Master } = grpc.loadPackageDefinition(protos).croupier.v1;
// ca.pem may hold an intermediate authority, which Node.js trusts only with this option.
const trust = createSecureContext({ ca: readFileSync(join(folder, "ca.pem")), allowPartialTrustChain: true });
const master = new Master(address, grpc.credentials.createFromSecureContext(trust));
const metadata = new grpc.Metadata();
metadata.set("authorization", `Bearer ${readFileSync(join(folder, "token"), "utf8").trim()}`);
metadata.set("croupier-api", "1");

const reply = (start) =>
  new Promise((resolve, reject) => start((error, value) => (error ? reject(error) : resolve(value))));

// Is a point above the diagonal?
const rows = Array.from({ length: 1000 }, (_, i) => {
  const values = [Math.sin(i), Math.cos(7 * i)];
  return { values, label: Number(values[1] > values[0]) };
});
const header = { labelNames: ["below", "above"] };
const dataset = await reply((done) => master.uploadDataset(metadata, done).end({ header, rows }));

// The master chooses the model, the step size and all the rest.
const job = await reply((done) => master.createJob({ dataset: dataset.id }, metadata, done));
console.log(job.notes.join("\n"));

let latest;
for await (const update of master.watchJob({ name: job.name }, metadata)) {
  latest = update.job;
  console.log(`step ${latest.step} of ${latest.steps}: ${latest.reason || latest.state}`);
}
if (latest.state !== "SUCCEEDED") throw new Error(latest.reason || latest.state);

const tensors = {};
for await (const piece of master.pullWeights({ name: job.name }, metadata)) {
  tensors[piece.name] = (tensors[piece.name] ?? []).concat(piece.values);
}
master.close();

function predict(values) {
  const score = values.reduce((sum, value, i) => sum + value * tensors.weight[i], tensors.bias[0]);
  return latest.labels[Number(score > 0)];
}
const right = rows.filter((row) => predict(row.values) === header.labelNames[row.label]);
console.log("accuracy on the master:", latest.metrics.values.train_accuracy);
console.log("accuracy here:", right.length / rows.length);
console.log("predictions:", predict([-1, 1]), predict([1, -1]));
