"""The Neural Engine through AppleNeuralEngine.framework, which is private and may change."""
