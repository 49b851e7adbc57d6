"""Saves Keras models. A case is named ARCHITECTURE.FORM, as in `resnet50.keras3`.

The forms `keras`, `h5_` and `saved` end in the version of Keras, 2 or 3. The others are made with Keras 2: `frozen`,
`tflite`, and TFLite's other precisions, which `save_tflite` lists.
"""

import keras
import numpy as np
import tensorflow as tf
import tf_keras
from tensorflow_saving import (
    RANDOM,
    main,
    normal,
    record,
    record_saved_model,
    save_frozen,
    save_tflite,
    specs_of,
    tokens,
)
from tf_keras.src.layers.rnn import cudnn_gru, cudnn_lstm


def application(name, size, **options):
    def build(k):
        options.update(classes=10, classifier_activation=None)  # a softmax that saturates would hide mistakes
        model = getattr(k.applications, name)(weights=None, input_shape=(size, size, 3), **options)
        scaled_inside = name.startswith(("Efficient", "MobileNetV3", "ConvNeXt", "RegNet", "ResNetRS"))
        return model, [normal(2, size, size, 3) * 60 + 120 if scaled_inside else normal(2, size, size, 3)]

    return build


def small_convnet(k):
    n = k.layers
    layers = [
        k.Input((10, 9, 3)),
        n.Conv2D(4, 3, strides=2, padding="same", use_bias=False),
        n.BatchNormalization(),
        n.ReLU(6.0),
        n.DepthwiseConv2D(2, padding="same", depth_multiplier=2, activation="tanh"),
        n.AveragePooling2D(2, padding="same"),
        n.Flatten(),
        n.Dropout(0.2),
        n.Dense(5),
    ]
    return k.Sequential(layers), [normal(2, 10, 9, 3)]


def small_tagger(k):
    n = k.layers
    layers = [k.Input((6,), dtype="int32"), n.Embedding(20, 4), n.LSTM(5, return_sequences=True), n.Dense(3)]
    return k.Sequential(layers), [tokens(2, 6)]


def unet(k):
    n, x = k.layers, k.Input((24, 20, 3))
    first = n.Conv2D(8, 3, padding="same", activation="elu")(x)
    second = n.SeparableConv2D(12, 3, padding="same", activation="relu")(n.MaxPooling2D()(first))
    third = n.Conv2D(16, 3, padding="same", dilation_rate=2)(n.MaxPooling2D(3, 2, "same")(second))
    up = n.Conv2DTranspose(12, 3, 2, "same")(n.PReLU(shared_axes=[1, 2])(third))
    up = n.UpSampling2D(interpolation="bilinear")(n.Concatenate()([n.LeakyReLU()(up), second]))
    return k.Model(x, n.Conv2D(3, 1, activation="softmax")(n.Concatenate()([up, first]))), [normal(2, 24, 20, 3)]


def detector(k):
    """A pyramid with one head that its levels share, as in RetinaNet."""
    n, x = k.layers, k.Input((32, 32, 3))
    levels, y = [], x
    for _ in range(3):
        y = n.Activation("swish")(n.BatchNormalization()(n.Conv2D(8, 3, 2, "same")(y)))
        levels.append(y)
    for i in (1, 0):
        levels[i] = n.Add()([levels[i], n.UpSampling2D()(levels[i + 1])])
    head = k.Sequential([k.Input((None, None, 8)), n.Conv2D(8, 3, padding="same", activation="relu")])
    outputs = []
    for width, activation in ((4, None), (3, "sigmoid")):
        last = n.Conv2D(2 * width, 3, padding="same", activation=activation)
        outputs.append(n.Concatenate(1)([n.Reshape((-1, width))(last(head(level))) for level in levels]))
    return k.Model(x, outputs), [normal(2, 32, 32, 3)]


def siamese(k):
    n, x = k.layers, k.Input((7,))
    tower = k.Model(x, n.Dense(4)(n.BatchNormalization()(n.Dense(6, activation="selu")(x))))
    left, right = k.Input((7,), name="a"), k.Input((7,), name="b")
    codes = [tower(left), tower(right)]
    joined = n.Concatenate()([n.Dot(-1, normalize=True)(codes), n.Subtract()(codes)])
    return k.Model([left, right], n.Dense(2)(joined)), [normal(3, 7), normal(3, 7)]


