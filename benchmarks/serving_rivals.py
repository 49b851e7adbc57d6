"""The servers that `serving.py` compares with. Each runs the ONNX file MODEL with ONNX Runtime, on one thread."""

import os

import numpy as np
import onnxruntime


def session():
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(os.environ["MODEL"], options)


def fastapi_app():
    """As fast as FastAPI goes: no validation, no thread pool, and orjson."""
    import orjson
    from fastapi import FastAPI, Request, Response

    app, model = FastAPI(), session()

    @app.get("/v2/models/model/ready")
    async def ready():
        return Response()

    @app.post("/v2/models/model/infer")
    async def infer(request: Request):
        body = await request.body()
        length = int(request.headers.get("inference-header-content-length", len(body)))
        (given,) = orjson.loads(body[:length])["inputs"]
        x = np.array(given["data"], np.float32) if "data" in given else np.frombuffer(body, np.float32, offset=length)
        (y,) = model.run(None, {"x": x.reshape(given["shape"])})
        output = {"name": "y", "datatype": "FP32", "shape": y.shape, "data": y.ravel()}
        return Response(orjson.dumps({"outputs": [output]}, option=orjson.OPT_SERIALIZE_NUMPY))

    return app


def __getattr__(name):
    """MLServer has an environment of its own, so its class is made only when it asks."""
    if name != "Runtime":
        raise AttributeError(name)
    from mlserver import MLModel
    from mlserver.codecs import NumpyCodec
    from mlserver.types import InferenceResponse

    class Runtime(MLModel):
        async def load(self):
            self.session = session()
            return True

        async def predict(self, payload):
            (y,) = self.session.run(None, {"x": NumpyCodec.decode_input(payload.inputs[0])})
            return InferenceResponse(model_name=self.name, outputs=[NumpyCodec.encode_output("y", y)])

    return Runtime
