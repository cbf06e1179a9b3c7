"""A user's own environment. Stored runs name this class and hold a digest of its `success`, so neither may change."""

import etude


class Lock(etude.Env):
    """Open the lock."""

    label = "code"
    safe_to_repeat = True

    def prompt(self):
        return f"Open lock {self.task['lock']}."

    def allowed(self, tool, argument):
        return etude.Pattern("[0-9]{2}")

    def likely_values(self, tool, argument):
        return etude.Pattern("3[5-8]")

    @etude.tool(final=True)
    def dial(self, code: str) -> None:
        pass

    def success(self, episode):
        return episode.answer == self.task["code"]


def locks(start, stop):
    return [{"id": f"lock-{number}", "lock": number, "code": "37"} for number in range(start, stop)]
