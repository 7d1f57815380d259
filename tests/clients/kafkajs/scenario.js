// Two members share a group through a rebalance, and a third resumes from their commits.
const assert = require("node:assert/strict");
const { EventEmitter, once } = require("node:events");
const { CompressionTypes, Kafka } = require("kafkajs");

const kafka = new Kafka({ brokers: [process.env.BOOTSTRAP] });
const producer = kafka.producer();
const events = new EventEmitter();

async function waitFor(what, condition) {
  const signal = AbortSignal.timeout(60_000);
  while (!condition()) {
    await once(events, "change", { signal }).catch(() => assert.fail(`timed out waiting for ${what}`));
  }
}

async function join(topic) {
  const consumer = kafka.consumer({ groupId: `${topic}-readers` });
  const member = { partitions: [], records: [], stop: () => consumer.disconnect() };
  consumer.on(consumer.events.GROUP_JOIN, ({ payload }) => {
    member.partitions = payload.memberAssignment[topic] ?? [];
    events.emit("change");
  });
  // kafkajs would start the consumer again, and hide the cause.
  consumer.on(consumer.events.CRASH, ({ payload }) => fail(payload.error));
  await consumer.connect();
  await consumer.subscribe({ topics: [topic], fromBeginning: true });
  await consumer.run({
    async eachMessage({ partition, message: { key, value, headers } }) {
      member.records.push({ partition, key, value, headers });
      events.emit("change");
    },
  });
  return member;
}

// The member has read these since the last call, in order, and nothing else.
async function expect(member, records) {
  await waitFor("records", () => member.records.length >= records.length);
  assert.deepEqual(member.records.splice(0).sort((a, b) => a.partition - b.partition), records);
}

async function produce(label) {
  const messages = Array.from({ length: 100 }, (_, n) => ({
    partition: Math.floor(n / 25),
    key: null,
    value: Buffer.from(`${label}-${n}`),
    headers: {},
  }));
  await producer.send({ topic: "shared", messages });
  return messages;
}

async function shareAndResume() {
  let records = await produce("alone");
  const first = await join("shared");
  await expect(first, records);

  const second = await join("shared");
  await waitFor("a split", () => first.partitions.length === 2 && second.partitions.length === 2);
  assert.deepEqual([...first.partitions, ...second.partitions].sort(), [0, 1, 2, 3]);
  records = await produce("split");
  for (const member of [first, second]) {
    await expect(member, records.filter((it) => member.partitions.includes(it.partition)));
  }

  await second.stop();
  await waitFor("a takeover", () => first.partitions.length === 4);
  await expect(first, await produce("taken-over"));
  await first.stop();

  records = await produce("resumed");
  const third = await join("shared");
  await expect(third, records);
  await third.stop();
  assert.deepEqual([first, second, third].flatMap((it) => it.records), [], "records came twice");
}

async function roundTrip() {
  const bytes = Buffer.from;
  const headers = { once: bytes("1"), twice: [bytes("1"), bytes("2")] };
  const messages = [
    { partition: 0, key: bytes("full"), value: bytes("again ".repeat(500)), headers },
    { partition: 0, key: bytes("tombstone"), value: null, headers: {} },
    { partition: 0, key: bytes("empty"), value: bytes(""), headers: {} },
  ];
  // gzip is the only codec that kafkajs comes with.
  for (const compression of [CompressionTypes.None, CompressionTypes.GZIP]) {
    await producer.send({ topic: "whole", messages, compression });
  }
  const member = await join("whole");
  await expect(member, [...messages, ...messages]);
  await member.stop();
}

function fail(error) {
  console.error(error);
  process.exit(1);
}

async function main() {
  await producer.connect();
  await shareAndResume();
  await roundTrip();
  await producer.disconnect();
  console.log(`kafkajs ${require("kafkajs/package.json").version}`);
}

main().catch(fail);
