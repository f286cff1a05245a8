import sys

import pytest


@pytest.fixture
def fake_java(tmp_path, monkeypatch):
    """Makes a Python script the `java` that is found, and returns its path."""
    if sys.platform == "win32":
        pytest.skip("needs executable scripts")

    def install(source):
        path = tmp_path / "bin" / "java"
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"#!{sys.executable}\nimport os, sys, time\n{source}\n")
        path.chmod(0o755)
        monkeypatch.setenv("JAVA_HOME", str(tmp_path))
        return str(path)

    return install


@pytest.fixture
def no_java(tmp_path, monkeypatch):
    monkeypatch.delenv("JAVA_HOME", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
