// HTTP clients.
import assert from "node:assert";
import { Readable } from "node:stream";

import Axios from "axios";

const QUERY = { q: "café au lait; 50% / off", tags: ["a&b", "c"] };
const ORDER = { user: "alice", items: [{ id: 7, note: "café 🍰" }] };
const PIECES = Array(200).fill(Buffer.from("a line of text\n".repeat(1000)));

async function journey(call, steal) {
  if (steal) return console.log(await call("GET", "/admin/passwords"));
  await Promise.all(Array.from({ length: 50 }, () => call("GET", "/items", { params: QUERY })));
  await call("GET", "/items/café noir");
  await call("HEAD", "/items/7");
  await call("GET", "/catalog");
  await call("POST", "/orders", { data: ORDER });
  await call("POST", "/login", { data: new URLSearchParams({ password: "p&ss w%rd" }) });
  const form = new FormData();
  form.set("user", "alice");
  form.set("photo", new Blob([Buffer.alloc(51200, "\r\n--")]), "café.png");
  await call("POST", "/photos", { data: form });
  await call("PUT", "/files/a.txt", { data: Readable.from(PIECES) });
  assert((await call("GET", "/files/a.txt")) === PIECES.join(""));
  await call("DELETE", "/files/a.txt");
}

export function fetch(host, steal) {
  return journey(async (method, path, { params, data } = {}) => {
    const query = params ? `?${new URLSearchParams(params)}` : "";
    const body = data === ORDER ? JSON.stringify(data) : data;
    const options = { method, body, duplex: "half" };
    const response = await globalThis.fetch(`http://${host}${path}${query}`, options);
    assert(response.ok, `${response.status}`);
    return response.text();
  }, steal);
}

export function axios(host, steal) {
  const client = Axios.create({ baseURL: `http://${host}` });
  return journey(
    async (method, url, options) => (await client.request({ method, url, ...options })).data,
    steal,
  );
}
