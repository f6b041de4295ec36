// logsumexp of each row of a matrix, and its gradient, in msgpack.
import { decode, encode } from "@msgpack/msgpack";

const url = process.env.GRADWIRE_URL || "http://localhost:8000";
const key = process.env.GRADWIRE_API_KEY ?? "";

async function call(route, fields) {
  const reply = await fetch(`${url}/v1/ops/${route}`, {
    method: "POST",
    headers: { "Content-Type": "application/msgpack", Authorization: `Bearer ${key}` },
    body: encode(fields),
  });
  if (!reply.ok) throw new Error(`${reply.status}: ${await reply.text()}`);
  return decode(await reply.arrayBuffer());
}

// A typed array is encoded as a bin, which is how a tensor's data travels.
const tensor = (shape, values) => ({ dtype: "float32", shape, data: Float32Array.from(values) });

// A reply's data starts on an 8-byte boundary, so it can be viewed without a copy.
const values = ({ data }) => new Float32Array(data.buffer, data.byteOffset, data.byteLength / 4);

const x = tensor([2, 3], [1, 2, 3, 4, 6, 8]);
const { out } = await call("logsumexp/forward", { x, axis: 1 });
console.log("out", ...values(out));

const { x_grad } = await call("logsumexp/grad", { x, out_grad: tensor([2], [1, 2]), axis: 1 });
console.log("x_grad", ...values(x_grad));
