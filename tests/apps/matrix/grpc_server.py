"""grpcio. It responds like the servers of client.mjs, to one unary and one streaming method.

With the argument "graceful" it calls Server.stop on SIGTERM.
"""
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc

from apps import generate_chunks

methods = {
    "unary": grpc.unary_unary_rpc_method_handler(lambda body, _: b"".join(generate_chunks("/stream", body))),
    "stream": grpc.unary_stream_rpc_method_handler(lambda body, _: generate_chunks("/stream", body)),
}
server = grpc.server(ThreadPoolExecutor(16), [grpc.method_handlers_generic_handler("echo", methods)])
server.add_insecure_port("127.0.0.1:" + os.environ["APP_PORT"])
if "graceful" in sys.argv:
    signal.signal(signal.SIGTERM, lambda *_: server.stop(grace=10))
server.start()
server.wait_for_termination()
