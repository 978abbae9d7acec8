"""A gRPC executor that answers with its port, which is its one argument."""

import sys
from concurrent.futures import ThreadPoolExecutor

import grpc

port = sys.argv[1]


def who(_request, _context):
    return bytes([0x0A, len(port)]) + port.encode()


methods = {"Who": grpc.unary_unary_rpc_method_handler(who)}
server = grpc.server(
    ThreadPoolExecutor(32), [grpc.method_handlers_generic_handler("Worker", methods)]
)
server.add_insecure_port(f"127.0.0.1:{port}")
server.start()
server.wait_for_termination()
