"""Patterns for the types that are written as text. Each accepts all that its type writes, and only what it reads.

The server's own formats are not enough: its `ipv4` takes leading zeros, its `uri` a bare path, its `date` the year 0.
"""

import re
from collections.abc import Sequence

_OCTET = "(25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])"
_IPV4 = rf"({_OCTET}\.){{3}}{_OCTET}"
_HEXTET = "[0-9a-fA-F]{1,4}"


def _ipv6() -> str:
    tail = f"({_HEXTET}:{_HEXTET}|{_IPV4})"
    # `::` stands for at least one of the eight groups.
    heads = ["", *(f"(({_HEXTET}:){{0,{count}}}{_HEXTET})?" for count in range(7))]
    long = "|".join([f"({_HEXTET}:){{6}}", *(f"{heads[count]}::({_HEXTET}:){{{5 - count}}}" for count in range(6))])
    return f"(({long}){tail}|{heads[6]}::{_HEXTET}|{heads[7]}::)"


_IPV6 = _ipv6()
_IPV6_IN_ZONE = f"{_IPV6}(%[0-9A-Za-z._-]+)?"
_IPV4_PREFIXED = f"{_IPV4}(/(3[0-2]|[12]?[0-9]))?"
_IPV6_PREFIXED = f"{_IPV6}(/(12[0-8]|1[01][0-9]|[1-9]?[0-9]))?"

_DATE = "([1-9][0-9]{3}|0[1-9][0-9]{2}|00[1-9][0-9]|000[1-9])-[0-9]{2}-[0-9]{2}"
_FOURTH = "(0[48]|[2468][048]|[13579][26])"
_DAY = (
    "[0-9]{4}-((0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
    f"|([0-9]{{2}}{_FOURTH}|{_FOURTH}00)-02-29"
)
_MINUTE = "([01][0-9]|2[0-3]):[0-5][0-9]"
CLOCK = rf"{_MINUTE}:[0-5][0-9](\.[0-9]+)?"
ZONE = f"([Zz]|[+-]{_MINUTE})"

# pydantic reads `M` before the `T` as 30 days, where `P5M` is more likely a typo for five minutes.
ISO_DURATION = (
    r"[+-]?P([0-9]{1,6}Y)?([0-9]{1,6}W)?([0-9]{1,8}D)?(T([0-9]{1,5}H)?([0-9]{1,7}M)?([0-9]{1,9}(\.[0-9]{1,6})?S)?)?"
)

_LABEL = "[A-Za-z0-9_-]"
# A host whose last label is a number is read as an IPv4 address.
_LAST_LABEL = f"([A-Za-z_]{_LABEL}*|[0-9]{_LABEL}*[G-WYZg-wyz_-]{_LABEL}*|[1-9][0-9]*[A-Za-z]{_LABEL}*)"
_PORT = "(:(6553[0-5]|655[0-2][0-9]|65[0-4][0-9]{2}|6[0-4][0-9]{3}|[1-5][0-9]{4}|[0-9]{1,4}))?"
_USER = r"([A-Za-z0-9._~%!$&'()*+;=:-]+@)?"
_SERVER = rf"{_USER}(({_LABEL}+\.)*{_LAST_LABEL}\.?|{_IPV4}|\[{_IPV6}\]){_PORT}"
_REST = r"([/?#][^\x00-\x1f]*)?"
# The URL standard gives these schemes a host even if the text has no `//`.
_WITH_HOST = {"http", "https", "ws", "wss", "ftp"}

# A file has no user or port.
NO_FILE_URL = "^(?i:file)://[^/?#]*[:@]"

# Parts that are too long, and the domains that are set aside for special use.
NO_EMAIL = "(?i)[^@<]{65}@|@(.*[.])?[^.>]{64}|[.](arpa|invalid|local|localhost|onion|test)>?$"

_WORD = "[A-Za-z0-9_%+'-]+"
_DOMAIN_LABEL = "[A-Za-z0-9]+(-[A-Za-z0-9]+)*"
_EMAIL = rf"{_WORD}(\.{_WORD})*@({_DOMAIN_LABEL}\.)+[A-Za-z]{{2,}}"

