// What has come since a list of records was read: newer finds, and the end of a transaction.

import { Failure, bookmark, read, topicPath } from "./api.js";
import { withQuery } from "./urls.js";

// Counting reads the records, so it ends here.
export const MOST_COUNTED = 100;

// `stretch` is the part of the log being counted in, if that takes several steps.
export const noFinds = (offsets) => ({ count: 0, upTo: [...offsets], stretch: null });

// Takes one step, if there is anything to look at. One that fails is taken again by the next call.
export async function countFinds(finds, topic, question, signal) {
  const hasGrown = topic.offsets.some((it) => it.end > (finds.upTo[it.partition] ?? 0));
  if (finds.count >= MOST_COUNTED || !hasGrown) return;
  const ask = (below, query) => read(withQuery(`${topicPath(topic.name)}/${below}`, query), signal);
  try {
    if (!finds.stretch) {
      const { offsets } = await ask("offsets", { at: "latest" });
      finds.stretch = { ends: offsets, cursor: bookmark(topic.log, offsets) };
    }
    const { ends, cursor } = finds.stretch;
    const since = bookmark(topic.log, finds.upTo);
    const page = await ask("search", { ...question, cursor, since, max: MOST_COUNTED - finds.count });
    finds.count += page.records.length;
    for (const { partition, offset } of page.held_back) ends[partition] = offset;
    if (page.cursor === null) Object.assign(finds, { upTo: ends, stretch: null });
    else finds.stretch.cursor = page.cursor;
  } catch (failure) {
    if (!(failure instanceof Failure)) throw failure;
  }
}

// Whether an open transaction still keeps readers at this place, as far as can be told.
export function isHeldBack(topic, { partition, offset }, signal) {
  const path = withQuery(`${topicPath(topic.name)}/partitions/${partition}/records`, { offset, max: 1 });
  return read(path, signal).then((page) => page.next <= offset, (failure) => !failure.isRefusal);
}
