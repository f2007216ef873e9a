"""Like client.mjs, for gRPC. Keeps unary and streaming calls in progress.

Each call has its own channel. With the argument "reuse-channel", each thread keeps one channel for all its calls.
"""
import contextlib
import datetime
import hashlib
import json
import os
import signal
import sys
import threading

import grpc

CHANNEL_OPTIONS = [("grpc.enable_retries", 0), ("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
completed_calls, lost_calls = [], []
app_stopping, finished = threading.Event(), threading.Event()


def open_channel():
    return grpc.insecure_channel("127.0.0.1:" + os.environ["APP_PORT"], CHANNEL_OPTIONS)


def send_call(method, reused_channel=None):
    """Returns the worker's pid."""
    body = os.urandom(10000)
    with contextlib.nullcontext(reused_channel) if reused_channel else open_channel() as channel:
        if method == "unary":
            content = channel.unary_unary("/echo/unary")(body, timeout=60)
        else:
            content = b"".join(channel.unary_stream("/echo/stream")(body, timeout=60))
    pid, _, response_body = content.partition(b"\n")
    if hashlib.sha256(response_body).digest() != hashlib.sha256(body * 4).digest():
        raise ValueError("wrong body hash")
    return pid


def send_calls(method):
    reused_channel = open_channel() if "reuse-channel" in sys.argv else None
    while not finished.is_set():
        try:
            completed_calls.append((method, send_call(method, reused_channel)))
        except (grpc.RpcError, ValueError) as error:
            if not (app_stopping.is_set() and "Connection refused" in str(error)):
                lost_calls.append(f"{datetime.datetime.now().isoformat()} {method}: {error}")
            finished.wait(0.1)


signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR2, signal.SIGTERM})
threads = [threading.Thread(target=send_calls, args=[method]) for method in ["unary", "stream"] * 2]
send_call("unary")
for thread in threads:
    thread.start()
    finished.wait(0.4)
print("sending", file=sys.stderr)
signal.sigwait({signal.SIGUSR2})
app_stopping.set()
print("expecting refusals", file=sys.stderr)
signal.sigwait({signal.SIGTERM})
finished.set()
for thread in threads:
    thread.join()
summary = {
    "completed": len(completed_calls),
    "streams": sum(method == "stream" for method, _ in completed_calls),
    "workers": len({pid for _, pid in completed_calls}),
    "lost": lost_calls,
}
print(json.dumps(summary, indent=1))
