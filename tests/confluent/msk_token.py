"""msk_token.py TOKEN REGION: fails unless Amazon's own signer gives the same URL, for the same moment and credentials."""

import base64
import datetime
import sys
from unittest import mock
from urllib.parse import parse_qs, urlsplit

from aws_msk_iam_sasl_signer import MSKAuthTokenProvider


def parts(token):
    url = urlsplit(base64.urlsafe_b64decode(token + "==").decode())
    query = parse_qs(url.query)
    assert query.pop("User-Agent")
    return url.scheme, url.netloc, url.path, query


ours = parts(sys.argv[1])
moment = datetime.datetime.strptime(ours[3]["X-Amz-Date"][0] + "+0000", "%Y%m%dT%H%M%SZ%z")
with mock.patch("botocore.auth.get_current_datetime", return_value=moment):
    theirs = parts(MSKAuthTokenProvider.generate_auth_token(sys.argv[2])[0])
assert ours == theirs, (ours, theirs)