def masked_recurrent(k):
    n, x = k.layers, k.Input((7,), dtype="int32")
    y = n.Bidirectional(n.LSTM(5, return_sequences=True))(n.Embedding(20, 6, mask_zero=True)(x))
    y = n.GRU(4, return_sequences=True, reset_after=False)(n.TimeDistributed(n.Dense(6))(n.Dropout(0.1)(y)))
    ends = [n.SimpleRNN(3, go_backwards=True)(y), n.GlobalAveragePooling1D()(y)]
    ends.append(n.Bidirectional(n.GRU(3), merge_mode="mul")(y))
    return k.Model(x, [n.Concatenate()(ends), y]), [tokens(3, 7)]


def translator(k):
    n, source, target = k.layers, k.Input((7,), dtype="int32", name="a"), k.Input((5,), dtype="int32", name="b")
    embed = n.Embedding(20, 6, mask_zero=True)
    memory, *state = n.LSTM(6, return_sequences=True, return_state=True)(embed(source))
    decoded = n.LSTM(6, return_sequences=True)(embed(target), initial_state=state)
    read = [n.Attention(use_scale=True)([decoded, memory]), n.AdditiveAttention()([decoded, memory])]
    return k.Model([source, target], n.Dense(9)(n.Add()(read))), [tokens(3, 7), tokens(3, 5)]


def transformer(k):
    n, x = k.layers, k.Input((7,), dtype="int32")
    y = n.Embedding(20, 8, mask_zero=True)(x)
    for causal in (False, True):
        attended = n.MultiHeadAttention(2, 4, value_dim=3, dropout=0.1)(y, y, use_causal_mask=causal)
        y = n.LayerNormalization()(n.Add()([y, attended]))
        y = n.LayerNormalization(epsilon=1e-6)(n.Add()([y, n.Dense(8)(n.Dense(12, activation="gelu")(y))]))
    return k.Model(x, n.Dense(3)(n.GlobalAveragePooling1D()(y))), [tokens(3, 7)]


def vision_transformer(k):
    n, x = k.layers, k.Input((16, 16, 3))
    y = n.Reshape((16, 8))(n.Conv2D(8, 4, 4)(n.Rescaling(0.5, 0.1)(x)))
    z = n.LayerNormalization()(y)
    y = y + n.MultiHeadAttention(2, 4)(z, z) * 0.5
    return k.Model(x, n.Dense(4)(y[:, 0])), [normal(2, 16, 16, 3)]


def video(k):
    n, x = k.layers, k.Input((4, 8, 8, 2))
    y = n.ConvLSTM2D(3, 3, padding="same", return_sequences=True)(x)
    y = n.Conv3DTranspose(2, 2, 2)(n.MaxPooling3D()(n.Conv3D(4, 3, padding="same")(y)))
    y = n.TimeDistributed(n.GlobalMaxPooling2D())(n.TimeDistributed(n.Conv2D(3, 3))(y))
    return k.Model(x, n.RNN([n.LSTMCell(4), n.GRUCell(3)])(y)), [normal(2, 4, 8, 8, 2)]


