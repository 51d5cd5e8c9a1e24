"""Takes a FUSE filesystem at the given folder for its root, and stops that filesystem's daemon."""

import ctypes
import errno
import os
import signal
import struct
import sys

GETATTR, INIT = 3, 26


def serve(device: int) -> None:
    while True:
        _, opcode, unique = struct.unpack_from("IIQ", os.read(device, 1 << 20))
        error, body = 0, b""
        if opcode == INIT:
            body = struct.pack("IIIIHHI", 7, 22, 0, 0, 0, 0, 4096)
        elif opcode == GETATTR:
            # A folder, whose attributes may not be cached.
            body = struct.pack("16xQ52xII20x", 1, 0o40755, 2)
        else:
            error = -errno.ENOSYS
        os.write(device, struct.pack("IiQ", 16 + len(body), error, unique) + body)


def main(folder: str) -> None:
    device = os.open("/dev/fuse", os.O_RDWR)
    options = f"fd={device},rootmode=40000,user_id=0,group_id=0".encode()
    if ctypes.CDLL(None).mount(b"hung", folder.encode(), b"fuse", 0, options) != 0:
        sys.exit("cannot mount")
    daemon = os.fork()
    if daemon == 0:
        os.close(1)
        os.close(2)
        serve(device)
    os.close(2)
    os.chroot(folder)
    os.kill(daemon, signal.SIGSTOP)
    print("ready", flush=True)
    signal.pause()


main(sys.argv[1])
