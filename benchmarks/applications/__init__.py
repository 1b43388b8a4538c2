"""The accuracy benchmark: real applications with model-labelled waits, under the stock instrumentations."""
