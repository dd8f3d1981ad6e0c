"""The queries in the dashboard, the rules and docs/queries.md, each by its title."""

import json
import re
import time
from pathlib import Path

from programs import DEPLOY, ROOT

DASHBOARD = json.loads((DEPLOY / "grafana/etcdship.json").read_text())


def in_dashboard(language: str, incident: str = "") -> dict[str, str]:
    """With the variables filled in as Grafana would. A second query's title ends in B."""
    variables = {
        "$cluster": "prod-.*",
        "${incident}": incident,
        "${__to}": str(time.time_ns() // 10**6),
        "$__range": "1h",
        "$__interval": "1h",
        "$__rate_interval": "1m",
    }
    found = {}
    for item in DASHBOARD["panels"] + DASHBOARD["annotations"]["list"]:
        if item.get("datasource", {}).get("type") != language:
            continue
        for target in item.get("targets", [item]):
            query = target["expr"]
            for name, value in variables.items():
                query = query.replace(name, value)
            title = item.get("title") or item["name"]
            found[f"{title} {target.get('refId', 'A')}".removesuffix(" A")] = query
    return found


def in_rules(file: Path) -> dict[str, str]:
    rule = r"- alert: (\w+)\n +expr: \|?(.*?)\n +(?:for|labels):"
    text = file.read_text()
    found = dict(re.findall(rule, text, re.DOTALL))
    assert len(found) == text.count("expr:"), f"{file} has a rule of another shape"
    return found


def in_docs(language: str) -> dict[str, str]:
    sections = (ROOT / "docs/queries.md").read_text().split("\n### ")[1:]
    return {
        section.splitlines()[0]: block
        for section in sections
        for block in re.findall(f"```{language}\n(.*?)```", section, re.DOTALL)
    }
