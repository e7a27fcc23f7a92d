"""An Airbyte connector or Singer tap that plays a script: `stub.py SCRIPT ARGUMENTS`. It logs each call beside it."""

import json
import os
import sys
import time

script, arguments = sys.argv[1], sys.argv[2:]
files = {flag.lstrip("-"): path for flag, path in zip(arguments, arguments[1:], strict=False) if os.path.isfile(path)}  # noqa: RUF007
command = "spec" if "--about" in arguments else "discover" if "--discover" in arguments else arguments[0]
command = "read" if command == "--config" else command

call = {"command": command, "pid": os.getpid(), "env": dict(os.environ)}
for name, path in files.items():
    with open(path) as file:
        call[name] = json.load(file)
with open(f"{script}.calls", "a") as log:
    print(json.dumps(call), file=log)
with open(script) as file:
    steps = json.load(file)[command]

for step in steps:
    match step:
        case ["exit", code]:
            sys.exit(code)
        case ["sleep", seconds]:
            time.sleep(seconds)
        case ["stderr", text]:
            print(text, file=sys.stderr, flush=True)
        case ["write", text]:
            print(text, end="", flush=True)
        case ["rewrite", config]:
            with open(files["config"], "w") as file:
                json.dump(config, file)
        case ["child", path]:
            if not (child := os.fork()):
                time.sleep(60)
                os._exit(0)
            with open(path, "w") as file:
                file.write(str(child))
        case _:
            print(step if isinstance(step, str) else json.dumps(step), flush=True)
