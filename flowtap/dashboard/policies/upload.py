"""Turn an uploaded file into the text of the policy editor."""

from django.http import HttpRequest, HttpResponse, JsonResponse
from django.utils.translation import gettext_lazy as _

from flowtap import encoding
from flowtap.dashboard import views
from flowtap.model import limits

#: In UTF-32 with CRLF, a line's end takes eight bytes. A byte order mark takes four.
MOST_BYTES = 8 * limits.POLICY_BYTES + 4
TOO_LARGE = _("A policy may have at most 1 MiB. Split it into several.")


class Refused(Exception):
    """Says why the file is no policy."""


def text_of(data: bytes) -> str:
    if len(data) > MOST_BYTES:
        raise Refused(TOO_LARGE)
    try:
        text = encoding.decode(data).replace("\r\n", "\n").replace("\r", "\n")
    except encoding.Undecodable as error:
        words = {"line": error.line, "column": error.column, "cause": error}
        place = _("Line %(line)d, column %(column)d: %(cause)s.")
        raise Refused(place % words) from None
    if "\0" in text:
        raise Refused(_("It is not text. Save it as plain text in UTF-8."))
    if not text.strip():
        raise Refused(_("It is empty."))
    if len(text.encode()) > limits.POLICY_BYTES:
        raise Refused(TOO_LARGE)
    return text


class Upload(views.Page):
    """Stores nothing, so that the text can be previewed first."""

    index = "policies:index"

    def post(self, request: HttpRequest) -> HttpResponse:
        file = request.FILES.get("file")
        try:
            answer = {"text": text_of(file.read(MOST_BYTES + 1) if file else b"")}
        except Refused as error:
            answer = {"refusal": str(error)}
        return JsonResponse(answer)
