"""The connection to litguard: one JSON object per line, over a Unix socket."""

import json
import os
import re
import socket
import sys
from typing import Any, NoReturn

# A file name that is not UTF-8 contains lone surrogates, which JSON parsers reject.
SURROGATE_PATTERN = "[\ud800-\udfff]"
encode_json = json.JSONEncoder(ensure_ascii=False, check_circular=False, default=str).encode


class EventClient:
    """The connection of one process. `lit_id` identifies the lit invocation that it belongs to."""

    def __init__(self, socket_path: str, lit_id: str) -> None:
        self.socket = socket.socket(socket.AF_UNIX)
        self.replies = self.socket.makefile("rb")
        try:
            self.socket.connect(socket_path)
        except OSError as error:
            exit_on_disconnect(error)
        # litguard detects the exit of a process by its closed connection, so children must not share it.
        os.register_at_fork(after_in_child=self.close)
        self.send_event("hello", lit_id=lit_id, pid=os.getpid())

    def close(self) -> None:
        self.replies.close()
        self.socket.close()

    def send_event(self, event: str, **fields: Any) -> None:
        line = encode_json({event: fields}) + "\n"
        try:
            data = line.encode()
        except UnicodeEncodeError:
            data = re.sub(SURROGATE_PATTERN, "\ufffd", line).encode()
        self.send_bytes(data)

    def send_bytes(self, data: bytes) -> None:
        try:
            self.socket.sendall(data)
        except OSError as error:
            exit_on_disconnect(error)

    def send_descriptor(self, descriptor: int) -> None:
        """Passes a file descriptor, attached to white space before the next event."""
        control_message = (socket.SOL_SOCKET, socket.SCM_RIGHTS, descriptor.to_bytes(4, sys.byteorder))
        try:
            self.socket.sendmsg([b" "], [control_message])
        except OSError as error:
            exit_on_disconnect(error)

    def read_reply(self) -> str:
        try:
            line = self.replies.readline()
        except OSError as error:
            exit_on_disconnect(error)
        if not line:
            exit_on_disconnect("litguard closed it")
        return line[:-1].decode()


def exit_on_disconnect(reason: object) -> NoReturn:
    """Without litguard nothing deletes the profiles, so the tests must not continue."""
    os.write(2, f"litguard: the connection to litguard is lost ({reason}); stopping lit\n".encode())
    os._exit(2)
