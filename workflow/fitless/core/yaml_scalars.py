"""Parse and format YAML scalars with the number syntax of YAML 1.2.

PyYAML implements YAML 1.1, in which 1e-5 is a string, 010 is 8 and 1:30 is 90.
"""

import math
import re
from typing import Any

import yaml

DECIMAL_NUMBER = re.compile(r"[-+]?(\d+(_\d+)*\.?\d*|\.\d+)([eE][-+]?\d+)?$", re.ASCII)
#: The other scalars that are not strings, which PyYAML parses as expected.
OTHER_LITERAL = re.compile(
    r"|~|null|true|false|yes|no|on|off|[-+]?\.inf|\.nan|0x[\da-f]+", re.IGNORECASE
)


def parse_scalar(text: str) -> Any:
    """Return the number, bool or None that the unquoted scalar `text` denotes, or else `text`."""
    if DECIMAL_NUMBER.fullmatch(text):
        return float(text) if set(text) & set(".eE") else int(text)
    return yaml.safe_load(text) if OTHER_LITERAL.fullmatch(text) else text


class _Dumper(yaml.SafeDumper):
    """Quotes each string that `parse_scalar` would convert to a number."""


_Dumper.add_implicit_resolver("tag:yaml.org,2002:float", DECIMAL_NUMBER, None)


def format_yaml(config: dict[str, Any]) -> str:
    """Return `config` as one line of YAML."""
    text = yaml.dump(
        config,
        Dumper=_Dumper,
        default_flow_style=True,
        sort_keys=False,
        allow_unicode=True,
        width=math.inf,
    )
    return text.strip()
