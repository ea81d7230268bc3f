"""The panel's policy rules, templates and translatable strings."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from flowtap import dashboard
from tests.unit.dashboard import default_policies

ROOT = Path(dashboard.__file__).parent
TEMPLATES = sorted(ROOT.glob("templates/**/*.html"))


def test_the_default_policy_rules_are_the_servers():
    renew = f"run: python -m {default_policies.__name__}"
    assert default_policies.PATH.read_text() == default_policies.render(), renew


def test_each_rule_that_the_panel_names_exists():
    """Horizon allows whatever a rule that it does not know guards."""
    known = set(re.findall(r"name: (\S+)", default_policies.PATH.read_text()))
    code = "".join(path.read_text() for path in ROOT.rglob("*.py"))
    named = set(re.findall(r'"((?:get|create|update|delete)_flowtap[\w:]*)"', code))
    for rest in re.findall(r'"\{verb\}(_[\w:]+)"', code):
        named |= {f"create{rest}", f"update{rest}"}
    assert len(named) > 15 and named <= known


@pytest.mark.parametrize("path", TEMPLATES, ids=lambda path: path.name)
def test_a_template_has_no_untranslated_words(path):
    blocks = r"\{% (comment|blocktranslate).*?\{% end\1 %\}"
    bare = re.sub(
        rf"(?s){blocks}|\{{%.*?%\}}|\{{\{{.*?\}}\}}|\{{#.*?#\}}", "", path.read_text()
    )
    labels = re.findall(r'(?:title|placeholder|aria-label)="([^"]*)"', bare)
    text = re.sub(r"<[^>]*>|&\w+;", "", bare)
    assert re.findall("[A-Za-z]{2,}", " ".join([text, *labels])) == []


@pytest.mark.skipif(not shutil.which("xgettext"), reason="gettext is not installed")
def test_django_extracts_the_strings_without_a_warning(tmp_path):
    copy = tmp_path / "dashboard"
    shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns("__pycache__", "locale"))
    (copy / "locale").mkdir()
    argv = [sys.executable, "-m", "django", "makemessages", "-l", "de", "--no-wrap"]
    done = subprocess.run(argv, cwd=copy, capture_output=True, text=True, check=True)
    assert "warning" not in done.stdout + done.stderr
    catalog = (copy / "locale/de/LC_MESSAGES/django.po").read_text()
    for string in ("Create Contract", "Draining members", "Why it is not served"):
        assert f' "{string}"' in catalog


def test_each_form_names_its_action():
    """AngularJS cancels the submission of one that does not."""
    text = "".join(path.read_text() for path in TEMPLATES)
    forms = re.findall(r"<form\b[^>]*>", text)
    assert forms and [form for form in forms if ' action="' not in form] == []
