"""Imports the service once, and forks for each command that forked.py sends it.

It ends when the socket on its standard input does.
"""

import json
import os
import runpy
import signal
import socket
import sys

import gradwire._cli  # noqa: F401
import gradwire_service.server  # noqa: F401


def await_command():
    """Returns only in a new process, which has the command's files, folder and variables."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that no child lingers as a zombie
    with socket.socket(fileno=os.dup(0)) as commands:
        while True:
            message, files, _, _ = socket.recv_fds(commands, 1 << 20, 3)
            if not message:
                sys.exit()
            if not os.fork():
                break
            for each in files:
                os.close(each)
    report, stdout, stderr = files
    # Only a parent learns an exit code, so this process stays behind to pass it on.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if pid := os.fork():
        os.write(report, b"%d\n" % pid)
        os.write(report, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        os._exit(0)
    os.close(report)
    for number, file in enumerate([os.open(os.devnull, os.O_RDONLY), stdout, stderr]):
        os.dup2(file, number)
        os.close(file)
    arguments, folder, variables = json.loads(message)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    return arguments


if __name__ == "__main__":
    sys.argv = await_command()
    if sys.argv[0] == "-m":
        del sys.argv[0]
        sys.path[0] = os.getcwd()  # noqa: PTH109
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(sys.argv[0], run_name="__main__")
