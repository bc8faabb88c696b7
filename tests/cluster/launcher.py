"""Runs Ray's cluster launcher in the checkout, on a bundled config with its placeholders replaced."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


class LauncherClient:
    def __init__(self, directory, config_name, placeholders, env=None):
        text = (ROOT / config_name).read_text()
        for placeholder, value in placeholders.items():
            assert placeholder in text
            text = text.replace(placeholder, str(value))
        self.config = directory / config_name
        self.home = directory / "laptop"
        self.config.write_text(text)
        self.home.mkdir()
        home_variables = dict.fromkeys(("HOME", "TMPDIR", "RAY_TMPDIR"), str(self.home))
        self.env = os.environ | home_variables | {"RAY_USAGE_STATS_ENABLED": "0"} | (env or {})
        del self.env["RAY_AUTH_TOKEN"]

    def build_command(self, subcommand, *arguments):
        return [Path(sys.executable).with_name("ray"), subcommand, self.config, *map(str, arguments)]

    def run_ray(self, subcommand, *arguments):
        result = subprocess.run(
            self.build_command(subcommand, *arguments),
            cwd=ROOT,
            env=self.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=500,
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout
