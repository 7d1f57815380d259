// The refresh loop, and the table of topics.

import { call, curl, hasToken, setToken } from "./api.js";
import { showGroups } from "./groups.js";
import { showLetters } from "./letters.js";
import { browse, browsed, showRecords } from "./records.js";
import { byId, chart, count, element, keyedList, size, sum } from "./view.js";

const REFRESH_MS = 1000;

function topicRow({ name }) {
  const [partitions, held, rate] = [0, 1, 2].map(() => element("td.number", "–"));
  const [trend, memory, used] = [chart("Records a second"), element("div"), element("div")];
  const meter = element("div.meter", used);
  const link = element("td", element("button.link", name));
  const node = element("tr", link, partitions, held, rate, element("td", trend.node), element("td.memory", memory, meter));
  node.onclick = () => {
    browse(name);
    for (const row of node.parentNode.children) row.classList.toggle("is-chosen", row === node);
    byId("records-section").scrollIntoView({ behavior: "smooth", block: "nearest" });
  };
  let last;
  function update(topic, time) {
    const end = sum(topic.offsets, (it) => it.end);
    node.classList.toggle("is-chosen", name === browsed());
    partitions.textContent = count(topic.partitions);
    held.textContent = count(end - sum(topic.offsets, (it) => it.earliest));
    if (last && time > last.time) {
      const perSecond = (1000 * Math.max(0, end - last.end)) / (time - last.time);
      rate.textContent = count(perSecond);
      trend.add(time, perSecond);
    }
    last = { time, end };
    meter.hidden = topic.budget === null;
    if (meter.hidden) {
      memory.replaceChildren(element("span.muted", "kept by the back end"));
    } else {
      memory.replaceChildren(size(topic.bytes), element("span.muted", ` of ${size(topic.budget)}`));
      used.style.width = `${(100 * topic.bytes) / topic.budget}%`;
      used.classList.toggle("is-full", topic.bytes > 0.9 * topic.budget);
    }
  }
  return { node, update };
}

const showTopics = keyedList(byId("topics"), (topic) => topic.name, topicRow);

function showOnly(shown) {
  for (const id of ["sign-in", "empty", "board"]) byId(id).hidden = id !== shown;
}

function showStatus(text, tone, trouble = "") {
  byId("status").className = `badge ${tone}`;
  if (byId("status").textContent !== text) byId("status").textContent = text;
  Object.assign(byId("trouble"), { textContent: trouble, hidden: !trouble });
  document.body.classList.toggle("is-stale", Boolean(trouble));
}

function show(overview) {
  document.body.classList.toggle("is-read-only", overview.read_only);
  byId("read-only").hidden = !overview.read_only;
  const steps = [curl("PUT", "topics/orders", '{"partitions": 4}'), curl("POST", "topics/orders/records", "hello")];
  const inCode = ['broker.send(CreateTopic::new("orders", 4)).await??;', 'broker.send(Publish::new("orders", "hello")).await??;'];
  const advice = (overview.read_only ? inCode : steps).join("\n");
  // Writing it again would undo the selection of someone who is copying it.
  if (byId("first-steps").textContent !== advice) byId("first-steps").textContent = advice;
  showOnly(overview.topics.length > 0 ? "board" : "empty");
  showRecords(overview);
  showTopics(overview.topics, overview.time);
  showGroups(overview);
  showLetters(overview);
}

// The next request is made only once this one is answered, however slow the back end is.
async function refresh() {
  try {
    show(await call("GET", "overview"));
    showStatus("live", "good");
  } catch (error) {
    if (error.status === 401) {
      showStatus("signed out", "muted");
      showOnly("sign-in");
      byId("wrong-token").hidden = !hasToken();
      byId("token").select();
      return;
    }
    showStatus("offline", "bad", `No answer from the broker: ${error.message}. Trying again.`);
  }
  // A hidden tab gets no frames, so it asks for nothing.
  setTimeout(() => requestAnimationFrame(refresh), REFRESH_MS);
}

byId("sign-in").onsubmit = (event) => {
  event.preventDefault();
  setToken(byId("token").value.trim());
  showOnly(null);
  refresh();
};

refresh();
