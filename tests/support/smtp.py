"""A loopback mail server.

with smtp_server() as server:
    project.fails(**server.env)  # SMTP_URL and ALERT_EMAIL
    (mail,) = server.mails       # mail["Subject"], text(mail), html(mail)
"""

import email
import email.policy
from contextlib import contextmanager

from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from tests.support.servers import free_port

USER, PASSWORD = "alerts", "smtp-Marker-41c7e2"
RECIPIENTS = ["data@team.example", "oncall@team.example"]


def text(mail):
    return mail.get_body(["plain"]).get_content()


def html(mail):
    return mail.get_body(["html"]).get_content()


class Mailbox:
    def __init__(self):
        self.port, self.mails, self.envelopes, self.sign_ins = free_port(), [], [], []
        self.password, self.unknown = PASSWORD, set()  # mail for an unknown address is refused
        self.url = f"smtp://{USER}:{PASSWORD}@127.0.0.1:{self.port}"
        self.env = {"SMTP_URL": self.url, "ALERT_EMAIL": ", ".join(RECIPIENTS)}

    def sign_in(self, server, session, envelope, mechanism, given):
        self.sign_ins.append((given.login.decode(), given.password.decode()))
        return AuthResult(success=given.password.decode() == self.password, handled=False)

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address in self.unknown:
            return f"550 {address} is not known"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        self.envelopes.append(envelope)
        self.mails.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"


@contextmanager
def smtp_server(**options):
    """`options` go to aiosmtpd: `tls_context` offers STARTTLS, and `ssl_context` speaks TLS from the start."""
    box = Mailbox()
    options = {"authenticator": box.sign_in, "auth_require_tls": False, "server_hostname": "localhost"} | options
    controller = Controller(box, "127.0.0.1", box.port, ready_timeout=30, **options)
    controller.start()
    try:
        yield box
    finally:
        controller.stop()
