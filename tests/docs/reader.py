"""Follows a page as its reader would: each example in turn, in one folder and one Python module."""

import contextlib
import os
import re
import subprocess
import sys
import types
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import lissom
from docs.examples import parse_command
from lissom.cli.main import main
from support.c_programs import need_tools
from support.servers import Server

PROGRAMS = ("lissom", "openssl")
"""No other is run, since it might install or download something."""
_HOST = re.compile(
    r"""(?:(?:--remote|--host) |(?:tls|tcp|https?)://|\b(?:connect|Config)\(")([\w.-]+)"""
)


class Reader(contextlib.ExitStack):
    def __init__(self):
        super().__init__()
        self.module = types.ModuleType("example")
        self.give(lissom=lissom, np=np)
        self.callback(sys.modules.pop, "example")
        sys.modules["example"] = self.module
        self.replacements = {}
        """Patterns in the examples, and what replaces them: a local address, a short budget."""
        self.preparations = {}
        """What to call before an example that holds some text."""
        self.text_files = []
        """A block that holds one of these texts is a `.lir` file."""
        self._count = 0

    def give(self, **variables):
        vars(self.module).update(variables)

    def serve(self, *arguments):
        """Later examples find this server wherever they name the default port."""
        server = self.enter_context(Server(f"server-{self._count}", *arguments))
        if "--pool" in arguments:
            server.wait_for("joined the pool")
        self.replacements |= {
            r":9091\b": f":{server.port}",
            r"LISSOM_TOKEN=\.\.\.": f"LISSOM_TOKEN={server.token}",
        }
        self.give(token=server.token)
        return server

    def follow(self, example):
        self._count += 1
        code = example.code
        for text, prepare in self.preparations.items():
            if text in code:
                prepare()
        for pattern, replacement in self.replacements.items():
            code = re.sub(pattern, replacement, code)
        hosts = set(_HOST.findall(code))
        assert hosts <= {"127.0.0.1", "localhost"}, f"point this at a server on loopback: {code}"
        print(code)
        if example.language == "sh":
            self._run_command(*parse_command(code))
        elif any(text in code for text in self.text_files):
            lissom.compile(self._saved(code, "lir"))
        else:
            # The language reads a function's source from its file.
            exec(compile(code, self._saved(code, "py"), "exec"), vars(self.module))

    def _saved(self, code, suffix):
        path = Path(f"example_{self._count}.{suffix}").absolute()
        path.write_text(code, encoding="utf-8")
        return str(path)

    def _run_command(self, variables, words, output):
        assert words[0] in PROGRAMS
        with contextlib.ExitStack() as stack:
            stack.enter_context(mock.patch.dict(os.environ, variables))
            if output:
                file = stack.enter_context(Path(output).open("w", encoding="utf-8"))
                stack.enter_context(contextlib.redirect_stdout(file))
            if words[0] != "lissom":
                need_tools(words[0])
                subprocess.run(words, check=True)
            elif words[1] == "serve":
                self.serve(*words[2:])
            elif words[1] == "exec":  # it would replace this process
                words = [sys.executable if word == "python" else word for word in words]
                subprocess.run([sys.executable, "-m", *words], check=True)
            else:
                with pytest.raises(SystemExit) as ending:
                    main(words[1:])
                assert not ending.value.code
