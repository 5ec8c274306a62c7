"""Keep the credentials in a URL out of messages, logs and saved files."""

import re

# pathlib turns "://" into ":/". A password may hold a slash, where a port holds only digits.
_USER = re.compile(r"(?<=\w\w:)(/{1,2})(?:[^\s/]*|[^\s/:]*:(?!\d+/)\S*)@")
_QUERY = re.compile(r"""(\w\w:/[^\n?]*?)(?:\?(?=\S)|[;#]\S*=)\S*?(?=[.,:;)'"]*(?:\s|$))""")


def without_secrets(text: str) -> str:
    """Remove the user, the password and the query from each URL in ``text``.

    Example:
        >>> without_secrets("No https://me:pw@example.org/a.pth?token=1.")
        'No https://example.org/a.pth.'
    """
    return _QUERY.sub(r"\1", _USER.sub(r"\1", text))
