"""A stand-in for NVIDIA's driver, so that our CUDA code runs, through the real bindings and NVRTC, with no GPU.

It shows that our calls are consistent with our reading of NVIDIA's documentation, and nothing about a real device.
Installing it changes the whole process.
"""


def install():
    from . import driver, libraries

    driver.install()
    libraries.install()