def layer_tour(k):
    """Every other layer and setting, side by side."""
    n, inputs = k.layers, [normal(2, 7, 6, 4), normal(2, 7, 4), normal(2, 4, 3, 5, 2), tokens(2, 5, below=6)]
    inputs[1][:, 5:] = 0
    image, series, volume, ids = slots = [k.Input(x.shape[1:], dtype=x.dtype.name) for x in inputs]
    on_image = [
        *(n.Conv2D(6, (2, 3), 2, "same", groups=2), n.SeparableConv2D(3, 3, 2, "same", depth_multiplier=2)),
        *(n.Conv2DTranspose(3, size, stride, way) for size in (1, 4) for stride in (2, 3) for way in ("same", "valid")),
        n.AveragePooling2D(3, 2, "same"),
        *(n.ZeroPadding2D(((1, 0), (2, 3))), n.Cropping2D(((1, 0), (2, 1))), n.Permute((2, 3, 1))),
        *(n.ZeroPadding2D(1, "channels_first"), n.Flatten("channels_first"), n.UpSampling2D(2, "channels_first")),
        *(n.UpSampling2D((2, 3), interpolation="bicubic"), n.Resizing(5, 9), n.Resizing(9, 4, "nearest")),
        *(n.CenterCrop(4, 3), n.GroupNormalization(2), n.UnitNormalization(), n.LayerNormalization([1, 3])),
        *(n.BatchNormalization(1, scale=False), n.Normalization(mean=[1.0, 2, 3, 4], variance=[4.0, 3, 2, 1])),
        *(n.GlobalMaxPooling2D(keepdims=True), n.Softmax(1), n.ELU(0.5), n.PReLU(), n.ReLU(1.0, 0.1, 0.3)),
        *(n.SpatialDropout2D(0.5), n.GaussianNoise(1.0), n.GaussianDropout(0.5), n.AlphaDropout(0.5)),
        *(n.RandomFlip(), n.RandomRotation(0.1), n.ActivityRegularization(0.1), n.Identity()),
        *(n.EinsumDense("abcd,dce->abe", (7, 3), bias_axes="be"), n.Resizing(4, 6, crop_to_aspect_ratio=True)),
    ]
    activations = ["hard_sigmoid", "softsign", "softplus", "exponential", "mish", "log_softmax", "relu6", "leaky_relu"]
    if k is keras:
        activations += ["hard_silu", "celu", "glu", "hard_tanh", "hard_shrink", "soft_shrink", "tanh_shrink"]
        activations += ["log_sigmoid", "squareplus", "sparse_plus", "sparse_sigmoid"]
        on_image += [n.RMSNormalization(), n.Rescaling([1.0, 2, 3, 4])]
    else:
        on_image += [n.ThresholdedReLU(0.3), n.LocallyConnected2D(3, 2, 2)]
    on_series = [
        *(n.Conv1D(3, 3, padding="causal", dilation_rate=2), n.Conv1DTranspose(2, 3, 2), n.DepthwiseConv1D(3)),
        *(n.SeparableConv1D(3, 2), n.MaxPooling1D(2, padding="same"), n.UpSampling1D(), n.Cropping1D((1, 2))),
        *(n.ZeroPadding1D(2), n.LSTM(3, "relu", "hard_sigmoid", use_bias=False), n.GRU(3, use_bias=False)),
    ]
    on_volume = [n.AveragePooling3D(2, padding="same"), n.UpSampling3D(), n.ZeroPadding3D(), n.Cropping3D(1)]
    outputs = [layer(image) for layer in on_image] + [n.Activation(name)(image) for name in activations]
    outputs += [layer(series) for layer in on_series] + [layer(volume) for layer in on_volume]
    other, masked = n.Dense(4)(series), n.Masking()(series)
    outputs += [join()([series, other]) for join in (n.Average, n.Maximum, n.Minimum, n.Multiply)]
    outputs += [n.Dot((1, 1))([series, other]), n.RepeatVector(3)(n.GlobalMaxPooling1D()(series))]
    outputs += [n.LSTM(3, return_sequences=True, go_backwards=True)(masked), n.GRU(2)(masked)]
    outputs += n.Bidirectional(n.LSTM(2, return_state=True), merge_mode=None)(masked)
    outputs += n.MultiHeadAttention(2, 3, output_shape=5)(n.Masking()(series), other, return_attention_scores=True)
    outputs += [n.MultiHeadAttention(2, 3, attention_axes=(1, 2))(image, image), n.CategoryEncoding(6)(ids)]
    outputs += [n.Attention(score_mode="concat")([series, other], use_causal_mask=True)]
    if k is keras:
        o = keras.ops
        outputs += [
            n.MultiHeadAttention(2, 3, use_gate=True, sliding_window=2)(other, other),
            n.Maximum()([masked, other]),
        ]
        outputs += [n.Multiply()([masked, masked]), n.AdaptiveAveragePooling2D(1)(image)]
        outputs += [n.GroupQueryAttention(3, 4, 2)(masked, other), o.mean(image, (1, 2)), o.exp(-series) / 2]
        outputs += [o.concatenate([series, other], 1), o.transpose(image, (0, 3, 1, 2)), o.expand_dims(series, 1)]
        outputs += [o.reshape(image, (-1, 42, 4)), o.relu(series), o.matmul(series, o.swapaxes(other, 1, 2))]
        outputs += [o.where(series > 0, series, other), o.cast(ids, "float32"), o.clip(series, -0.5, 0.5)]
        outputs += [*o.split(series, 2, -1), o.pad(series, ((0, 0), (1, 2), (0, 0))), o.softmax(series), 2 - series]
    else:
        outputs += [tf.reduce_mean(image, [1, 2]), tf.exp(-series) / 2, tf.concat([series, other], 1)]
        outputs += [tf.transpose(image, (0, 3, 1, 2)), tf.reshape(image, (tf.shape(image)[0], -1)), tf.nn.relu6(image)]
        outputs += [tf.matmul(series, other, transpose_b=True), tf.cast(ids, tf.float32), series[:, ::-2, None]]
        outputs += [*tf.split(series, 2, -1), tf.pad(series, ((0, 0), (1, 2), (0, 0))), tf.image.resize(image, (3, 9))]
    return k.Model(slots, outputs), inputs


