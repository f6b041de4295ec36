// logsumexp, its gradient and a program, with the types that openapi-typescript makes.
import createClient from "openapi-fetch";

import type { components, paths } from "./gradwire.js";

type Schemas = components["schemas"];

const client = createClient<paths>({
  baseUrl: process.env.GRADWIRE_URL || "http://localhost:8000",
  headers: { Authorization: `Bearer ${process.env.GRADWIRE_API_KEY ?? ""}` },
});

function checked<Reply>({ data, error }: { data?: Reply; error?: Schemas["Problem"] }): Reply {
  if (!data) throw new Error(`${error?.status}: ${error?.detail}`);
  return data;
}

// Number() also reads the strings "NaN", "Infinity" and "-Infinity".
const values = (result?: Schemas["Result"]): number[] => result?.data?.map(Number) ?? [];

const x = [
  [1, 2, 3],
  [4, 6, 8],
];

const { out } = checked(await client.POST("/v1/ops/logsumexp/forward", { body: { x, axis: 1 } }));
console.log("out", ...values(out));

const { x_grad } = checked(
  await client.POST("/v1/ops/logsumexp/grad", { body: { x, out_grad: [1, 2], axis: 1 } }),
);
console.log("x_grad", ...values(x_grad));

const program: Schemas["Program"] = {
  inputs: { w: x },
  steps: [
    { op: "logsumexp", inputs: { x: "w" }, attrs: { axis: 1 }, out: "rows" },
    { op: "mean", inputs: { x: "rows" }, out: "loss" },
  ],
  loss: "loss",
  fetch: ["w@GRAD"],
};
const { outputs } = checked(await client.POST("/v1/run", { body: program }));
console.log("w@GRAD", ...values(outputs?.["w@GRAD"]));
