// A member reads what was produced and commits, and the next resumes from there.
// Argument: the name under which a version of the client is installed.
const assert = require("node:assert/strict");
const { randomUUID } = require("node:crypto");
const { Admin, Consumer, Producer, stringDeserializers, stringSerializers } = require(process.argv[2]);

const settings = { clientId: "scenario", bootstrapBrokers: [process.env.BOOTSTRAP] };
const topic = `platformatic-${randomUUID()}`;

async function produce(label) {
  // Otherwise it repeats all partitions when Kafka refuses one of a new topic.
  const producer = new Producer({ ...settings, idempotent: true, serializers: stringSerializers });
  const records = Array.from({ length: 100 }, (_, n) => ({
    topic,
    partition: Math.floor(n / 25),
    key: `${n}`,
    value: `${label}-${n}`,
    headers: new Map([["label", label]]),
  }));
  await producer.send({ messages: records });
  await producer.close();
  return records;
}

// A new member of the group reads these first, in order, and commits them.
async function expect(records) {
  // It closes only after its last fetch, which waits for 5 s by default.
  const consumer = new Consumer({ ...settings, groupId: topic, deserializers: stringDeserializers, maxWaitTime: 100 });
  const stream = await consumer.consume({ topics: [topic], mode: "committed", fallbackMode: "earliest", autocommit: false });
  const got = [];
  for await (const { partition, key, value, headers, commit } of stream) {
    got.push({ topic, partition, key, value, headers });
    await commit();
    if (got.length === records.length) break;
  }
  await consumer.close(true);
  assert.deepEqual(got.sort((a, b) => a.partition - b.partition), records);
}

function fail(error) {
  console.dir(error, { depth: 8 });
  process.exit(1);
}

async function main() {
  setTimeout(fail, 60_000, new Error("timed out")).unref();
  const admin = new Admin(settings);
  await admin.createTopics({ topics: [topic], partitions: 4, replicas: 1 });
  await admin.close();
  await expect(await produce("first"));
  await expect(await produce("resumed"));
}

main().catch(fail);
