"""Lays out a registry with a Go module, and Python, npm and Rust packages that print `hello`.

Usage: registry.py FOLDER URL
"""

import hashlib
import io
import json
import sys
import tarfile
import zipfile
from pathlib import Path

folder, url = Path(sys.argv[1]), sys.argv[2]


def publish(path, content):
    (folder / path).parent.mkdir(parents=True, exist_ok=True)
    (folder / path).write_bytes(content)


def tarball(root, files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(f"{root}/{name}")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return packed.getvalue()


def publish_wheel():
    name, packed = "greeting-1.0-py3-none-any.whl", io.BytesIO()
    with zipfile.ZipFile(packed, "w") as wheel:
        wheel.writestr("greeting.py", "print('hello')")
        for file, text in {
            "METADATA": "Metadata-Version: 2.1\nName: greeting\nVersion: 1.0\n",
            "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            "RECORD": "greeting.py,,\n",
        }.items():
            wheel.writestr(f"greeting-1.0.dist-info/{file}", text)
    publish(f"simple/greeting/{name}", packed.getvalue())
    publish("simple/greeting/index.html", f'<a href="{name}">{name}</a>'.encode())


def publish_npm_package():
    package = {"name": "@acme/greeting", "version": "1.0.0"}
    files = {"package.json": json.dumps(package), "index.js": "console.log('hello')"}
    publish("npm/greeting.tgz", tarball("package", files))
    version = package | {"dist": {"tarball": f"{url}/npm/greeting.tgz"}}
    listing = {"dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}}
    publish("npm/@acme/greeting", json.dumps(package | listing).encode())


def publish_crate():
    files = {
        "Cargo.toml": '[package]\nname = "greeting"\nversion = "1.0.0"\n',
        "src/main.rs": 'fn main() { println!("hello") }',
    }
    crate = tarball("greeting-1.0.0", files)
    publish("cargo/files/greeting/1.0.0/download", crate)
    config = {"dl": f"{url}/cargo/files", "auth-required": True}
    publish("cargo/config.json", json.dumps(config).encode())
    entry = {"name": "greeting", "vers": "1.0.0", "deps": [], "features": {}}
    entry["cksum"] = hashlib.sha256(crate).hexdigest()
    publish("cargo/gr/ee/greeting", json.dumps(entry).encode())


def publish_go_module():
    name, packed = "acme.example/greeting", io.BytesIO()
    with zipfile.ZipFile(packed, "w") as module:
        module.writestr(f"{name}@v1.0.0/greeting.go", "package greeting")
    publish(f"go/{name}/@v/v1.0.0.zip", packed.getvalue())
    publish(f"go/{name}/@v/v1.0.0.mod", f"module {name}\n".encode())
    publish(f"go/{name}/@v/v1.0.0.info", b'{"Version": "v1.0.0"}')
    publish(f"go/{name}/@v/list", b"v1.0.0\n")


publish_go_module()
publish_wheel()
publish_npm_package()
publish_crate()
