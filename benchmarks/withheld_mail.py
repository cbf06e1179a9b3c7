"""Write each question again with its mail withheld, and the mails that quote it. Giving up is then the right answer."""

import argparse
import json
from pathlib import Path

from etude.envs.email import EmailEnv
from etude.envs.email.material import without_its_mail


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store")
    parser.add_argument("tasks", type=Path, help="JSON Lines, with `message_ids`")
    arguments = parser.parse_args()
    for line in arguments.tasks.read_text().splitlines():
        task = EmailEnv.prepare(json.loads(line), arguments.store)
        print(json.dumps(without_its_mail(task, EmailEnv(task, arguments.store).mailbox)))


if __name__ == "__main__":
    main()
