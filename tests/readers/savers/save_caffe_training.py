"""Trains a small network for a few steps with each of Caffe 1.0's solvers, all from the same weights."""

import os

os.environ["GLOG_minloglevel"] = "2"  # noqa: SIM112

import caffe
import numpy as np
from PIL import Image
from saving import integers, normal, run, uniform

NETWORK = """
layer { name: "data" type: "ImageData" top: "data" top: "label"
  transform_param { scale: 0.01 mean_file: "mean.binaryproto" }
  image_data_param { source: "list.txt" batch_size: 4 } }
layer { name: "conv" type: "Convolution" bottom: "data" top: "conv" param { lr_mult: 0.5 decay_mult: 2 }
  convolution_param { num_output: 4 kernel_size: 3 bias_term: false weight_filler { type: "msra" } } }
layer { name: "norm" type: "BatchNorm" bottom: "conv" top: "conv" batch_norm_param { moving_average_fraction: 0.8 } }
layer { name: "scale" type: "Scale" bottom: "conv" top: "conv" param { lr_mult: 0 } param { lr_mult: 2 decay_mult: 0 }
  scale_param { bias_term: true } }
layer { name: "tanh" type: "TanH" bottom: "conv" top: "conv" }
layer { name: "left" type: "InnerProduct" bottom: "conv" top: "left" param { name: "shared" }
  inner_product_param { num_output: 3 weight_filler { type: "xavier" } } }
layer { name: "right" type: "InnerProduct" bottom: "conv" top: "right" param { name: "shared" }
  inner_product_param { num_output: 3 bias_term: false } }
layer { name: "squash" type: "Sigmoid" bottom: "right" top: "squashed" }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "left" bottom: "label" top: "loss" }
layer { name: "pull" type: "EuclideanLoss" bottom: "squashed" bottom: "left" top: "pull" loss_weight: 0.3
  propagate_down: true propagate_down: false exclude { phase: TEST } }
layer { name: "accuracy" type: "Accuracy" bottom: "left" bottom: "label" top: "accuracy" include { phase: TEST } }
"""
COMMON = 'net: "net.prototxt" max_iter: 6 weight_decay: 0.02 solver_mode: CPU snapshot_after_train: false '
SOLVERS = {
    "sgd": 'base_lr: 0.05 momentum: 0.9 lr_policy: "inv" gamma: 0.3 power: 0.75 snapshot: 3 snapshot_prefix: "sgd"',
    "nesterov": 'type: "Nesterov" base_lr: 0.05 momentum: 0.8 lr_policy: "step" gamma: 0.5 stepsize: 2 iter_size: 2 '
    "clip_gradients: 1.5",
    "adagrad": 'solver_type: ADAGRAD base_lr: 0.02 lr_policy: "exp" gamma: 0.9 delta: 0.01 regularization_type: "L1"',
    "rmsprop": 'type: "RMSProp" base_lr: 0.01 rms_decay: 0.9 delta: 0.01 lr_policy: "poly" power: 2',
    "adadelta": 'type: "AdaDelta" base_lr: 0.9 momentum: 0.95 delta: 1e-4 lr_policy: "sigmoid" gamma: -0.7 stepsize: 3',
    "adam": 'type: "Adam" base_lr: 0.01 momentum: 0.9 momentum2: 0.9 delta: 0.01 lr_policy: "multistep" gamma: 0.3 '
    'stepvalue: 2 stepvalue: 5 snapshot: 3 snapshot_prefix: "adam" snapshot_format: HDF5',
}


def save(folder):
    os.chdir(folder)
    for number in range(6):
        Image.fromarray(integers(256, 4, 5, 3).astype("uint8")).save(f"{number}.png")
    mean = caffe.io.array_to_blobproto(uniform(1, 3, 4, 5) * 255).SerializeToString()
    listed = "".join(f"{number}.png {number % 3}\n" for number in range(6))
    for name, content in ("list.txt", listed.encode()), ("net.prototxt", NETWORK.encode()), ("mean.binaryproto", mean):
        with open(name, "wb") as file:
            file.write(content)
    net, results = caffe.Net("net.prototxt", caffe.TRAIN), {}
    for name in "conv", "left":
        net.params[name][0].data[...] = normal(*net.params[name][0].shape) * 0.3
    net.save("first.caffemodel")
    for name, settings in SOLVERS.items():
        with open(f"{name}.prototxt", "w") as file:
            file.write(COMMON + settings + "\n")
        solver = caffe.get_solver(f"{name}.prototxt")
        solver.net.copy_from("first.caffemodel")
        solver.step(6)
        results[name] = np.concatenate([blob.data.ravel() for blobs in solver.net.params.values() for blob in blobs])
    np.savez("trained.npz", **results)
    for name in os.listdir():
        if "_iter_6" in name:
            os.remove(name)


if __name__ == "__main__":
    run({"recipe": save})
