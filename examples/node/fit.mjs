// Fits a gamma distribution to the numbers on the command line, with the op in ../ops/gamma.py.
const url = process.env.GRADWIRE_URL || "http://localhost:8000";
const key = process.env.GRADWIRE_API_KEY ?? "";
const x = process.argv.slice(2).map(Number);

async function call(route, fields) {
  const reply = await fetch(`${url}/v1/ops/gamma_nll/${route}`, {
    method: "POST",
    headers: { Authorization: `Bearer ${key}` },
    body: JSON.stringify({ x, ...fields }),
  });
  if (!reply.ok) throw new Error(`${reply.status}: ${await reply.text()}`);
  return reply.json();
}

const loss = async (theta) => Number((await call("forward", { theta })).out.data);
const gradient = async (theta) => (await call("grad", { theta, out_grad: 1 })).theta_grad.data;
const dot = (a, b) => a.reduce((total, each, k) => total + each * b[k], 0);
const minus = (a, b, times = 1) => a.map((each, k) => each - times * b[k]);

// Gradient descent. The last step's curvature sets the rate, which is halved until the loss falls.
let theta = [0, Math.log(x.reduce((a, b) => a + b, 0) / x.length)];
let slope = await gradient(theta);
for (let steps = 0, rate = 1; !(dot(slope, slope) < 1e-14); steps++) {
  if (steps === 1000 || !Number.isFinite(dot(slope, slope))) {
    throw new Error("no fit: give two or more different positive numbers");
  }
  const before = await loss(theta);
  while (!((await loss(minus(theta, slope, rate))) <= before + 1e-13)) rate /= 2;
  const next = minus(theta, slope, rate);
  const nextSlope = await gradient(next);
  const moved = minus(next, theta);
  rate = Math.min(Math.abs(dot(moved, moved) / dot(moved, minus(nextSlope, slope))), 1e3) || 1;
  [theta, slope] = [next, nextSlope];
}
console.log("shape", Math.exp(theta[0]));
console.log("scale", Math.exp(theta[1]));
