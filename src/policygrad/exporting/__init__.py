"""From a policy to an ONNX file, by translating the JAX program with which it acts."""
