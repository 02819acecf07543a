"""A real browser, which can reach nothing but loopback."""

import contextlib
import os
import shutil

from playwright.sync_api import sync_playwright

from commands import ROOT, need

OFFLINE = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


@contextlib.contextmanager
def new_tab():
    path = f"{ROOT}/.tools/bin:{os.environ['PATH']}"
    names = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")
    program = next(filter(None, (shutil.which(name, path=path) for name in names)), None)
    need(program, "Chromium")
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=program, args=OFFLINE, chromium_sandbox=os.geteuid() != 0)
        yield browser.new_page()
        browser.close()