ARCHITECTURES = {
    "vgg16": application("VGG16", 32, include_top=False),
    "resnet50": application("ResNet50", 32),
    "resnet50v2": application("ResNet50V2", 32),
    "inception_v3": application("InceptionV3", 75),
    "inception_resnet_v2": application("InceptionResNetV2", 75),
    "xception": application("Xception", 71),
    "densenet121": application("DenseNet121", 32),
    "mobilenet": application("MobileNet", 64, alpha=0.25),
    "mobilenet_v2": application("MobileNetV2", 64, alpha=0.35),
    "mobilenet_v3": application("MobileNetV3Small", 64),
    "nasnet": application("NASNetMobile", 32),
    "efficientnet": application("EfficientNetB0", 64),
    "efficientnet_v2": application("EfficientNetV2B0", 64),
    "convnext": application("ConvNeXtTiny", 32),
    "regnet": application("RegNetY002", 32),
}
ARCHITECTURES |= {
    build.__name__: build
    for build in (small_convnet, small_tagger, unet, detector, siamese, masked_recurrent, translator, transformer)
    + (vision_transformer, video, layer_tour)
}


def unsettle(model):
    """New models have biases of 0 and scales of 1, which would hide a reader's mistakes."""
    for weight in model.weights:
        values = weight.numpy()
        if values.dtype == np.float32 and values.min() == values.max():
            weight.assign(values + RANDOM.uniform(0, 0.3, values.shape).astype(np.float32))
        elif "embeddings" in weight.name:
            weight.assign(values * 20)


def make_cudnn(folder):
    """Those layers run only on a GPU, so the results are those of the ordinary ones, into which Keras loads them."""
    lstm, gru, x = cudnn_lstm.CuDNNLSTM(4, return_sequences=True), cudnn_gru.CuDNNGRU(2), normal(2, 5, 3)
    ordinary = [tf_keras.layers.LSTM(4, return_sequences=True), tf_keras.layers.GRU(2)]
    saved, twin = (tf_keras.Sequential([tf_keras.Input((5, 3)), *layers]) for layers in ([lstm, gru], ordinary))
    saved.set_weights([normal(*weight.shape) for weight in saved.weights])
    saved.save(str(folder / "model.h5"))
    twin.load_weights(str(folder / "model.h5"))
    record(folder, "model.h5", [x], [twin(x)])


def make(name, folder):
    if name == "cudnn.h5_2":
        return make_cudnn(folder)
    architecture, form = name.split(".")
    k = keras if form.endswith("3") else tf_keras
    k.backend.clear_session()
    k.utils.set_random_seed(0)
    model, inputs = ARCHITECTURES[architecture](k)
    unsettle(model)

    def run(*inputs):
        return tf.nest.flatten(model(inputs[0] if len(inputs) == 1 else list(inputs), training=False))

    if form.startswith(("keras", "h5")):
        file = "model.keras" if form.startswith("keras") else "model.h5"
        model.save(str(folder / file))
        record(folder, file, inputs, run(*map(tf.constant, inputs)), reference=f"Keras {k.__version__}")
    elif form.startswith("saved"):
        model.export(str(folder / "model"), verbose=False) if k is keras else model.save(str(folder / "model"))
        record_saved_model(folder, inputs)
    elif form == "frozen":
        save_frozen(folder, tf.function(run).get_concrete_function(*specs_of(inputs)), inputs)
    else:
        concrete = tf.function(run).get_concrete_function(
            *specs_of(inputs, 1 if form.startswith(("in", "uint")) else len(inputs[0]))
        )
        converter = tf.lite.TFLiteConverter.from_concrete_functions([concrete], model)
        save_tflite(folder, converter, inputs, "float32" if form == "tflite" else form)


if __name__ == "__main__":
    main(make)
