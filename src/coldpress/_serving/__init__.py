"""The model server. `docs/architecture.md` describes the parts.

One event loop does all the talking: `http_server` and `grpc_server` carry the protocols of `open_inference` and
`tensorflow_serving`, `catalog` follows the files, and `batching` queues each version's requests. A model is never
opened in that process. `child` and `worker` open it in one of its own, and `engines` runs what comes of that.
"""
