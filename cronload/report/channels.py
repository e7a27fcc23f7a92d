"""The ways out: mail, a chat webhook and a heartbeat. Each one names its setting in its errors, never its value."""

import json
import re
import smtplib
import ssl
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from email.message import EmailMessage
from email.policy import SMTP
from email.utils import formataddr, formatdate, getaddresses, make_msgid
from html import escape
from urllib.parse import parse_qs, unquote, urljoin, urlsplit

from cronload.core.errors import CronloadError
from cronload.core.http import Http
from cronload.core.secrets import Secret
from cronload.core.settings import setting
from cronload.report.text import clip

TIMEOUT = 15
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_FORM = "Write it like smtp://USER@HOST:587, with `:PASSWORD` after USER; or smtps:// for port 465."


@dataclass(frozen=True)
class Message:
    subject: str
    text: str
    html: str


def mail(message: Message) -> None:
    with _envelope() as (server, sender, recipients):
        letter = EmailMessage(SMTP.clone(cte_type="7bit"))
        # A reader would decode "=?...?=" in a header, and so could be handed a line break after all.
        letter["Subject"] = "[cronload] " + message.subject.replace("=?", "= ?")
        letter["From"], letter["To"] = formataddr(("cronload", sender)), ", ".join(recipients)
        letter["Date"], letter["Message-ID"] = formatdate(), make_msgid(domain=sender.rpartition("@")[2])
        letter["Auto-Submitted"] = "auto-generated"
        letter.set_content(message.text)
        letter.add_alternative(message.html, subtype="html")
        if refused := server.send_message(letter, sender, recipients):
            raise PartlySent(f"The mail server refused {len(refused)} of the addresses in ALERT_EMAIL.", "Check them.")


class PartlySent(CronloadError):
    """Somebody was told, so the alert is not to be sent again."""


def probe_mail() -> None:
    """Sign in and offer the addresses, then leave without a message."""
    with _envelope() as (server, sender, recipients):
        code, words = server.mail(sender)
        if code != 250:
            raise smtplib.SMTPSenderRefused(code, words, sender)
        if any(server.rcpt(recipient)[0] not in (250, 251) for recipient in recipients):
            raise smtplib.SMTPRecipientsRefused({})


@contextmanager
def _envelope() -> Iterator[tuple[smtplib.SMTP, str, list[str]]]:
    """A signed-in server, the sender and the recipients. The server's own words may echo an address or a password."""
    url, recipients = _SmtpUrl.parse(Secret("SMTP_URL").reveal()), _recipients()
    sender = url.sender or (url.user if "@" in url.user else recipients[0])
    trusted = ssl.create_default_context()
    try:
        if url.tls:
            server: smtplib.SMTP = smtplib.SMTP_SSL(url.host, url.port, "localhost", timeout=TIMEOUT, context=trusted)
        else:
            server = smtplib.SMTP(url.host, url.port, "localhost", timeout=TIMEOUT)
        with closing(server):
            server.ehlo_or_helo_if_needed()
            if not url.tls and url.host not in _LOOPBACK and (url.user or server.has_extn("starttls")):
                server.starttls(context=trusted)
                server.ehlo()
            if url.user:
                server.login(url.user, url.password)
            yield server, sender, recipients
            with suppress(OSError):
                server.quit()
    except (OSError, UnicodeError) as error:
        raise CronloadError(f"The mail server in SMTP_URL {_trouble(error)}", private=str(error)) from None


def _trouble(error: Exception) -> str:
    match error:
        case ssl.SSLCertVerificationError():
            return "has a TLS certificate that is not trusted. Check the host name."
        case smtplib.SMTPNotSupportedError() | ssl.SSLError():
            return "does not offer TLS and sign-in there. Use smtp:// with port 587, or smtps:// with port 465."
        case smtplib.SMTPAuthenticationError():
            return "refused the user or password. Many providers want an app password here."
        case smtplib.SMTPSenderRefused():
            return "refused the sender. Add ?from=ADDRESS to SMTP_URL, with an address that this account may use."
        case smtplib.SMTPRecipientsRefused():
            return "refused an address in ALERT_EMAIL. Check the addresses."
        case smtplib.SMTPResponseException():
            return f"answered with code {error.smtp_code}. Check the account's sending limits."
        case UnicodeError():
            return "can only be given a host, user and password in ASCII."
    return "cannot be reached, or stopped answering. Check the host and port."


@dataclass(frozen=True, repr=False)
class _SmtpUrl:
    tls: bool
    host: str
    port: int
    user: str
    password: str
    sender: str

    @classmethod
    def parse(cls, url: str) -> "_SmtpUrl":
        """The user is often an address, and passwords get pasted as they are, so neither has to be escaped."""
        host = r"(?P<place>[\w.-]+(?::\d{1,5})?|\[[\da-f:]+\](?::\d{1,5})?)"
        found = re.fullmatch(rf"smtp(s?)://(?:([^:]*)(?::(.*?))?@)??{host}/?(?:\?(from=.+))?", url, re.IGNORECASE)
        with suppress(ValueError):
            if found:
                tls, user, password, place, query = found.groups("")
                parts, sender = urlsplit(f"//{place}"), parse_qs(query.replace("+", "%2B")).get("from", [""])[0]
                port = parts.port or (465 if tls else 587)
                return cls(
                    bool(tls) or port == 465, parts.hostname or "", port, unquote(user), unquote(password), sender
                )
        raise CronloadError("SMTP_URL is not a mail server's address.", _FORM)


def _recipients() -> list[str]:
    listed = re.split(r"[;\r\n]+|(?<=\w) +(?=[^\s<>]+@)", setting("ALERT_EMAIL") or Secret("ALERT_EMAIL").reveal())
    addresses = [address for part in listed for _, address in getaddresses([part.strip(" ,")]) if part.strip(" ,")]
    if not addresses or not all(re.fullmatch(r"[^\s@]+@[^\s@]+", address) for address in addresses):
        raise CronloadError("ALERT_EMAIL is not a list of addresses.", "Separate the addresses with commas.")
    return addresses


def webhook(message: Message) -> None:
    # Slack acts on <...>; its look-alikes act on a bare @name and on Markdown links.
    text = escape(clip(f"{message.subject}\n\n{message.text}", 1900), quote=False)
    _post({"text": text.replace("@", "@\u200b").replace("](", "] ("), "mrkdwn": False, "unfurl_links": False})


def probe_webhook() -> None:
    """A message with no text is turned down with 400 by a hook that exists, and with 403, 404 or 410 by others."""
    _post({}, 400)


def _post(payload: object, *accept: int) -> None:
    url, body, headers = Secret("ALERT_WEBHOOK_URL").reveal(), json.dumps(payload), {"Content-Type": "application/json"}
    _http().request("POST", url, headers=headers, body=body.encode(), accept=accept, what="ALERT_WEBHOOK_URL")


def heartbeat() -> None:
    _http().request("GET", Secret("HEARTBEAT_URL").reveal(), what="HEARTBEAT_URL")


def probe_heartbeat() -> None:
    """Any request for the URL itself would count as a beat, so only its server is tried."""
    server = urljoin(Secret("HEARTBEAT_URL").reveal(), "/")
    _http().request("HEAD", server, accept=range(600), wait_for=lambda _: None, what="HEARTBEAT_URL")


def _http() -> Http:
    return Http(deadline=time.time() + TIMEOUT, timeout=TIMEOUT)
