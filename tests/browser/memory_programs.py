"""The dashboard in the programs that ship: `partix serve` and the order service."""

from case import LETTERS, SURVEY, VALUES, PageTest, group_row
from service import Service

# Collects the state of every group at each change to the page.
NOTE_STATES = """const states = new Set();
new MutationObserver(() => texts("#groups .state").forEach((it) => states.add(it)))
  .observe(document, { subtree: true, childList: true, characterData: true });"""


class Programs(PageTest):
    def test_the_healthy_demo_is_never_called_stalled(self) -> None:
        self.serve(Service("examples/order_service", "--demo"))
        self.page.run_in_every_page(NOTE_STATES)
        self.page.open(self.url)
        # Twice the time that makes a stall, and through two rushes, in which one order in ten is retried.
        self.proxy.until_more(SURVEY, 20)
        states = set(self.page.evaluate("[...states]"))
        self.assertIn("working", states)
        self.assertLessEqual(states, {"working", "caught up"})
        self.photograph("demo")

        self.page.click(f"{group_row('orders', 'billing')} .name > a")
        self.page.until_text("#partitions", "the gateway timed out")
        self.page.until_text(LETTERS, "250000")
        self.photograph("demo-group")
        self.page.click("#trail a")
        self.page.until_count(VALUES, 25)
        self.photograph("demo-topic")

    def test_a_token_is_asked_for_and_then_the_address_is_followed(self) -> None:
        service = Service("partix", "serve", "--http", "127.0.0.1:0", token="sesame")
        self.serve(service)
        self.visit("topics/orders?tail")
        for token, selector, words in (("wrong", "#wrong-token", "refused"), ("sesame", "#page-note", "no such topic")):
            self.page.until("text('#sign-in') && document.activeElement === $('#token')")
            self.page.type(token)
            self.page.press("Enter")
            self.page.until_text(selector, words)

        self.page.click(".brand")
        self.page.until_text("#empty", f"curl -X POST '{self.url}/topics/orders/records'")
        self.photograph("empty")
        service.create("orders")
        self.page.click("#topics .name > a")
        self.page.until_text("#records-note", "To publish one")
        service.publish("orders", ["first"])
        self.page.until_texts(VALUES, ["first"])
        self.page.click("#tail")
        self.page.until_text("#records-note", "Waiting for new records")
        service.publish("orders", ["second"])
        self.page.until_texts(VALUES, ["second"])
