"""Phoenix without its gRPC server, which listens on every address and has no setting against that."""

from phoenix.server import app
from phoenix.server.grpc_server import GrpcServer
from phoenix.server.main import main

if __name__ == "__main__":
    app.GrpcServer = lambda *arguments, **options: GrpcServer(*arguments, **options | {"disabled": True})
    main()
