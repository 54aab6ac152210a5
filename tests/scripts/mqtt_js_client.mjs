// MQTT.js over WSS with a password, as a dashboard uses it. It sends itself messages of each size
// class of WebSocket frames, and prints the size and QoS of each that comes back whole.
//
// Usage: mqtt_js_client.mjs PORT CA_FILE USER PASSWORD 4|5

import { Buffer } from "node:buffer";
import { readFileSync } from "node:fs";
import process from "node:process";

import mqtt from "mqtt";

const [port, authority, username, password, version] = process.argv.slice(2);
const client = await mqtt.connectAsync(`wss://127.0.0.1:${port}/mqtt`, {
  ca: readFileSync(authority),
  username,
  password,
  protocolVersion: version === "5" ? 5 : 4,
  reconnectPeriod: 0,
  connectTimeout: 120_000,
});

await client.subscribeAsync("panel/#", { qos: 2 });
for (const size of [1, 200, 70_000]) {
  const payload = Buffer.alloc(size, "pattern");
  /** @type {Promise<import("mqtt").IPublishPacket>} */
  const echo = new Promise((resolve) => client.once("message", (_, __, packet) => resolve(packet)));
  await client.publishAsync("panel/echo", payload, { qos: 2 });
  const packet = await echo;
  if (payload.equals(Buffer.from(packet.payload))) {
    process.stdout.write(`${size}@${packet.qos} `);
  }
}
await client.endAsync();
