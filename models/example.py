"""A net of your own: fmridecode train --model models/example.py:build"""

import keras


def build(
    sample_shape: tuple[int, ...], n_classes: int, width: int = 8, dropout: float = 0.3
) -> keras.Model:
    """`sample_shape` is (X, Y, block) or (X, Y, Z, block). Return scores or probabilities."""
    convolution = keras.layers.Conv3D if len(sample_shape) == 4 else keras.layers.Conv2D
    sample = keras.Input(sample_shape)
    # The response is slow, so begin with the window's mean.
    x = keras.ops.mean(sample, axis=-1, keepdims=True)
    x = convolution(width, 3, strides=2, padding="same", activation="elu")(x)
    # Flatten rather than pool: in a registered brain, position is the signal.
    x = keras.layers.Dropout(dropout)(keras.layers.Flatten()(x))
    return keras.Model(sample, keras.layers.Dense(n_classes)(x))
