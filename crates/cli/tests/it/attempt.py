# Runs the statements in the first argument, and prints "ok" or the error that stopped them.
import ctypes, errno, fcntl, os, resource, signal, socket, struct, sys, termios

libc = ctypes.CDLL(None, use_errno=True)


def checked(result):
    if result == -1:
        raise OSError(ctypes.get_errno(), "")
    return result


def syscall(*args):
    return checked(libc.syscall(*[ctypes.c_long(a) if isinstance(a, int) else a for a in args]))


try:
    exec(sys.argv[1])
    print("ok")
except OSError as error:
    print(errno.errorcode[error.errno])
