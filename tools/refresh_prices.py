"""Rewrites src/usage/prices.tsv from the installed release of pydantic/genai-prices.

python3 -m venv /tmp/prices && /tmp/prices/bin/pip install --upgrade genai-prices
/tmp/prices/bin/python tools/refresh_prices.py

src/usage/catalog.rs describes the format. A pattern that it cannot hold stops the script.
"""

import datetime
import importlib
import importlib.metadata
import itertools
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

OUTPUT = Path(__file__).parent.parent / "src/usage/prices.tsv"
TODAY = datetime.datetime.now(datetime.UTC).date()
RATES = {
    "input_mtok": "input",
    "output_mtok": "output",
    "cache_read_mtok": "cache_read",
    "cache_write_mtok": "cache_write",
    "cache_write_1h_mtok": "cache_write_1h",
    "web_searches_kcount": "searches",
}
# Only a request's path tells these apart, and standin looks prices up by host.
LEFT_OUT = ("huggingface_", "openai-decisions")
REGEX_PARSER = importlib.import_module("re._parser")


def spellings(nodes: Iterable[Any]) -> list[str]:
    """All that a parsed regular expression spells, with `*` for any text and `#` for a digit."""
    return ["".join(parts) for parts in itertools.product(*(choices(*node) for node in nodes))]


def choices(kind: Any, value: Any) -> list[str]:
    match str(kind):
        case "LITERAL":
            return [chr(value)]
        case "AT":
            return ["^" if str(value) == "AT_BEGINNING" else "$"]
        case "CATEGORY" if str(value) == "CATEGORY_DIGIT":
            return ["#"]
        case "IN":
            return [text for node in value for text in choices(*node)]
        case "BRANCH":
            return [text for branch in value[1] for text in spellings(branch)]
        case "SUBPATTERN":
            return spellings(value[3])
        case "MAX_REPEAT" if value[1] == REGEX_PARSER.MAXREPEAT:
            return ["*"]
        case "MAX_REPEAT":
            counts = range(value[0], value[1] + 1)
            return [text for count in counts for text in spellings(list(value[2]) * count)]
    raise ValueError(f"no pattern stands for {kind} {value}")


def regex_patterns(regex: str) -> list[str]:
    if excluded := re.fullmatch(r"\^\(\?!(.*)\)", regex):
        return ["!" + pattern for pattern in regex_patterns("^" + excluded[1])]
    texts = spellings(REGEX_PARSER.parse(regex))
    return [f"*{text}*".replace("*^", "").replace("$*", "").lower() for text in texts]


def patterns(clause: Any) -> list[str]:
    ((kind, value),) = vars(clause).items()
    if kind in ("or_", "and_"):
        parts = [pattern for part in value for pattern in patterns(part)]
        if kind == "and_" and sum(not pattern.startswith("!") for pattern in parts) != 1:
            raise ValueError(f"no pattern stands for {clause}")
        return parts
    if kind == "regex":
        return regex_patterns(value)
    forms = {"equals": "{}", "starts_with": "{}*", "ends_with": "*{}", "contains": "*{}*"}
    return [forms[kind].format(value.lower())]


def hosts(api_pattern: str) -> list[str]:
    # The first provider that fits is taken, which does the work of a look-ahead.
    plain = re.sub(r"\(\?!.*?\)\)", "", api_pattern)
    urls = spellings(REGEX_PARSER.parse(plain))
    names = [re.split("[:/?#$]", re.sub("^https?://", "", url))[0] for url in urls]
    return [name + "*" if name.endswith(".") else name for name in names]


def rates(prices: dict[str, Any], above: int) -> dict[str, Any]:
    def rate(price: Any) -> float:
        tiers = [tier.price for tier in getattr(price, "tiers", []) if tier.start <= above]
        return float(tiers[-1] if tiers else getattr(price, "base", price))

    return {name: rate(prices[key]) for key, name in RATES.items() if key in prices}


def tiered(prices: dict[str, Any]) -> dict[str, Any]:
    tiers = [tier for key in RATES for tier in getattr(prices.get(key), "tiers", [])]
    above = {start: rates(prices, start) for start in sorted({tier.start for tier in tiers})}
    return rates(prices, -1) | ({"above": above} if above else {})


def given(prices: Any) -> dict[str, Any]:
    return {key: value for key, value in vars(prices).items() if value is not None}


def start(priced: Any) -> datetime.date:
    """A price for some hours of the day counts for all of it."""
    return max(TODAY, getattr(getattr(priced, "constraint", None), "start_date", TODAY))


def model_lines(model: Any) -> Iterator[str]:
    dated = model.prices if isinstance(model.prices, list) else [model]
    names = " ".join(dict.fromkeys(patterns(model.match)))
    for day in sorted({start(priced) for priced in dated}, reverse=True):
        prices = given(([dated[0]] + [it for it in dated if start(it) <= day])[-1].prices)
        if prices and not prices.keys() & {"input_mtok", "output_mtok"}:
            continue  # It is sold by the minute, page or character.
        modes: dict[str, dict[str, Any]] = {}
        for variant in model.price_variants or []:
            mode = variant.when.get("service_tier") or variant.when.get("speed")
            if mode and len(variant.when) == 1 and start(variant) <= day:
                modes[mode] = given(variant.prices) | modes.get(mode, {})
        price = tiered(prices)
        others = {mode: tiered(prices | own) for mode, own in modes.items()}
        if others := {mode: other for mode, other in others.items() if other != price}:
            price["modes"] = others
        text = json.dumps(price, separators=(",", ":"))
        yield f"{names}\t{day if day > TODAY else ''}\t{text}"


def main() -> None:
    package = importlib.metadata.distribution("genai-prices")
    licence = package.read_text("licenses/LICENSE")
    if licence is None:
        raise ValueError("this release has no licence file where earlier ones had it")
    lines = [f"# genai-prices {package.version}, as of {TODAY}"]
    lines += ["# From https://github.com/pydantic/genai-prices, by tools/refresh_prices.py.", "#"]
    lines += [f"# {line}".rstrip() for line in licence.splitlines()]
    for provider in importlib.import_module("genai_prices.data").providers:
        if not provider.id.startswith(LEFT_OUT):
            names = " ".join(dict.fromkeys(hosts(provider.api_pattern)))
            sources = " ".join([provider.id, *(provider.fallback_model_providers or [])])
            lines.append(f"={sources}\t{names}")
            lines += [line for model in provider.models for line in model_lines(model)]
    OUTPUT.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
