// Transactions. A case's topic also names its producer and group.
const assert = require("node:assert/strict");
const { randomUUID } = require("node:crypto");
const { EventEmitter, once } = require("node:events");
const { Kafka } = require("kafkajs");

const kafka = new Kafka({ brokers: [process.env.BOOTSTRAP] });
const admin = kafka.admin();
const PARTITIONS = [0, 1];
const connected = [];

async function newProducer(transactionalId, settings) {
  const producer = kafka.producer({ transactionalId, ...settings });
  connected.push(producer);
  await producer.connect();
  return producer;
}

// Gives an open transaction, in which the broker has this value in each partition.
async function begin(producer, topic, value) {
  const transaction = await producer.transaction();
  await transaction.send({ topic, messages: PARTITIONS.map((partition) => ({ partition, value })) });
  return transaction;
}

// Each partition begins with these. What must be hidden is written before the last.
async function expect(topic, values, settings) {
  // It disconnects only after its last fetch, which waits for 5 s by default.
  const reader = kafka.consumer({ groupId: randomUUID(), maxWaitTimeInMs: 100, ...settings });
  const [got, events] = [PARTITIONS.map(() => []), new EventEmitter()];
  reader.on(reader.events.CRASH, ({ payload }) => fail(payload.error));
  const complete = once(events, "complete", { signal: AbortSignal.timeout(60_000) });
  await reader.connect();
  await reader.subscribe({ topics: [topic], fromBeginning: true });
  await reader.run({
    async eachMessage({ partition, message }) {
      got[partition].push(message.value.toString());
      if (got.every((it) => it.length >= values.length)) events.emit("complete");
    },
  });
  await complete.catch(() => assert.fail(`timed out with ${JSON.stringify(got)}`));
  await reader.disconnect();
  assert.deepEqual(got, [values, values]);
}

async function commitAndAbort(topic) {
  const producer = await newProducer(topic);
  await (await begin(producer, topic, "first")).commit();
  await (await begin(producer, topic, "aborted")).abort();
  const last = await begin(producer, topic, "last");
  await expect(topic, ["first", "aborted", "last"], { readUncommitted: true });
  await last.commit();
  await expect(topic, ["first", "last"]);
}

async function commitOffsets(topic) {
  const producer = await newProducer(topic);
  const partitions = PARTITIONS.map((partition) => ({ partition, offset: "1" }));
  for (const [end, commit] of [["abort", "-1"], ["commit", "1"]]) {
    const transaction = await begin(producer, topic, end);
    await transaction.sendOffsets({ consumerGroupId: topic, topics: [{ topic, partitions }] });
    await transaction[end]();
    // kafkajs does not ask for stable offsets, and Kafka answers an end before it has applied it.
    if (end === "commit") await expect(topic, ["commit"]);
    const [commits] = await admin.fetchOffsets({ groupId: topic, topics: [topic] });
    assert.deepEqual(commits.partitions.map((it) => it.offset), [commit, commit]);
  }
}

async function fenceZombie(topic) {
  const zombie = await begin(await newProducer(topic), topic, "zombie");
  const successor = await begin(await newProducer(topic), topic, "successor");
  await assert.rejects(zombie.commit(), { type: "INVALID_PRODUCER_EPOCH" });
  await successor.commit();
  await expect(topic, ["successor"]);
}

async function timeOut(topic) {
  const slow = await begin(await newProducer(topic, { transactionTimeout: 3_000 }), topic, "slow");
  await (await begin(await newProducer(`${topic}-other`), topic, "behind")).commit();
  // Readers are held up until the broker aborts the first.
  await expect(topic, ["behind"]);
  await assert.rejects(slow.commit(), { type: "INVALID_PRODUCER_EPOCH" });
}

function fail(error) {
  console.error(error);
  process.exit(1);
}

async function main() {
  await admin.connect();
  for (const check of [commitAndAbort, commitOffsets, fenceZombie, timeOut]) {
    const topic = `transactions-${randomUUID()}`;
    // Its own wait fails if Kafka does not know the topic yet. A producer tries again.
    await admin.createTopics({ topics: [{ topic, numPartitions: PARTITIONS.length }], waitForLeaders: false });
    await check(topic);
  }
  await Promise.all([admin, ...connected].map((it) => it.disconnect()));
}

main().catch(fail);
