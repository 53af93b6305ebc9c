"""Every use of a private name of Keras or TensorFlow, with its reason. `tests/_keras` tests each one."""
