"""An agent that answers questions from a mailbox, and the import of mail for it."""

from etude.envs.email.env import EmailEnv
from etude.envs.email.mail.importer import import_mail

__all__ = ["EmailEnv", "import_mail"]
