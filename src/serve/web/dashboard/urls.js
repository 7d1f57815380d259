// The page's own addresses. They lie in the fragment, so the server needs to know none of them.
//
//   #/?filter=bill
//   #/topics/orders?partition=2&key=ada     also `text`, or `tail`
//   #/topics/orders?key=ada&typed=ada+        what was typed, if it had spaces at its ends
//   #/topics/orders/records/p2:73?log=5f1c
//   #/topics/orders/groups/billing
//   #/topics/orders/groups/billing/key?key=ada     or `key_base64`

import { recordId } from "./format.js";

const PLACE = /^#\/topics\/([^/]+)(?:\/groups\/([^/]+)(\/key)?|\/records\/p(\d+):(\d+))?\/?$/;

// Leaves out the parameters that have no value.
export function withQuery(path, parameters = {}) {
  const given = Object.entries(parameters).filter(([, value]) => value !== undefined && value !== null);
  return given.length > 0 ? `${path}?${new URLSearchParams(given)}` : path;
}

export const homeUrl = (filter) => withQuery("#/", { filter: filter || null });
export const topicUrl = (topic, view) => withQuery(`#/topics/${encodeURIComponent(topic)}`, view);
export const groupUrl = ({ topic, group }) => `${topicUrl(topic)}/groups/${encodeURIComponent(group)}`;
export const keyUrl = (group, { key, key_base64 } = {}) => withQuery(`${groupUrl(group)}/key`, { key, key_base64 });

// With its `log`, the link cannot be taken for a record of a later topic of the same name.
export const recordUrl = (topic, record, log) => withQuery(`${topicUrl(topic)}/records/${recordId(record)}`, { log });

// What the address names, or null if it is none of ours.
export function currentRoute() {
  const [, path, search] = location.hash.match(/^([^?]*)(.*)$/s);
  const given = new URLSearchParams(search);
  // The tail takes no filter, so none may be shown with it.
  const query = given.has("tail") ? new URLSearchParams("tail") : given;
  if (["", "#/"].includes(path)) return { filter: query.get("filter") ?? "" };
  const [, topic, group, keyPart, recordPartition, offset] = path.match(PLACE) ?? [];
  const partition = recordPartition ?? query.get("partition");
  if (!topic || !/^\d*$/.test(partition ?? "")) return null;
  try {
    return {
      topic: decodeURIComponent(topic),
      group: group && decodeURIComponent(group),
      partition: partition ? Number(partition) : null,
      offset: offset ? Number(offset) : null,
      log: query.get("log"),
      key: query.get("key"),
      key_base64: query.get("key_base64"),
      text: query.get("text"),
      typed: query.get("typed"),
      isKey: keyPart !== undefined,
      isTail: query.has("tail"),
    };
  } catch {
    // A stray percent sign.
    return null;
  }
}
