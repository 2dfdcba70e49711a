"""The model and the series within a product's name: RX7900XTX and Radeon in "AMD Radeon RX 7900 XTX"."""

import re

_INSTINCT_MODEL = r"(?i)(?<![a-z0-9])MI[ -]?(\d{2,3})(x2|[a-z])?( ?HF)?(?![a-z0-9])"
# Words that don't distinguish models.
_IGNORED_SUFFIXES = r"(?: (?:Graphics|MxGPU|VF|Dual Slot|OEM|LP|\d+GB|50th Anniversary))*$"
_MODELS = (
    r"Radeon (?:AI )?(?:Pro |FirePro )?"
    r"((?:(?:RX|WX|HD|R[579]|Vega|RX Vega) )?[A-Z]?\d+[A-Z0-9]*(?: (?:XTX|XT|GRE|GME|LE|2048SP))?)",
    r"FirePro ([A-Z]\d+X?(?: x2)?)",
    r"Radeon (RX Vega M G[HL]|Vega Frontier|Pro SSG|Pro Duo|Pro VII|VII)(?: Edition)?",
    r"Radeon (RX Vega \d+) Graphics WS",
    r"Ryzen Embedded (\w+) with Radeon Vega Gfx",
    r"(Custom GPU \d+|Steam Machine)",
    # "HD 7900 Series" and "R9 390 Series" each cover several models.
    r"Radeon (?:Pro )?([RW]X \d+|(?:R[57] )?M?\d[1-9]\dX?) Series",
)


def parse_series(name: str) -> str | None:
    """Return the series in the product `name`, or None."""
    name = _normalize(name).lower()
    if "instinct" in name or re.search(_INSTINCT_MODEL, name):
        return "Instinct"
    if re.search(r"radeon (ai )?pro\b", name):
        return "Radeon_PRO"
    return "Radeon" if "radeon" in name and "firepro" not in name else None


def parse_model(name: str) -> str | None:
    """Return the short model in the product `name`, or None unless it names exactly one."""
    name = _normalize(name)
    instincts = {
        f"MI{digits}{suffix}{variant.strip()}".upper().replace("X2", "x2")
        for digits, suffix, variant in re.findall(_INSTINCT_MODEL, name)
    }
    if instincts:
        return instincts.pop() if len(instincts) == 1 else None
    # These are compiled on first use, so most hosts pay for the first alone.
    for pattern in _MODELS:
        if match := re.search(pattern + _IGNORED_SUFFIXES, name, re.IGNORECASE):
            return match[1].replace(" ", "").replace("PRO", "Pro")
    return None


def _normalize(name: str) -> str:
    return " ".join(re.sub(r"(?i)\((TM|R)\)|_", " ", name).split())
