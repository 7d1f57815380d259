"""What outlasts a step to another page, a restart or a sign-out, and what does not."""

from case import BACKEND, IS_IN_MEMORY, VALUES, AppTest, PageTest, numbered
from service import Service, group_path


class Visits(AppTest):
    def leave_and_return(self, link: str, arrival: str) -> None:
        """Clicks a link that is far down, and waits until Back has brought it to the same spot."""
        self.page.evaluate(f"$({link!r}).scrollIntoView({{ block: 'center' }})")
        position = self.page.evaluate("scrollY")
        self.assertGreater(position, 500)
        self.page.click(link)
        self.page.until(arrival)
        self.back()
        self.page.until(f"!({arrival}) && scrollY === {position} && $({link!r}) && isInView({link!r})")

    def test_back_keeps_the_pages_of_records_and_the_scroll(self) -> None:
        values = numbered("order", 0, 100)
        self.app.create(self.topic)
        self.app.publish(self.topic, values, key="ada")
        self.visit(self.topic_place)
        self.page.click("details.figures summary")
        for shown in (50, 75):
            self.page.click("#older")
            self.page.until_count(VALUES, shown)
        self.leave_and_return("#records tr:nth-child(60) .id a", "$('#records [aria-current]')")
        self.assertEqual(self.page.texts(VALUES), values[::-1][:75])

        position = self.page.evaluate("scrollY")
        self.go("topics/missing")
        self.page.until_text("#page-note", "There is no such topic.")
        self.back()
        self.page.until(f"scrollY === {position} && $('details.figures').open")
        self.page.click("#older")
        self.page.until_texts(VALUES, values[::-1])
        self.page.click("#find")
        self.page.until_texts(VALUES, values[::-1][:25])

    def test_back_keeps_the_length_of_a_list_and_the_scroll(self) -> None:
        self.app.create(self.topic)
        for number in range(30):
            self.app.request("PUT", group_path(self.topic, f"{self.group}-{number:02}"))
        self.visit()
        self.page.fill("#filter", self.prefix)
        self.page.until_text("#groups-note", "Showing 25 of 30.")
        self.page.click("#more-groups")
        self.leave_and_return("#groups tr:nth-child(28) .name > a", "$('#rewind')")
        self.assertEqual(len(self.page.texts("#groups tbody tr")), 30)
        # Every other test's survey would have to ask about them.
        self.app.request("DELETE", f"topics/{self.topic}")

    def test_a_filter_that_was_typed_has_a_scroll_of_its_own(self) -> None:
        self.app.create(self.topic)
        self.app.request("PUT", group_path(self.topic, self.group))
        self.page.resize(1200, 300)
        self.visit()
        self.page.fill("#filter", self.prefix)
        self.page.until_texts("#groups .name > a", [self.group])
        self.page.until("(scrollTo(0, 120), scrollY === 120)")
        self.page.evaluate("$('.brand').click()")
        self.page.until("$('#filter').value === '' && (scrollTo(0, 0), scrollY === 0)")
        self.back()
        self.page.until("scrollY === 120")

    def test_the_overview_tells_of_a_restart_and_not_of_a_cut(self) -> None:
        self.app.create(self.topic)
        self.visit(f"?filter={self.prefix}")
        self.page.until_texts("#topics .name > a", [self.topic])
        with self.proxy.cutting(""):
            self.page.until_texts("#status", ["offline"])
        self.page.until_texts("#status, #restart, #sign-out", ["live"])

        with self.restarting():
            self.app.create(self.topic)
        self.page.until_text("#restart", "The server restarted at")
        self.assertEqual("were in memory, and are gone" in self.page.text("#restart"), IS_IN_MEMORY)
        self.page.click("#dismiss-restart")
        self.until_refreshed()
        self.assertEqual(self.page.texts("#restart"), [])


class SignOut(PageTest):
    def test_it_leaves_neither_the_token_nor_what_was_read_with_it(self) -> None:
        service = Service("partix", "serve", "--http", "127.0.0.1:0", token="sesame", backend=BACKEND)
        self.serve(service)
        topic = f"secrets-{service.port}"
        service.create(topic)
        service.publish(topic, ["a secret"])
        self.page.resize(375, 740)
        self.visit(f"topics/{topic}")
        self.page.fill("#token", "sesame")
        self.page.press("Enter")
        self.page.click("#records .id a")
        self.page.until_texts("#records [aria-current] .value", ["a secret"])
        self.photograph("phone-signed-in")

        self.assertTrue(self.page.is_in_view("#sign-out"))
        self.page.until_loaded(lambda: self.page.evaluate("$('#sign-out').click()"))
        self.page.until_texts("#sign-in h1, #wrong-token, #sign-out", ["This broker needs a token"])
        self.assertEqual(self.page.evaluate("[sessionStorage.length, $('#token').value]"), [0, ""])
        self.back()
        self.page.until("!location.hash.includes('records') && text('#sign-in')")
        self.assertNotIn("a secret", self.page.evaluate("document.body.textContent"))