# The syntax that Python and Go share. A rule has Go check the brackets and ranges.
_ESCAPED = r"\\[^0-9A-Za-z]|\\[nrtfv]|\\x[0-9a-fA-F]{2}"
_IN_CLASS = rf"([^\]\[\\-]|{_ESCAPED})"
_CLASS = rf"\[\^?-?({_IN_CLASS}(-{_IN_CLASS})?|\\[dDsSwW])+-?\]"
_REPEAT = r"([*+?]|\{(0|[1-9][0-9]{0,2})(,(0|[1-9][0-9]{0,2})?)?\})\??"
_ATOM = rf"[^\]\[\\({{}}*+?|^$]|{_ESCAPED}|\\[dDsSwW]|{_CLASS}"

PATTERNS = {
    "regex": rf"(\(\?[ims]+\))?(({_ATOM})({_REPEAT})?|\((\?:)?|[|^$]|\\[bBA])*",
    "byte": "([A-Za-z0-9+/]{4})*([A-Za-z0-9+/][AQgw]==|[A-Za-z0-9+/]{2}[AEIMQUYcgkosw048]=)?",
    "date": _DATE,
    "date-time": f"{_DATE}[Tt]{CLOCK}{ZONE}",
    "naive-date-time": f"({_DAY})T{CLOCK}",
    "time": rf"{_MINUTE}(:[0-5][0-9](\.[0-9]+)?)?{ZONE}?",
    "duration": rf"{ISO_DURATION}|-?[0-9]{{1,8}}d|-?{CLOCK}",
    "email": _EMAIL,
    # pydantic writes a name without quotes, so it could not read back one that needs them.
    "name-email": rf"{_EMAIL}|([\p{{L}}0-9._%+'&-]+ )*<{_EMAIL}>",
    "complex": r"[+-]?[0-9]+(\.[0-9]+)?(e[+-]?[0-9]+)?(j|[+-][0-9]+(\.[0-9]+)?(e[+-]?[0-9]+)?j)?",
    "byte-size": r"[0-9]{1,20}(\.[0-9]+)? ?([KkMmGgTtPpEe][Ii]?)?[Bb]|[0-9]{1,20}",
    "ipv4": _IPV4,
    "ipv6": _IPV6_IN_ZONE,
    "ipvanyaddress": f"{_IPV4}|{_IPV6_IN_ZONE}",
    **dict.fromkeys(["ipv4interface", "ipv4network"], _IPV4_PREFIXED),
    **dict.fromkeys(["ipv6interface", "ipv6network"], _IPV6_PREFIXED),
    **dict.fromkeys(["ipvanyinterface", "ipvanynetwork"], f"{_IPV4_PREFIXED}|{_IPV6_PREFIXED}"),
    "uuid": "[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}|[0-9a-fA-F]{32}",
    **{
        f"uuid{version}": f"[0-9a-fA-F]{{8}}-[0-9a-fA-F]{{4}}-{version}[0-9a-fA-F]{{3}}-[89abAB][0-9a-fA-F]{{3}}"
        "-[0-9a-fA-F]{12}"
        for version in range(1, 9)
    },
}


def url_pattern(schemes: Sequence[str] | None, *, host_required: bool, many_hosts: bool) -> str:
    """URLs with one of `schemes`, or with any."""
    servers = f"{_SERVER}(,{_SERVER})*" if many_hosts else _SERVER
    scheme = f"(?i:{'|'.join(map(re.escape, schemes))})" if schemes else "[A-Za-z][A-Za-z0-9+.-]*"
    forms = [f"{scheme}://{servers}{_REST}"]
    hostless = set(schemes) - _WITH_HOST if schemes else None
    if not host_required and hostless != set():
        other = f"({'|'.join(map(re.escape, sorted(hostless)))})" if hostless else _scheme_other_than(_WITH_HOST)
        forms.append(rf"{other}:(///|/?[A-Za-z0-9+])[^\x00-\x1f]*")
    return "|".join(forms)


def _scheme_other_than(taken: set[str]) -> str:
    """Lower-case schemes that leave, or stop short of, each of `taken`. Go's patterns cannot look ahead."""
    stems = sorted({word[:length] for word in taken for length in range(len(word) + 1)})
    forms = [stem for stem in stems if stem and stem not in taken]
    for stem in stems:
        following = "".join(word[-1] for word in stems if word and word[:-1] == stem)
        forms.append(f"{stem}[{re.sub(f'[_{following}]', '', 'abcdefghijklmnopqrstuvwxyz')}][a-z0-9+.-]*")
    return f"({'|'.join(forms)})"
